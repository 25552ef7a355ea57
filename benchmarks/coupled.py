"""Systems with blocks: each backend's step, and a first solve against PETSc's."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy.ndimage import gaussian_filter

import ldusolve as ldu
from ldusolve.gallery.box import Box
from ldusolve.runtime.inputs import Floats

from .petsc import Solve, first_solves, ours, petsc
from .table import Table
from .timing import METHOD, Run, steps

_PETSC = {
    "block ILU": "-ksp_type bcgs -ksp_pc_side right -pc_type ilu",
    "GAMG": "-ksp_type fgmres -pc_type gamg -pc_gamg_agg_nsmooths 0"
    " -mg_levels_ksp_type richardson -mg_levels_ksp_max_it 1 -mg_levels_pc_type ilu",
}


def reservoir(shape: int | tuple[int, ...]) -> ldu.System:
    """A month's Newton step of a water flood in SI units, for pressure and saturation.

    The rows balance water and oil. The permeability spans six decades, and the cells are flat.
    """
    box, rng = Box(shape), np.random.default_rng(0)
    owner, neighbour, widths = box.owner, box.neighbour, (3, 3, 0.5)[: len(box.shape)]
    field = gaussian_filter(rng.normal(size=box.shape[::-1]), widths[::-1]).ravel()
    field /= field.std()
    permeability, along = 1e-13 * np.exp(2.3 * field), (box.centres(0) + box.centres(1)) / 2
    water = 0.45 - 0.3 * np.tanh(12 * (along - 0.4) - 0.3 * field)
    phases, viscosities = np.column_stack([water, 1 - water]), np.array([5e-4, 3e-3])
    mobility, slope = phases**2 / viscosities, 2 * phases * [1, -1] / viscosities

    link = np.array([4, 4, 10])[box.axis] / (1 / permeability[owner] + 1 / permeability[neighbour])
    by_owner, by_neighbour = np.zeros((2, len(owner), 2, 2))  # the flow runs that way
    by_owner[:, :, 0] = link[:, None] * mobility[owner]
    by_owner[:, :, 1] = (1e7 * link * (along[neighbour] - along[owner]))[:, None] * slope[owner]
    by_neighbour[:, :, 0] = -by_owner[:, :, 0]
    pores, wells = 40 / (30 * 86400), (along == along.min()) | (along == along.max())
    diag = pores * np.stack([phases * [4e-10, 1e-9], np.ones_like(phases) * [1, -1]], axis=2)
    diag[wells, :, 0] += 3 * permeability[wells, None] * mobility[wells]
    np.add.at(diag, owner, by_owner)
    np.subtract.at(diag, neighbour, by_neighbour)
    b = 0.01 * pores * rng.normal(size=2 * box.n_cells)
    return ldu.System(ldu.LduMatrix(owner, neighbour, diag, by_neighbour, -by_owner), b, 0 * b)


def _problems(run: Run, sizes: list[int]) -> Iterator[tuple[str, ldu.LduMatrix, Floats]]:
    for make in ldu.gallery.coupled_flow, ldu.gallery.compressible, reservoir:
        for size in sizes:
            yield f"{make.__name__}({size})", *make(size)[:2]
    yield from (each for each in run.problems([]) if each[1].block_size > 1)


def coupled(run: Run) -> Iterator[Table]:
    table = Table(
        "Coupled steps",
        f"An update with every block changed, and a solve to a relative residual of 1e-8. {METHOD}",
    )
    for name, A, b in _problems(run, run.sizes):
        table.rows += steps(name, A, b, run)
    yield table
    if find_spec("petsc4py") and run.peer_sizes:
        yield _against_petsc(run)


def _against_petsc(run: Run) -> Table:
    table = Table(
        "Coupled systems against PETSc",
        "Set-up and solve on one thread. We start from CSR, with no hint. PETSc has the block size,"
        f" whole blocks, and at most 500 iterations. {METHOD}",
    )
    for name, A, b in _problems(run, run.peer_sizes):
        (M := A.to_scipy()).eliminate_zeros()
        (B := M.tobsr((A.block_size,) * 2)).sort_indices()
        solves: dict[str, Solve] = {
            "ldusolve": partial(ours, M, b),
            "block ILU": partial(petsc, _PETSC["block ILU"], B, b, A.block_size),
            "GAMG": partial(petsc, _PETSC["GAMG"], B.tocsr(), b, A.block_size),
        }
        table.rows += first_solves(name, M, b, solves, run.rounds)
    return table
