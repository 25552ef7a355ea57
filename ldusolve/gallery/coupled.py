"""Model problems with a block for each cell and face, on the unit box."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..matrix.ldu import LduMatrix, System
from ..runtime import inputs
from ..runtime.inputs import Floats
from .box import Box

_GAMMA, _SOUND = 1.4, 340.0  # of air, in m/s
_ENTROPY_FIX = 0.02  # of the speed of sound: the least that any wave is damped with


class _Cells(Box):
    """With the sizes of its cells, which thin by `ratio` towards both walls of the last axis."""

    def __init__(self, shape: int | Sequence[int], ratio: float = 1.0) -> None:
        super().__init__(shape)
        if (dimensions := len(self.shape)) == 1:
            raise ValueError("this flow needs a shape with two or three lengths")
        lines = [np.ones(length) for length in self.shape]
        lines[-1] = ratio ** (1 - abs(np.linspace(-1, 1, self.shape[-1])))
        lines = [line / line.sum() for line in lines]
        self._centres = [np.cumsum(line) - line / 2 for line in lines]
        self.widths = np.column_stack([lines[a][self.positions(a)] for a in range(dimensions)])
        self.volumes = self.widths.prod(axis=1)
        self.areas = self.volumes[self.owner] / self.widths[self.owner, self.axis]
        self.gaps = (
            self.widths[self.owner, self.axis] + self.widths[self.neighbour, self.axis]
        ) / 2
        self.normals = np.eye(dimensions)[self.axis]
        x, y = np.pi * self.centres(0), np.pi * self.centres(dimensions - 1)
        self.vortex = np.zeros((self.n_cells, dimensions))
        self.vortex[:, 0], self.vortex[:, -1] = np.sin(x) * np.cos(y), -np.cos(x) * np.sin(y)

    def centres(self, axis: int) -> Floats:
        return np.asarray(self._centres[axis][self.positions(axis)])

    def wall_faces(self) -> tuple[NDArray[np.intp], Floats, Floats]:
        """The cells, outward normals and areas of the faces on all walls."""
        parts = []
        for axis, length in enumerate(self.shape):
            for position, sign in (0, -1), (length - 1, 1):
                cells = np.flatnonzero(self.positions(axis) == position)
                normals = np.outer(np.full(len(cells), sign), np.eye(len(self.shape))[axis])
                parts.append((cells, normals, self.volumes[cells] / self.widths[cells, axis]))
        cells, normals, areas = map(np.concatenate, zip(*parts, strict=True))
        return cells, normals, areas

    def with_fluxes(self, diag: Floats, by_owner: Floats, by_neighbour: Floats) -> LduMatrix:
        """Each face's flux leaves its owner and enters its neighbour. These are its derivatives."""
        np.add.at(diag, self.owner, by_owner)
        np.subtract.at(diag, self.neighbour, by_neighbour)
        return LduMatrix(self.owner, self.neighbour, diag, by_neighbour, -by_owner)


