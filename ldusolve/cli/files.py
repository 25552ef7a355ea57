"""The system that a command reads: its file, and perhaps another right-hand side."""

import argparse
import sys
from pathlib import Path

from ..io import as_system, load_vector, read
from ..matrix.ldu import System


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="the system")
    parser.add_argument("--rhs", type=Path, metavar="FILE", help="another right-hand side")


def read_system(arguments: argparse.Namespace, *, uses_source: bool = True) -> tuple[System, bool]:
    """And whether some file held its source. If none did, a command that uses it says so."""
    system = as_system(contents := read(arguments.file, needs_source=not arguments.rhs))
    if arguments.rhs:
        return system._replace(source=load_vector(arguments.rhs, len(system.source))), True
    has_source = isinstance(contents, System)
    if uses_source and not has_source:
        print("ldusolve: the file holds no source, so b is all ones; see --rhs", file=sys.stderr)
    return system, has_source
