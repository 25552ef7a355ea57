"""The `ldusolve` command."""

import argparse
import gc
import sys
from collections.abc import Sequence
from typing import Any

from numba.core import event

from ..runtime.version import VERSION
from . import check, devices, inspect, openfoam, solve
from .exits import BAD_INPUT, INTERRUPTED, REFUSALS


class _CompilationNotice(event.Listener):  # type: ignore[misc]
    """Says once why the first run is slow."""

    said = False

    def on_start(self, _: Any) -> None:
        if not self.said and _is_first_rank():
            self.said = True
            print("ldusolve: compiling kernels; later runs reuse them", file=sys.stderr)

    def on_end(self, _: Any) -> None:
        pass


def _is_first_rank() -> bool:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi is None or bool(mpi.COMM_WORLD.rank == 0)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="ldusolve", description="A sparse linear solver for CFD codes.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"ldusolve {VERSION}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in solve, inspect, devices, check, openfoam:
        name, summary = command.__name__.rpartition(".")[2], command.__doc__
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    arguments = parser.parse_args(argv)
    try:
        with event.install_listener("numba:compile", _CompilationNotice()):
            return int(arguments.run(arguments))
    except REFUSALS as error:
        print("ldusolve: error:", *(str(error) or "out of memory").split(), file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED


def as_process() -> int:
    """Loading Numba makes a great many lasting objects, which the collector would keep visiting."""
    gc.set_threshold(200_000)
    try:
        return main()
    finally:
        gc.freeze()  # so that the exit does not visit them either