def coupled_flow(shape: int | Sequence[int], *, reynolds: float = 1000.0) -> System:
    """A steady Picard step of a lid-driven cavity, with velocity and pressure together.

    The unknowns are u, v, (w,) p at the cells' centres, with upwind convection and Rhie and Chow's
    interpolation (Darwish, Sraj and Moukalled, 2009). The middle cell's pressure is tied down.

    Args:
        shape: `(nx, ny, nz)`, `(nx, ny)`, or `m` for a cube.
        reynolds: That of the lid, which lies across the last axis.

    Returns:
        A `System`, whose source is the lid's drag, with a guess of zero.

    Raises:
        ValueError: A length is not a positive integer, or `reynolds` is not positive.

    >>> coupled_flow((4, 3)).matrix
    <LduMatrix: 12 cells, 17 faces, 3×3 blocks>
    """
    inputs.require_positive("reynolds", reynolds)
    box, viscosity = _Cells(shape), 1 / reynolds
    owner, neighbour, n, p = box.owner, box.neighbour, box.n_cells, len(box.shape)
    velocity, pressure = np.diag(np.arange(p + 1) < p), np.diag(np.arange(p + 1) == p)
    flux = box.areas * ((box.vortex[owner] + box.vortex[neighbour]) / 2 * box.normals).sum(axis=1)
    viscous = viscosity * box.areas / box.gaps
    to_owner, to_neighbour = viscous + np.maximum(-flux, 0), viscous + np.maximum(flux, 0)
    cells, normals, areas = box.wall_faces()
    drag = 2 * viscosity * areas**2 / box.volumes[cells]
    own = np.bincount(np.r_[owner, neighbour, cells], np.r_[to_owner, to_neighbour, drag], n)

    # The pressure's force and the mass flux take means. Rhie and Chow's term damps their wiggles.
    mean = np.zeros((len(owner), p + 1, p + 1))
    mean[:, :p, p] = mean[:, p, :p] = box.normals * box.areas[:, None] / 2
    mobility = box.volumes / own
    damping = np.multiply.outer(
        (mobility[owner] + mobility[neighbour]) / 2 * viscous / viscosity, pressure
    )
    diag = np.multiply.outer(own, velocity)
    np.add.at(diag[:, :p, p], cells, normals * areas[:, None])
    diag[n // 2, p, p] = mobility.mean() * np.mean(areas**2 / box.volumes[cells])
    A = box.with_fluxes(diag, mean + damping, mean - damping)
    A.upper[:] -= np.multiply.outer(to_owner, velocity)
    A.lower[:] -= np.multiply.outer(to_neighbour, velocity)

    source, is_lid = np.zeros((n, p + 1)), normals[:, -1] > 0
    source[cells[is_lid], 0] = drag[is_lid]
    return System(A, source.ravel(), np.zeros(source.size))


def compressible(shape: int | Sequence[int], *, mach: float = 0.5, cfl: float = 100.0) -> System:
    """An implicit step of a density-based code: the Jacobian of first-order Roe fluxes.

    The unknowns are density, momentum and energy, in SI units. Air streams along the first axis,
    with a vortex on top, and waves leave on every side. Cells thin a hundredfold towards two walls.

    Args:
        shape: `(nx, ny, nz)`, `(nx, ny)`, or `m` for a cube.
        mach: That of the stream.
        cfl: The Courant number of each cell's own time step.

    Returns:
        A `System`, with a random source and a guess of zero.

    Raises:
        ValueError: A length is not a positive integer, `mach` is below 0, or `cfl` not above.

    >>> compressible(3).matrix.block_size
    5
    """
    inputs.require_tolerance("mach", mach)
    inputs.require_positive("cfl", cfl)
    box = _Cells(shape, ratio=100.0)
    owner, neighbour, dimensions = box.owner, box.neighbour, len(box.shape)
    u = _SOUND * mach * (np.eye(dimensions)[0] + 0.3 * box.vortex)
    sound = _SOUND * (1 + 0.05 * np.sin(2 * np.pi * sum(map(box.centres, range(dimensions)))))
    rate = box.volumes * ((abs(u) + sound[:, None]) / box.widths).sum(axis=1)
    diag = np.multiply.outer(rate / cfl, np.eye(dimensions + 2))

    cells, normals, areas = box.wall_faces()
    inside = u[cells], sound[cells], normals
    leaving = _jacobian(*inside) + _jacobian(*inside, damps=True)
    np.add.at(diag, cells, areas[:, None, None] / 2 * leaving)
    means = (u[owner] + u[neighbour]) / 2, (sound[owner] + sound[neighbour]) / 2
    damping, half = _jacobian(*means, box.normals, damps=True), box.areas[:, None, None] / 2
    ours, theirs = (_jacobian(u[at], sound[at], box.normals) for at in (owner, neighbour))
    A = box.with_fluxes(diag, half * (ours + damping), half * (theirs - damping))

    units = np.r_[1, [_SOUND] * dimensions, _SOUND**2]
    source = rate[:, None] * units * np.random.default_rng(0).standard_normal(diag.shape[:2])
    return System(A, source.ravel(), np.zeros(source.size))


def _jacobian(u: Floats, sound: Floats, normals: Floats, *, damps: bool = False) -> Floats:
    """That of the Euler flux along the normals. If it `damps`, all its waves move forwards."""
    along, kinetic, zeros = (u * normals).sum(axis=1), (u**2).sum(axis=1) / 2, np.zeros(len(u))
    waves = np.array([along - sound, along, along + sound])[..., None]
    c = sound[:, None]
    slow, middle, fast = np.maximum(abs(waves), _ENTROPY_FIX * c) if damps else waves
    even, odd = (fast + slow) / 2 - middle, (fast - slow) / (2 * c)
    state, push = (
        np.c_[zeros + 1, u, sound**2 / (_GAMMA - 1) + kinetic],
        np.c_[zeros, normals, along],
    )
    # The derivatives of the pressure, and of the normal velocity times the density.
    pressure, speed = (_GAMMA - 1) * np.c_[kinetic, -u, zeros + 1], np.c_[-along, normals, zeros]
    acoustic = np.einsum("fi,fj->fij", even * state / c**2 + odd * push, pressure)
    acoustic += np.einsum("fi,fj->fij", odd * state + even * push, speed)
    return np.asarray(middle[..., None] * np.eye(state.shape[1]) + acoustic)
