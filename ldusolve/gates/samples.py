"""The inputs of the parity gates. Their values are random float64, which float32 cannot hold."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from .. import gallery
from ..io import load
from ..matrix.ldu import LduMatrix, real_form, scalar_form

EDGE_SIZES = 0, 1, 7, 8, 9, 31, 32, 33, 255, 256, 257  # around a slice and a workgroup
THREADED_SIZE = 70_001  # enough rows for eight threads
LONG_SIZE = 2**24 + 1  # past 65,535 workgroups, and past the integers that float32 holds


def tangled(n_cells: int, *, symmetric: bool = False, seed: int = 0) -> LduMatrix:
    """A dominant matrix on random faces: unsorted, reversed, repeated, and some of them loops."""
    rng = np.random.default_rng(seed)
    owner, neighbour = rng.integers(0, max(n_cells, 1), (2, 3 * n_cells))
    owner, neighbour = np.append(owner, neighbour[:5]), np.append(neighbour, owner[:5])
    upper = -rng.uniform(0.1, 1, len(owner))
    lower = upper if symmetric else -rng.uniform(0.1, 1, len(owner))
    reach = np.bincount(owner, -upper, n_cells) + np.bincount(neighbour, -lower, n_cells)
    return LduMatrix(owner, neighbour, reach + rng.uniform(0.01, 0.1, n_cells), upper, lower)


def with_blocks(n_cells: int, size: int) -> LduMatrix:
    """The same with blocks, whose equations are out of order, so that inverses must pivot."""
    A, rng = tangled(n_cells), np.random.default_rng(size)
    diag, upper, lower = (
        each[:, None, None]
        * (np.eye(size) + rng.uniform(-0.2, 0.2, (len(each), size, size)) / size)
        for each in (1.7 * A.diag, A.upper, A.lower)
    )
    return A.with_coefficients(*(np.roll(each, 1, axis=1) for each in (diag, upper, lower)))


def coupled() -> dict[str, LduMatrix]:
    """The first has wavefronts for two threads, and the others end within a workgroup."""
    return {
        f"{n} cells of {size}": with_blocks(n, size)
        for n, size in ((20_000, 3), (0, 3), (1, 3), (86, 3), (129, 2))
    }


def transferred() -> dict[str, LduMatrix]:
    """For the kernels of a smoothed transfer. The larger ones have work for two threads."""
    scalars = {f"tangled({size})": tangled(size) for size in (1, 257, 9001)}
    return scalars | {f"{n} cells of 3": with_blocks(n, 3) for n in (86, 1000)}


def boxed(shape: tuple[int, ...]) -> LduMatrix:
    """A box of cells, whose slices are banded, with varied coefficients."""
    A, rng = gallery.poisson(shape).matrix, np.random.default_rng(0)
    return A.with_coefficients(
        A.diag + rng.uniform(0, 0.01, A.n_cells), -rng.uniform(0.9, 1, A.n_faces)
    )


def uneven(n_cells: int) -> LduMatrix:
    """Rows of every kind that a survey tells apart, but for those that it refuses."""
    A, rng = tangled(n_cells), np.random.default_rng(1)
    upper, lower = (
        side * rng.choice([0, 1e-7, *[1] * 8], A.n_faces) for side in (A.upper, A.lower)
    )
    links = A.with_coefficients(np.zeros(n_cells), upper, lower) @ np.ones(n_cells)
    factors = rng.choice([1, 1, 1, 1.01, 2, 0.2, -1, 1e6], n_cells)
    return A.with_coefficients((links == 0) - links * factors, upper, lower)


def matrices(files: Iterable[Path]) -> dict[str, LduMatrix]:
    samples = {f"tangled({size})": tangled(size) for size in (*EDGE_SIZES, THREADED_SIZE)}
    samples["box(43, 9, 7)"] = boxed((43, 9, 7))
    return samples | {file.stem: scalar_form(real_form(load(file).matrix)) for file in files}


def meshes() -> dict[str, LduMatrix]:
    """For the graph kernels. The largest has work for two threads."""
    samples = {f"tangled({size})": tangled(size) for size in (0, 1, 257, 17_001)}
    return samples | {"box(43, 9, 7)": boxed((43, 9, 7))}


def starry(n_cells: int) -> LduMatrix:
    """A chain of hubs with 89 leaves each, of which every seventh is dominant."""
    cells, rng = np.arange(n_cells), np.random.default_rng(0)
    hubs, leaves = cells[::90], cells[cells % 90 > 0]
    owner, neighbour = np.r_[leaves // 90 * 90, hubs[:-1]], np.r_[leaves, hubs[1:]]
    upper = -rng.uniform(0.5, 1, len(owner))
    reach = np.bincount(np.r_[owner, neighbour], -np.r_[upper, upper])
    return LduMatrix(owner, neighbour, reach * np.where(cells % 7, 1.01, 9), upper)


def walled(shape: tuple[int, ...]) -> LduMatrix:
    """A box in which every eleventh row only fixes its value, though its column stays."""
    A = boxed(shape)
    is_free = np.arange(A.n_cells) % 11 > 0
    sides = A.upper * is_free[A.owner], A.upper * is_free[A.neighbour]
    return A.with_coefficients(np.where(is_free, A.diag, 0.1), *sides)


def coarsened() -> dict[str, LduMatrix]:
    """For the set-up. The line is longer than one thread walks, and has work for two threads."""
    boxes = {f"box{shape}": boxed(shape) for shape in ((43, 9, 7), (17_001,))}
    others = {"tangled(257)": tangled(257), "starry(900)": starry(900)}
    return boxes | others | {"walled(30, 30)": walled((30, 30))}
