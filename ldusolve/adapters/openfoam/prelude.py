"""What the plug-in's own thread does while OpenFOAM reads the mesh. None of it needs a matrix."""

from pathlib import Path

import numpy as np

from ... import gallery
from ...backends import BACKENDS
from ...runtime.names import BackendName
from ...solver.solver import Solver
from . import bridge, dictionary, layout  # noqa: F401  (the first solve then finds the bridge)

_SIDE = 20  # cells of a box that is set up on the device, as a large mesh is


def prepare(case: str, leads: bool) -> None:
    """The first rank opens the GPU, if the case asks for one, and compiles the usual shaders."""
    for backend in _gpu_backends(Path(case)) if leads else ():
        A, b, _ = gallery.poisson(_SIDE)
        with Solver(A, backend=backend, recycle=2) as solver:
            for _ in range(2):
                solver.solve(b, np.zeros(A.n_cells), rtol=0.1, norm="openfoam")


def _gpu_backends(case: Path) -> list[BackendName]:
    entries = (
        each for _, text in layout.with_includes(case, {}) for each in dictionary.parse(text).walk()
    )
    named = {entry.value.strip('"') for entry in entries if entry.key == "backend"}
    return [name for name in BACKENDS if name in named and name.startswith("gpu")]
