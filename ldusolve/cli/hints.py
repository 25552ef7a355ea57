"""The flags that say how a file's unknowns belong together."""

import argparse

import numpy as np

from ..matrix.ldu import LduMatrix, is_complex
from ..solver.hints import Hints


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "the unknowns of each cell; by default, found"
    parser.add_argument("--block-size", type=int, metavar="K", help=text)


def apply(arguments: argparse.Namespace, A: LduMatrix, preconditioner: str = "auto") -> LduMatrix:
    """A file's scalar matrix is searched for blocks, unless its signs are an M-matrix's."""
    size = arguments.block_size
    if size is None and A.block_size == 1 and not _has_opposite_faces(A):
        size = Hints(None, preconditioner).find(A.to_scipy())
    hinted: LduMatrix = Hints(size, preconditioner).apply(A)
    return hinted


def _has_opposite_faces(A: LduMatrix) -> bool:
    sides = (A.upper, A.owner), (A.lower, A.neighbour)
    return not is_complex(A) and all(
        np.all(side * np.sign(A.diag)[rows] <= 0) for side, rows in sides
    )
