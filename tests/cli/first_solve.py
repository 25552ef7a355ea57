"""Prints ldusolve/cli/first_solve.txt: the kernels of the README's first solve, in their order."""

import contextlib
import os
import sys
from pathlib import Path

os.environ["NUMBA_NUM_THREADS"] = "2"

from numba import types

from ldusolve.runtime import jit


def spelled(kind):
    if not isinstance(kind, types.Array):
        return "boolean" if kind == types.boolean else str(kind)
    if not kind.mutable:
        return f"Array({spelled(kind.dtype)}, {kind.ndim}, 'C', True)"
    return f"{spelled(kind.dtype)}[{':, ' * (kind.ndim - 1)}::1]"


def main():
    lines, load = {}, jit._Cache.load_overload

    def note(cache, signature, context):
        arguments = ", ".join(map(spelled, signature))
        lines[f"{cache._py_func.__module__}:{cache._py_func.__name__} ({arguments},)"] = None
        return load(cache, signature, context)

    jit._Cache.load_overload = note
    from ldusolve.cli import main

    with contextlib.redirect_stdout(sys.stderr):
        main(["solve", str(Path(__file__).parents[2] / "cases/pitzDaily_p.npz")])
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
