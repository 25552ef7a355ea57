"""The equation of a matrix whose entries are known."""

import math
from dataclasses import replace

import numpy as np

from ...matrix.floating import floating_regions
from ...matrix.near_null import by_cell, products
from ...matrix.null_vector import Solve, left_null_vector
from ...matrix.regions import Regions
from ...matrix.row_units import levelling_weights
from ...matrix.snapshot import Regularity, Snapshot
from ...matrix.survey import NOT_DOMINANT
from ...program.engine import Engine
from ...program.operands import Vector
from ...program.operator import Operator, Product
from ...program.recorder import Recorder
from .equation import Equation
from .matrix import HeldMatrix
from .penalty_rows import PenaltyRows
from .projector import Projector, projector_for
from .residual import Norms, Sizes, TrueResidual

_UNEVEN = 10  # an ordinary diagonal over the least, from which rows differ widely


class AssembledEquation(Equation):
    def __init__(self, matrix: HeldMatrix, solve: Solve) -> None:
        """`solve` serves to find a left null vector."""
        super().__init__(matrix)
        engine, self._solve = self.engine, solve
        self._projector: Projector | None = None
        self._penalty_rows: PenaltyRows | None = None
        self._mean, self._unit_weight = engine.variables(1), engine.variables(1)
        self._sums = engine.variables(10)
        self._recorded: object = None
        self._found: Regions | None = None  # which keep their means, even with no known balance

    def operator(self, engine: Engine) -> Operator:
        return Product(engine, self.matrix.on(engine).matrix)

    def refresh(self, snapshot: Snapshot) -> None:
        """Follow the matrix, just loaded from the snapshot."""
        matrix = self.matrix
        self.scaling, self.epsilon, self.penalty = matrix.scaling, matrix.epsilon, matrix.penalty
        self.is_symmetric = snapshot.asymmetry is None
        is_dominant = self._find_regions(snapshot) and not snapshot.any_flags & NOT_DOMINANT
        self.regularity = Regularity.DOMINANT if is_dominant else Regularity.UNKNOWN
        # Unless the rows were scaled, those inside a cluster are held as those at its edge are.
        is_unscaled = self.is_symmetric and self.matrix.unit_ratio == 1
        self.weakest_face = snapshot.weakest_face * snapshot.scale if is_unscaled else 0.0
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
            regions = replace(regions, rows=snapshot.scale * snapshot.row_sizes)
        if regions is None or not regions.matches(self._found):
            self._projector = projector_for(self.engine, regions) if regions else None
        if regions and self._projector:
            self._projector.follow(regions)
        self._found, self.regions = regions, regions if regions and regions.has_balance else None
        return accounts

    def levelled_growth(self) -> float:
        if self.is_symmetric or (W := levelling_weights(snapshot := self.matrix.rescan())) is None:
            return math.inf
        if self.penalty:
            W[self.penalty.rows] = 0
        x, b = (abs(self.engine.read(each)) for each in (self.x, self.b))
        cells = np.arange(snapshot.topology.n_cells, dtype=np.uint32)
        t = products(snapshot, by_cell(x[None], self.matrix.block_size), cells)[1].ravel() + b
        with np.errstate(over="ignore"):
            terms, source = self.halo.ranks.total(np.sum((W * [t, b]) ** 2, axis=1)).tolist()
        return math.sqrt(terms / source) if 0 < source < math.inf else math.inf

    def twin(self) -> "AssembledEquation":
        """For another `b` and `x`. It must `follow` this one."""
        return AssembledEquation(self.matrix, self._solve)

    def follow(self, other: "AssembledEquation") -> None:
        """Take over all that another knows of their matrix."""
        self.scaling, self.epsilon, self.penalty = other.scaling, other.epsilon, other.penalty
        self.is_symmetric, self.regularity = other.is_symmetric, other.regularity
        self.regions, self.weakest_face = other.regions, other.weakest_face
        self._projector, self._penalty_rows = other._projector, other._penalty_rows
        self._follow_parts()

    def _follow_parts(self) -> None:
        if self.matrix.unit_ratio > 1:
            self.engine.set(self._unit_weight, [self.matrix.unit_ratio**2 * self.halo.total])
        if self._recorded != (
            parts := (self._projector, self._penalty_rows, self.matrix.unit_ratio > 1)
        ):
            self._record()
            self._recorded = parts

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
        weight = (
            k.load(self._unit_weight[0]) / k.norm_l1(x) if self.matrix.unit_ratio > 1 else k.zero
        )
        sums = k.true_residual(r, A, x, self.b, keep, k.load(self._mean[0]), weight)
        if self._projector and self.regions:
            self._projector.remove_imbalance(k, r)
            sums += [k.dot(r, r), k.norm_l1(r)]
        for index, each in enumerate(sums):
            k.store(self._sums[index], each)

    def _read_residual(self) -> TrueResidual:
        factor, terms, *sums = self.engine.get(self._sums).tolist()
        norms = Norms.of(*sums[:2])
        reducible = Norms.of(*sums[6:]) if self.regions else norms
        *equilibrated, source, excess = map(math.sqrt, sums[2:6])
        sizes = Sizes(norms.l2, math.sqrt(terms)), Sizes(*equilibrated)
        return TrueResidual(norms, reducible, factor, *sizes, source, excess)
