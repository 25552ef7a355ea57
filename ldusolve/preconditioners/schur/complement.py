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
from ...matrix.snapshot import Snapshot
from ...program.engine import Engine
from ...program.operands import Rectangular, Vector
from ...program.operations import Multiply
from ...program.operator import Operator
from ...program.recorder import Recorder
from ...runtime.inputs import Floats
from ..preconditioner import Demands
from .inner import FEW, Inner, is_like_mass
from .partition import Coupling, Part, pick, reciprocal, without_faces

_VISCOUS = 3  # the mass matrix over that diagonal: about 1 on a staggered grid, and 4 for P2-P1
_DOMINANT = 0.5  # of V's diagonal: if C has less, V needs no coarse levels


class Terms(NamedTuple):
    viscosity: bool = False
    mass: bool = False
    convection: bool = False

    def __str__(self) -> str:
        return " and ".join(name for name, has in self._asdict().items() if has)


class Complement(Operator):
    def __init__(
        self, engine: Engine, others: Part, own: Part, G: Rectangular, demands: Demands
    ) -> None:
        """`G` is `−G` on the engine."""
        super().__init__(engine)
        self._others, self._own, self._G, self._demands = others, own, G, demands
        self.terms, self.is_supplied = Terms(), False
        self._V = Inner(engine, own.topology, demands)
        self._T: Inner | None = None
        self._t, self._spare = (engine.vector_on(own.halo) for _ in range(2))

    def supply(self, S: LduMatrix) -> bool:
        """Take an approximation of the whole. Returns whether `apply` changed, like the next."""
        has_changed = self._lies_on(S) or self.terms != Terms(viscosity=True)
        self.terms, self.is_supplied = Terms(viscosity=True), True
        if is_like_mass(snapshot := self._V.scan(S)):
            return self._V.take_diagonal(S.diag) or has_changed
        return self._V.take(snapshot) or has_changed

    def _lies_on(self, V: LduMatrix) -> bool:
        if is_new := self._V.topology is not V.topology:
            self._V = Inner(self.engine, V.topology, self._demands)
        return is_new

    def follow(self, F: Snapshot, coupling: Coupling, terms: Terms, W: Floats) -> bool:
        has_changed = self._lies_on(C := coupling.C) or terms != self.terms
        diag = C.diag + _VISCOUS * coupling.diagonal
        is_multiplier = diag == 0  # as of a mean pressure: it meets only other constraints
        diag = np.where(is_multiplier, _schur_diagonal(C, diag), diag)
        diffuses = C.n_faces and np.mean(C.diag * reciprocal(diag) > _DOMINANT) > FEW
        if terms.viscosity and self._own.halo.ranks.any(diffuses):
            V = C.with_coefficients(diag, C.upper, C.lower)
            has_changed |= self._V.take(self._V.scan(without_faces(V, is_multiplier)))
        else:
            has_changed |= self._V.take_diagonal(diag * (terms.viscosity | is_multiplier))
        if terms.mass or terms.convection:
            T = self._laplacian(coupling, W, np.where(is_multiplier, diag, 0))
            self._T = self._T or Inner(self.engine, T.topology, self._demands)
            has_changed |= self._T.take(self._T.scan(T))
        if terms.convection:
            self._load_commutator(F, coupling, W)
        self.terms, self.is_supplied = terms, False
        return has_changed

    @cached_property
    def _product(self) -> "_Product":
        return _Product(self._others, self._own, self.engine)

    def _laplacian(self, coupling: Coupling, W: Floats, multipliers: Floats) -> LduMatrix:
        C = without_faces(coupling.C, multipliers != 0)
        return self._product.matrix(coupling, W, C, C.diag + multipliers)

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

    def _load_commutator(self, F: Snapshot, coupling: Coupling, W: Floats) -> None:
        (N, D, _, _), W = self._commutator, self._others.halo.extend(W)
        sides = F.topology.rows.sides
        skew = (pick(F, sides) - pick(F, sides, mirrored=True)) / (2 * F.scale)
        self.engine.write(N.values, W[N.rows.row_of_entries] * skew * W[N.rows.columns])
        self.engine.write(D.values, coupling.D)

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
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

    def __str__(self) -> str:
        return "the approximation's block" if self.is_supplied else f"terms for {self.terms}"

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

    def matrix(self, coupling: Coupling, W: Floats, C: LduMatrix, diag: Floats) -> LduMatrix:
        entries = np.where(self._sides & 1, C.lower[self._sides >> 1], C.upper[self._sides >> 1])
        right = (
            self._ghosts.extend(-W[self._rows_of_G] * coupling.G),
            np.insert(entries, self._starts, diag),
        )
        left = np.insert(coupling.D, self._ends, 1)
        values = self._pattern.fill_product(
            self._left, left, self._right, np.concatenate(right), self._team
        )
        return self._faces.matrix(values)


def _schur_diagonal(C: LduMatrix, diag: Floats) -> Floats:
    inverses, n, both = C.topology.halo.extend(reciprocal(diag)), C.n_cells, C.upper * C.lower
    ours = np.bincount(C.owner, both * inverses[C.neighbour], n)
    return -np.asarray(ours + np.bincount(C.neighbour, both * inverses[C.owner], n)[:n], float)
