"""Send OpenFOAM's solves here: try a case, switch it, or only build the plug-in."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..backends import BACKENDS

if TYPE_CHECKING:
    from ..adapters.openfoam.edits import Edit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, dest="action")
    trial, switch, _ = (
        actions.add_parser(name, help=text, description=text, allow_abbrev=False)
        for name, text in (
            ("try", "Time a few steps of a copy of a case, with OpenFOAM's solvers and with ours."),
            ("switch", "Edit a case so that its solves come here."),
            ("build", "Compile the plug-in for the active OpenFOAM."),
        )
    )
    for action in trial, switch:
        action.add_argument("case", type=Path, metavar="CASE", help="the case's folder")
    trial.add_argument("--steps", type=_count, default=10, help="to time (default: 10)")
    trial.add_argument("--ranks", type=_count, help="by default, as many as the case is split into")
    switch.add_argument(
        "--fields", nargs="+", metavar="NAME", help="names, or all; by default, the pressures"
    )
    switch.add_argument(
        "--backend", choices=BACKENDS, help="by default, what an entry names, or else the CPU"
    )
    switch.add_argument("--undo", action="store_true", help="take back all that switch changed")


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def run(arguments: argparse.Namespace) -> int:
    from ..adapters.openfoam import build
    from ..adapters.openfoam.case import Case
    from . import trial

    if arguments.action == "build":
        _build()
        print("\nTo use it in a case:\n\n    ldusolve openfoam switch CASE")
        return 0
    case = Case.at(arguments.case)
    if arguments.action == "switch" and arguments.undo:
        return _undo(arguments)
    if not build.is_current():
        _build()
    if arguments.action == "try":
        return trial.run(case, arguments)
    return _switch(arguments)


def _build() -> None:
    from ..adapters.openfoam.build import build
    from ..adapters.openfoam.warm import compile_kernels

    library = build()
    compile_kernels()
    print(f"Built {library}")


def _switch(arguments: argparse.Namespace) -> int:
    from ..adapters.openfoam.case import Case
    from ..adapters.openfoam.switching import switch

    edits = switch(Case.at(arguments.case), arguments.fields, arguments.backend)
    _show(edits, "{old} -> {new}")
    print("Switched. To go back, add --undo." if edits else "The case is switched already.")
    return 0


def _undo(arguments: argparse.Namespace) -> int:
    from ..adapters.openfoam.case import Case
    from ..adapters.openfoam.switching import undo, uses_plug_in

    if arguments.fields or arguments.backend:
        raise ValueError("--undo takes back every change, so it takes no --fields or --backend")
    edits = undo(case := Case.at(arguments.case))
    _show(edits, "{new} -> {old}")
    print("Switched back." if edits else "There is nothing to take back.")
    if uses_plug_in(case, {}):
        print("Entries that were written or renamed by hand name ldusolve, so the library stays.")
    return 0


def _show(edits: Sequence["Edit"], arrow: str) -> None:
    for file in dict.fromkeys(edit.file for edit in edits):
        print(file)
        for edit in (edit for edit in edits if edit.file == file):
            old, new = (" ".join((value or "(none)").split()) for value in (edit.old, edit.new))
            print(f"    {'/'.join(edit.path)}: {arrow.format(old=old, new=new)}")
