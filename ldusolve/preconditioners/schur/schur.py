"""Block upper triangular: first the constraints from `S`, and then the other unknowns from `F`."""

from dataclasses import replace

import numpy as np

from ...matrix.ldu import LduMatrix
from ...matrix.saddle import Mask, constraints_of, scalar_snapshot
from ...matrix.skew import Transport
from ...matrix.snapshot import Snapshot
from ...program.operands import Plan, Vector
from ...program.operations import Gather, Multiply
from ...program.recorder import Recorder
from ...runtime.inputs import Floats, Indices
from ...runtime.jit import Ranged
from ...storage.stored import StoredMatrix
from ...storage.summation import Prolongation
from ..preconditioner import Demands, Preconditioner
from .complement import Blocks, Complement, Terms, has_mass, is_like_mass
from .inner import Inner, reciprocal
from .partition import partition, pick


class Schur(Preconditioner):
    """Without constraints, it is a cycle on all."""

    needs_diagonal = is_symmetric = has_columns = False
    restart = 120  # each restart forgets the few small eigenvalues of a pinned or a long flow
    feels_walls = False  # their friction counts as drag, as it does in long channels

    def __init__(self, stored: StoredMatrix, demands: Demands) -> None:
        super().__init__(stored, demands)
        self.dtype, self.varies = np.float32, not demands.linear
        self.weights: Vector = self.engine.vector_for(stored.matrix)
        self.sizes: Vector = self.engine.vector_for(stored.matrix)
        self._constraints: Mask | None = None
        self._F: Inner | None = None

    def refresh(self, snapshot: Snapshot) -> bool:
        constraints = constraints_of(snapshot)
        own, system = (
            scalar_snapshot(snapshot),
            snapshot.system and scalar_snapshot(snapshot.system),
        )
        if is_new := self._F is None or constraints is not self._constraints:
            self._lay_out(own, system, constraints)
        (others, last), engine = self._parts, self.engine
        F = _without_fixed(others.diagonal_block(own))
        self._F = self._F or Inner(
            engine,
            F,
            own.unknowns.among(others.members),
            self.demands,
        )
        scanned, C = self._F.scan(F), last.diagonal_block(own)
        is_heavy = is_like_mass(scanned)
        is_new |= self._F.take_diagonal(F.diag) if is_heavy else self._F.take(scanned)

        source, (coupled, constraining) = system or own, self._couplings
        G, D = (pick(source, part.sides) * (own.scale / source.scale) for part in self._couplings)
        engine.write(self._G.values, G, scale=-1.0)
        mirrors = (
            pick(source, constraining.sides, mirrored=True) * (own.scale / source.scale)
            if source.asymmetry
            else D
        )
        rows, inverses = constraining.coupling, coupled.halo.extend(reciprocal(F.diag))
        diagonal = np.empty(rows.n_rows)
        engine.team.run(
            _multiply_diagonal,
            rows.n_rows,
            rows.offsets,
            rows.columns,
            D,
            mirrors,
            inverses,
            diagonal,
            rows=len(D) + 1,
        )
        given = constraining.diagonal_block(source).diag * (own.scale / source.scale)
        ranks = last.halo.ranks
        if system and ranks.all(np.all(abs(C.diag) > 2 * abs(given)) or not C.n_cells):
            sign = np.sign(ranks.total(np.array([np.sum(C.diag * (given + diagonal))]))[0]) or 1
            is_new |= self._S.supply(
                C.with_coefficients(sign * C.diag, sign * C.upper, sign * C.lower)
            )
        else:
            terms = Terms(
                not is_heavy, is_heavy or self.feels_walls or has_mass(scanned),
                not is_heavy and scanned.transport is not Transport.DIFFUSION,
            )  # fmt: skip
            W = self._mobility(F) if terms.viscosity and terms.mass else reciprocal(F.diag)
            if system:
                C = constraining.diagonal_block(replace(source, magnitude=own.magnitude))
            is_new |= self._S.follow(Blocks(scanned, G, D, C, diagonal), terms, W)
        balance = ranks.total(np.array([abs(mirrors).sum(), abs(D).sum()]))
        self._weigh(F.diag, abs(given + diagonal) * ((balance[1] or 1) / (balance[0] or 1)))
        return is_new

    def _lay_out(self, own: Snapshot, system: Snapshot | None, constraints: Mask | None) -> None:
        engine, n, self._constraints, self._F = self.engine, own.topology.n_cells, constraints, None
        mask = np.zeros(n, np.bool_) if constraints is None else constraints
        self._parts = partition(own.topology, mask, engine.team)
        self._couplings = partition(system.topology, mask, engine.team) if system else self._parts
        rows = self._couplings[0].coupling
        self._G = engine.rectangular(rows, np.zeros((rows.n_entries, 1, 1)))
        self._S = Complement(engine, *self._couplings, self._G, self.demands)
        self._plans = [Plan(None, engine.constant(part.members)) for part in self._parts]
        self._spreads = [
            Prolongation(engine, part.numbers[:n], n, len(part.members)) for part in self._parts
        ]
        self._sources, self._answers = (
            [engine.vector_on(part.halo) for part in self._couplings] for _ in range(2)
        )

    def _mobility(self, F: LduMatrix) -> Floats:
        """The answer to a force that is smooth: a mass's inverse, or a channel's profile."""
        engine, source, answer, inner = self.engine, self._sources[0], self._answers[0], self._F
        assert inner
        engine.write(source, np.sqrt(abs(F.diag)))
        engine.run(engine.record(lambda k: inner.apply(k, answer, source)))
        gains = engine.read(answer) * np.sign(F.diag) * np.sqrt(abs(F.diag))
        return np.asarray(reciprocal(F.diag) * np.maximum(gains, 1))

    def _weigh(self, *diagonals: Floats) -> None:
        weights = np.empty(self.weights.size)
        for part, diagonal in zip(self._parts, diagonals, strict=True):
            weights[part.members] = np.sqrt(reciprocal(abs(diagonal)))
        (largest,) = self._parts[0].halo.ranks.largest(weights.max(initial=0))
        self.engine.write(self.weights, weights := np.where(weights > 0, weights, largest or 1))
        self.engine.write(self.sizes, 1 / weights)

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        assert self._F
        (force, flow), (u, p) = self._sources, self._answers
        for source, plan in zip(self._sources, self._plans, strict=True):
            k.emit(Gather(source, plan, x))
        self._S.apply(k, p, flow)
        k.exchange(p, self._couplings[1].halo)
        k.emit(Multiply(force, self._G, p, adds=True))
        self._F.apply(k, u, force)
        k.clear(y)
        for spread, answer in zip(self._spreads, self._answers, strict=True):
            spread.apply(k, y, 1.0 * answer)

    def describe(self) -> list[str]:
        assert self._F
        others, constraints = (part.halo.total for part in self._parts)
        kind = "the approximation's block" if self._S.is_supplied else f"terms for {self._S.terms}"
        return [
            f"{others:,} unknowns:", *self._F.describe(),
            f"{constraints:,} constraints, whose Schur complement has {kind}:",
            *(line for inner in self._S.inners for line in inner.describe()),
        ]  # fmt: skip


class ChannelSchur(Schur):
    feels_walls = True


@Ranged
def _multiply_diagonal(
    first: int, last: int, offsets: Indices, columns: Indices, D: Floats, mirrors: Floats,
    inverses: Floats, out: Floats,
) -> None:  # fmt: skip
    for row in range(first, last):
        total = 0.0
        for k in range(offsets[row], offsets[row + 1]):
            total -= D[k] * inverses[columns[k]] * mirrors[k]
        out[row] = total


def _without_fixed(F: LduMatrix) -> LduMatrix:
    """The columns of rows that only fix their value, which would make `F` look convective."""
    if F.lower is F.upper:
        return F
    halo, n = F.topology.halo, F.n_cells
    is_free = np.zeros(n + halo.n_ghosts, np.bool_)
    is_free[F.owner[F.upper != 0]] = is_free[F.neighbour[F.lower != 0]] = True
    is_free = halo.extend(is_free[:n])
    keeps = is_free[F.owner] & is_free[F.neighbour]
    return F.with_coefficients(F.diag, keeps * F.upper, keeps * F.lower)
