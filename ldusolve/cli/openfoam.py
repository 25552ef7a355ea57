"""Send OpenFOAM's solves here: try a case, switch it, or only build the plug-in."""

import argparse
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..backends import BACKENDS
from ..io.replace import ENDINGS

if TYPE_CHECKING:
    from ..adapters.openfoam.edits import Edit

_NOTHING_WRITTEN = "This was a dry run, so nothing was written."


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
    switch.add_argument("--dry-run", action="store_true", help="print the edits, and write nothing")


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def run(arguments: argparse.Namespace) -> int:
    """A signal to end leaves as Ctrl-C does, which stops our runs and removes their copies."""
    fatal = [each for each in ENDINGS if signal.getsignal(each) is signal.SIG_DFL]
    try:
        for each in fatal:
            signal.signal(each, lambda number, _: sys.exit(128 + number))
        return _run(arguments)
    finally:
        for each in fatal:
            signal.signal(each, signal.SIG_DFL)


def _run(arguments: argparse.Namespace) -> int:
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
    if not build.is_current() and not (arguments.action == "switch" and arguments.dry_run):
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

    case, dry_run = Case.at(arguments.case), arguments.dry_run
    edits, leftovers = switch(case, arguments.fields, arguments.backend, dry_run=dry_run)
    _show(edits, "{old} -> {new}")
    done = "Switched in part" if leftovers else "Switched"
    if not edits:
        ending = f"The case is {done.lower()} already."
    else:
        ending = _NOTHING_WRITTEN if dry_run else f"{done}. To go back, add --undo."
    print(*leftovers, ending, sep="\n")
    return 0


def _undo(arguments: argparse.Namespace) -> int:
    from ..adapters.openfoam.case import Case
    from ..adapters.openfoam.switching import undo

    if arguments.fields or arguments.backend:
        raise ValueError("--undo takes back every change, so it takes no --fields or --backend")
    edits, leftovers = undo(Case.at(arguments.case), dry_run=arguments.dry_run)
    _show(edits, "{new} -> {old}")
    done = _NOTHING_WRITTEN if arguments.dry_run else "Switched back."
    print(done if edits else "There is nothing to take back.", *leftovers, sep="\n")
    return 0


def _show(edits: Sequence["Edit"], arrow: str) -> None:
    for file in dict.fromkeys(edit.file for edit in edits):
        print(file)
        for edit in (edit for edit in edits if edit.file == file):
            old, new = (" ".join((value or "(none)").split()) for value in (edit.old, edit.new))
            print(f"    {'/'.join(edit.path)}: {arrow.format(old=old, new=new)}")
