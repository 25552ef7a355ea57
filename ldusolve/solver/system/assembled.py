"""The equation of a matrix whose entries are known."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...matrix.ldu import values_of
from ...matrix.snapshot import NOT_DOMINANT, OTHER_UNITS, Regularity, Snapshot
from ...matrix.stiffness import STIFF, stiffness
from ...program.engine import Engine
from ...program.operations import Vector
from ...program.operator import Operator, Product
from ...program.recorder import Recorder
from ...runtime.inputs import EPSILON
from .equation import Equation
from .matrix import HeldMatrix
from .null_vector import Solve, left_null_vector
from .penalty_rows import PenaltyRows
from .regions import Projector, floating_regions
from .residual import Norms, Sizes, TrueResidual

_UNEVEN = 10  # an ordinary diagonal over the least, from which rows differ widely
_KNOWN = (  # of the matrix, and so common to all columns
    "scaling", "epsilon", "is_symmetric", "regularity", "regions", "penalty", "_unit_ratio",
    "_contrast_bound", "softest", "_stiffness", "_projector", "_penalty_rows",
)  # fmt: skip


class AssembledEquation(Equation):
    def __init__(self, matrix: HeldMatrix, solve: Solve) -> None:
        """`solve` serves to find a left null vector."""
        self.matrix, self._solve, stored = matrix, solve, matrix.precise
        engine = stored.engine
        super().__init__(engine, stored.topology.halo, engine.vector_for(stored.matrix))
        self._projector: Projector | None = None
        self._penalty_rows: PenaltyRows | None = None
        self._unit_ratio = 1.0
        self._mean, self._unit_weight = engine.variables(1), engine.variables(1)
        self._sums = engine.variables(10)
        self._recorded: object = None

    def operator(self, engine: Engine) -> Operator:
        return Product(engine, self.matrix.on(engine).matrix)

    def refresh(self, snapshot: Snapshot) -> None:
        """Follow the matrix, just loaded from the snapshot."""
        matrix = self.matrix
        self.scaling, self.epsilon, self.penalty = matrix.scaling, matrix.epsilon, matrix.penalty
        self.is_symmetric, self._unit_ratio = snapshot.asymmetry is None, snapshot.unit_ratio
        is_dominant = self._find_regions(snapshot) and not snapshot.any_flags & NOT_DOMINANT
        self.regularity = Regularity.DOMINANT if is_dominant else Regularity.UNKNOWN
        self._contrast_bound = snapshot.contrast if self._unit_ratio == 1 else 1 / EPSILON
        # Unless the rows were scaled, those inside a cluster are held as those at its edge are.
        is_unscaled = self.is_symmetric and self._unit_ratio == 1
        self.softest = snapshot.softest * snapshot.scale if is_unscaled else 0.0
        self._stiffness = _Stiffness(matrix, self._unit_ratio)
        self._penalty_rows = PenaltyRows.for_rows(self._penalty_rows, matrix.precise, snapshot)
        self._follow_parts()

    def _find_regions(self, snapshot: Snapshot) -> bool:
        """Returns whether they account for all rows that float."""
        regions, accounts = floating_regions(snapshot, self.engine.team), True
        if regions and regions.has_unbalanced_columns(snapshot):
            weights = left_null_vector(snapshot, regions.labels, self._solve)
            accounts = weights is not None
            regions = replace(regions, weights=weights) if accounts else None
        if regions:
            regions = replace(regions, least=max(snapshot.least * snapshot.scale, 1e-300))
        if regions and snapshot.magnitude > _UNEVEN * snapshot.least:
            regions = replace(regions, rows=snapshot.scale * np.abs(snapshot.coefficients.diag))
        if regions is None or not regions.matches(self.regions):
            self._projector = Projector(self.engine, regions) if regions else None
        if regions and self._projector:
            self._projector.follow(regions)
        self.regions = regions
        return accounts

    def twin(self) -> "AssembledEquation":
        """For another `b` and `x`. It must `follow` this one."""
        return AssembledEquation(self.matrix, self._solve)

    def follow(self, other: "AssembledEquation") -> None:
        vars(self).update({name: vars(other)[name] for name in _KNOWN})
        self._follow_parts()

    def _follow_parts(self) -> None:
        if self._unit_ratio > 1:
            self.engine.set(self._unit_weight, [self._unit_ratio**2 * self.halo.total])
        if self._recorded != (parts := (self._projector, self._penalty_rows, self._unit_ratio > 1)):
            self._record()
            self._recorded = parts

    def contrast(self, harmless: float) -> float:
        """Finding the clusters takes a search of the matrix, which a bound mostly saves."""
        bound = self._contrast_bound
        return bound if bound <= max(harmless, 1) else min(bound, self._stiffness.contrast)

    @property
    def is_badly_scaled(self) -> bool:
        is_uneven = self._unit_ratio > OTHER_UNITS
        return not self.is_symmetric and (is_uneven or self.contrast(harmless=STIFF) > STIFF)

    def _set_mean(self, mean: float) -> None:
        self.engine.set(self._mean, [mean])

    def _correct(self, k: Recorder) -> None:
        if self._projector:
            self._projector.remove_means(k, self.correction)
        super()._correct(k)

    def _record_residual(self, k: Recorder, x: Vector) -> None:
        A, r, keep = self.matrix.precise.matrix, self.r, None
        if self._penalty_rows:
            self._penalty_rows.relax(k, x, self.b, spare=r)
            keep = self._penalty_rows.keep
        # Neighbours show only part of the units' range, so the floor lies a squared ratio below x.
        weight = k.load(self._unit_weight[0]) / k.norm_l1(x) if self._unit_ratio > 1 else k.zero
        sums = k.true_residual(r, A, x, self.b, keep, k.load(self._mean[0]), weight)
        if self._projector:
            self._projector.remove_imbalance(k, r)
            sums += [k.dot(r, r), k.norm_l1(r)]
        for index, each in enumerate(sums):
            k.store(self._sums[index], each)

    def _read_residual(self) -> TrueResidual:
        factor, terms, *sums = self.engine.get(self._sums).tolist()
        norms = Norms.of(*sums[:2])
        reducible = Norms.of(*sums[6:]) if self._projector else norms
        *equilibrated, source, excess = map(math.sqrt, sums[2:6])
        sizes = Sizes(norms.l2, math.sqrt(terms)), Sizes(*equilibrated)
        return TrueResidual(norms, reducible, factor, *sizes, source, excess)


@dataclass
class _Stiffness:
    matrix: HeldMatrix
    unit_ratio: float

    @cached_property
    def contrast(self) -> float:
        A = self.matrix.read()
        return stiffness(A.topology, A.topology.fold(*values_of(A)), self.unit_ratio)
