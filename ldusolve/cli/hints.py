"""The flags that say how a file's unknowns belong together."""

import argparse
from pathlib import Path

import numpy as np

from ..io import load_fields, load_table
from ..matrix.ldu import LduMatrix, is_complex
from ..matrix.unknowns import Unknowns
from ..solver.hints import Hints


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "the unknowns of each cell; by default, found"
    parser.add_argument("--block-size", type=int, metavar="K", help=text)
    parser.add_argument(
        "--fields", type=Path, metavar="FILE", help="an integer for each unknown; by default, found"
    )
    parser.add_argument(
        "--near-null",
        type=Path,
        metavar="FILE",
        help="a column for each vector that A nearly annihilates",
    )


def apply(
    arguments: argparse.Namespace, A: LduMatrix, preconditioner: str = "auto"
) -> tuple[LduMatrix, Unknowns]:
    """A file's scalar matrix is searched for blocks, unless its signs are an M-matrix's."""
    size, n = arguments.block_size, A.shape[0]
    unknowns = Unknowns.of(
        arguments.fields and load_fields(arguments.fields, n),
        arguments.near_null and load_table(arguments.near_null, n),
    )
    unknowns.require_count(n)
    if size is None and A.block_size == 1 and not _has_opposite_faces(A):
        size = Hints(None, preconditioner, unknowns.fields).find(A.to_scipy())
    return Hints(size, preconditioner).apply(A), unknowns


def _has_opposite_faces(A: LduMatrix) -> bool:
    sides = (A.upper, A.owner), (A.lower, A.neighbour)
    return not is_complex(A) and all(
        np.all(side * np.sign(A.diag)[rows] <= 0) for side, rows in sides
    )
