"""The inverse of the Schur complement `S = C − D F⁻¹ G`, as a sum over the parts of `F`.

| Part of `F` | Its term |
| --- | --- |
| Viscosity | `V⁻¹`, where `V = C − 3 diag(D diag(F)⁻¹ G)` stands for the pressure's mass matrix |
| Mass or drag | `T⁻¹`, where `T = C − D W G` (Cahouet and Chabard, 1988) |
| Convection, the skew part `N` | `−T⁻¹ D W N W G T⁻¹`: a least-squares commutator (Elman, 1999) |

The commutator of all of `F` is poor beside walls. That of `N` alone needs no correction there.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...matrix.across import Faces, GhostRows
from ...matrix.compressed import Compressed
from ...matrix.ldu import LduMatrix
from ...matrix.near_null import products
from ...matrix.pattern import sample_of
from ...matrix.saddle import Mask
from ...matrix.snapshot import Snapshot
from ...matrix.survey import HUGE_DIAGONAL
from ...matrix.unknowns import Unknowns
from ...program.engine import Engine
from ...program.operands import Rectangular, Vector
from ...program.operations import Multiply
from ...program.operator import Operator
from ...program.recorder import Recorder
from ...runtime.inputs import Floats
from ..preconditioner import Demands
from .inner import Inner, reciprocal
from .partition import Part, pick

_VISCOUS = 3  # the mass matrix over that diagonal: about 1 on a staggered grid, and 4 for P2-P1
_STEADY = 1e-7  # of F's diagonal: a smaller row sum is rounding, or too long a step to matter
_FEW = 0.03  # of the rows
_MASS_RULES = 0.25  # of the diagonal: the row sum from which Jacobi is as good as a cycle
_DOMINANT = 0.5  # of V's diagonal: if C has less, V needs no coarse levels


class Terms(NamedTuple):
    viscosity: bool = False
    mass: bool = False
    convection: bool = False

    def __str__(self) -> str:
        return " and ".join(name for name, has in self._asdict().items() if has)


class Blocks(NamedTuple):
    F: Snapshot
    G: Floats
    D: Floats
    C: LduMatrix
    diagonal: Floats  # of `−D diag(F)⁻¹ G`


class Complement(Operator):
    def __init__(
        self, engine: Engine, others: Part, own: Part, G: Rectangular, demands: Demands
    ) -> None:
        """`G` is `−G` on the engine."""
        super().__init__(engine)
        self._others, self._own, self._G, self._demands = others, own, G, demands
        self.terms, self.is_supplied = Terms(), False
        self._V: Inner | None = None
        self._T: Inner | None = None
        self._t, self._spare = (engine.vector_on(own.halo) for _ in range(2))

    def supply(self, S: LduMatrix) -> bool:
        """Take an approximation of the whole. Returns whether `apply` changed, like the next."""
        self._V = self._V or Inner(self.engine, S, Unknowns(), self._demands)
        snapshot = self._V.scan(S)
        has_changed = (
            self._V.take_diagonal(S.diag) if is_like_mass(snapshot) else self._V.take(snapshot)
        )
        had, self.terms, self.is_supplied = self.terms, Terms(viscosity=True), True
        return has_changed or had != self.terms

    def follow(self, blocks: Blocks, terms: Terms, W: Floats) -> bool:
        C, has_changed, ranks = blocks.C, terms != self.terms, self._own.halo.ranks
        diag = C.diag + _VISCOUS * blocks.diagonal
        is_multiplier = diag == 0  # as of a mean pressure: it meets only other constraints
        diag = np.where(is_multiplier, _schur_diagonal(C, diag), diag)
        self._V = self._V or Inner(self.engine, C, Unknowns(), self._demands)
        if terms.viscosity and ranks.any(
            C.n_faces and np.mean(C.diag * reciprocal(diag) > _DOMINANT) > _FEW
        ):
            has_changed |= self._V.take(
                self._V.scan(
                    _without(
                        C.with_coefficients(diag, C.upper, None if C.lower is C.upper else C.lower),
                        is_multiplier,
                    )
                )
            )
        else:
            has_changed |= self._V.take_diagonal(diag * (terms.viscosity | is_multiplier))
        if terms.mass or terms.convection:
            T = self._laplacian(blocks, W, np.where(is_multiplier, diag, 0))
            self._T = self._T or Inner(self.engine, T, Unknowns(), self._demands)
            has_changed |= self._T.take(self._T.scan(T))
        if terms.convection:
            self._load_commutator(blocks, W)
        self.terms, self.is_supplied = terms, False
        return has_changed

    @cached_property
    def _product(self) -> "_Product":
        return _Product(self._others, self._own, self.engine)

    def _laplacian(self, blocks: Blocks, W: Floats, multipliers: Floats) -> LduMatrix:
        C = _without(blocks.C, multipliers != 0)
        return self._product.matrix(blocks, W, C, C.diag + multipliers)

    @cached_property
    def _commutator(self) -> tuple[Rectangular, Rectangular, Vector, Vector]:
        """`N` and `D`, and two vectors for the other unknowns."""
        engine, halo, pattern = self.engine, self._others.halo, self._others.topology.rows.pattern
        rows = Compressed.of(pattern.offsets, pattern.columns, halo.n_cells + halo.n_ghosts)
        N, D = (
            engine.rectangular(each, np.zeros((each.n_entries, 1, 1)))
            for each in (rows, self._own.coupling)
        )
        return N, D, engine.vector_on(halo), engine.vector_on(halo)

    def _load_commutator(self, blocks: Blocks, W: Floats) -> None:
        (N, D, _, _), F, W = self._commutator, blocks.F, self._others.halo.extend(W)
        sides = F.topology.rows.sides
        skew = (pick(F, sides) - pick(F, sides, mirrored=True)) / (2 * F.scale)
        self.engine.write(N.values, W[N.rows.row_of_entries] * skew * W[N.rows.columns])
        self.engine.write(D.values, blocks.D)

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        assert self._V
        self._V.apply(k, y, x)
        if not (self._T and (self.terms.mass or self.terms.convection)):
            return
        t, spare = self._t, self._spare
        self._T.apply(k, t, x)
        if self.terms.mass:
            k.assign(y, y + t)
        if self.terms.convection:
            N, D, u, v = self._commutator
            for out, matrix, source, part in (
                (u, self._G, t, self._own),
                (v, N, u, self._others),
                (spare, D, v, self._others),
            ):
                k.exchange(source, part.halo)
                k.emit(Multiply(out, matrix, source))
            self._T.apply(k, t, spare)
            k.assign(y, y + t)

    @property
    def inners(self) -> list[Inner]:
        used = self._V if self.terms.viscosity else None, self._T if any(self.terms[1:]) else None
        return list(filter(None, used))


class _Product:
    """`T = [D, I] [−WG; C]`, which reaches further than the matrix does."""

    def __init__(self, others: Part, own: Part, engine: Engine) -> None:
        self._team, self._ghosts = engine.team, GhostRows(others.halo, others.coupling)
        n, G, D, (pattern, self._sides, _, _) = (
            own.halo.n_cells,
            others.coupling,
            own.coupling,
            own.topology.rows,
        )
        self._starts, self._ends = (
            pattern.offsets[:-1].astype(np.intp),
            D.offsets[1:].astype(np.intp),
        )
        self._rows_of_G, cells = G.row_of_entries, np.arange(n + 1)
        columns = (
            self._ghosts.extend(own.halo.numbers(G.columns)),
            own.halo.numbers(np.insert(pattern.columns, self._starts, cells[:-1])),
        )
        offsets = np.append(
            self._ghosts.offsets[:-1], self._ghosts.offsets[-1] + pattern.offsets + cells
        )
        self._right = Compressed.of(offsets, np.concatenate(columns), own.halo.total)
        self._left = Compressed.of(
            D.offsets + cells,
            np.insert(D.columns, self._ends, D.n_columns + cells[:-1]),
            self._right.n_rows,
        )
        self._pattern = self._left.times(self._right, self._team, placed=True)
        self._faces = Faces(self._pattern, own.halo)

    def matrix(self, blocks: Blocks, W: Floats, C: LduMatrix, diag: Floats) -> LduMatrix:
        entries = np.where(self._sides & 1, C.lower[self._sides >> 1], C.upper[self._sides >> 1])
        right = (
            self._ghosts.extend(-W[self._rows_of_G] * blocks.G),
            np.insert(entries, self._starts, diag),
        )
        left = np.insert(blocks.D, self._ends, 1)
        values = self._pattern.fill_product(
            self._left, left, self._right, np.concatenate(right), self._team
        )
        return self._faces.matrix(values, symmetric=False)


def is_like_mass(snapshot: Snapshot) -> bool:
    """Whether next to no row lies among rows whose sums are small, as those of diffusion are.

    One row's sum would not tell: that of a quadratic element's mass is zero at the vertices.
    """
    shares = np.minimum(abs(snapshot.row_sums * reciprocal(snapshot.coefficients.diag)), 1)
    vectors = np.column_stack([shares, np.ones(len(shares))])[:, :, None]
    sums, sizes = products(snapshot, vectors, sample_of(len(shares), 1000))[1, :, :, 0].T
    light, rows = snapshot.halo.ranks.total(
        np.array([np.sum(sums < _MASS_RULES * sizes), len(sums)], float)
    )
    return bool(light <= _FEW * rows)


def has_mass(snapshot: Snapshot) -> bool:
    """Whether most rows have a sum, apart from bubbles and fixed values. Those at walls are few."""
    diag, is_free = snapshot.coefficients.diag, (snapshot.flags & HUGE_DIAGONAL) == 0
    counts = [
        np.sum(is_free & (snapshot.row_sums * np.sign(diag) > _STEADY * abs(diag))),
        is_free.sum(),
    ]
    heavy, free = snapshot.halo.ranks.total(np.array(counts, float))
    return bool(2 * heavy >= free)


def _schur_diagonal(C: LduMatrix, diag: Floats) -> Floats:
    inverses, n, both = C.topology.halo.extend(reciprocal(diag)), C.n_cells, C.upper * C.lower
    ours = np.bincount(C.owner, both * inverses[C.neighbour], n)
    return -np.asarray(ours + np.bincount(C.neighbour, both * inverses[C.owner], n)[:n], float)


def _without(A: LduMatrix, cut: Mask) -> LduMatrix:
    """The faces of those cells."""
    if not A.topology.halo.ranks.any(cut.any()):
        return A
    cut = A.topology.halo.extend(cut)
    keeps = ~(cut[A.owner] | cut[A.neighbour])
    return A.with_coefficients(A.diag, keeps * A.upper, keeps * A.lower)
