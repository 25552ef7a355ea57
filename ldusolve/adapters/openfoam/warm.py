"""Compiles the kernels that the plug-in calls, by solving small systems as it would."""

from collections.abc import Iterator

import numpy as np
from numba import types

from ... import gallery
from ...backends.cpu import indexed
from ...matrix.ldu import LduMatrix
from ...runtime import messages
from ...runtime.inputs import frozen
from . import bridge

_SHAPE = 70, 70, 56  # enough cells for every kernel's threaded path


def compile_kernels() -> None:
    for field, A in _matrices():
        b, x = A @ np.random.default_rng(0).random(A.n_cells), np.zeros(A.n_cells)
        diag, source, *faces = (
            frozen(array).data for array in (A.diag, b, A.owner, A.neighbour, A.upper, A.lower)
        )
        internal = faces[0], faces[1], faces[2], faces[3]
        cyclic = faces[0][:1], faces[1][:1], frozen(np.zeros(1)).data, frozen(np.zeros(1)).data
        for name, recycle in [("auto", None), *[("auto", 2)] * 3, ("DILU", 0), ("diagonal", 0)]:
            settings = 0.0, 0.1, 0, 2, "auto", name, "parallel", 0, recycle
            system = diag, internal, [cyclic], A.lower is A.upper, source, x.data
            bridge.solve("", "", field, settings, *system)
        bridge.forget()

    # Those of a parallel run, which cannot be called without its ranks.
    words, table, indices = types.int64[::1], types.int64[:, ::1], types.uint32[::1]
    for values in types.float32[::1], types.float64[::1]:
        for kernel, *arguments in (
            (messages.exchange, words, table),
            (messages.add_up, words, values), (indexed.pick, indices, values, values),
        ):  # fmt: skip
            kernel.compiled.compile((types.int64, types.int64, *arguments))


def _matrices() -> Iterator[tuple[str, LduMatrix]]:
    held = gallery.poisson(_SHAPE).matrix
    yield "p", held
    yield "floating", held.with_coefficients(held.diag - held @ np.ones(held.n_cells), held.upper)
    yield "T", (flow := gallery.convection_diffusion(_SHAPE).matrix)
    yield "U", flow.with_coefficients(2 * flow.diag, flow.upper, flow.lower)
