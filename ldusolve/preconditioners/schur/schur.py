"""Block upper triangular: first the constraints from `S`, and then the other unknowns from `F`."""

from dataclasses import replace

import numpy as np

from ...matrix.ldu import LduMatrix
from ...matrix.saddle import Mask, constraints_of, scalar_snapshot
from ...matrix.skew import Transport
from ...matrix.snapshot import RowScanner, Snapshot
from ...program.operands import Plan, Vector
from ...program.operations import Gather, Multiply
from ...program.recorder import Recorder
from ...runtime.inputs import Floats
from ...storage.stored import StoredMatrix
from ...storage.summation import Prolongation
from ..amg import Multigrid
from ..preconditioner import Demands, Preconditioner
from .complement import Complement, Terms
from .inner import Inner, has_mass, is_like_mass
from .partition import Coupling, partition, reciprocal, without_faces

_MOST_GAIN = 1e12  # beyond which F is singular, or its cycle has overflowed


class Schur(Preconditioner):
    """An approximation gives `F`, and may give `S`. Without constraints, it is a cycle on all."""

    needs_diagonal = is_symmetric = has_columns = False
    restart = 120  # each restart forgets the few small eigenvalues of a pinned or a long flow
    feels_walls = False  # their friction counts as drag, as it does in long channels

    def __init__(self, stored: StoredMatrix, demands: Demands) -> None:
        super().__init__(stored, demands)
        self.dtype, self.varies = np.float32, not demands.linear
        self.weights: Vector = self.engine.vector_for(stored.matrix)
        self.sizes: Vector = self.engine.vector_for(stored.matrix)
        self._laid_out: tuple[Mask | None, bool] | None = None

    def refresh(self, snapshot: Snapshot) -> bool:
        constraints, own = constraints_of(snapshot), scalar_snapshot(snapshot)
        system = snapshot.system and replace(
            scalar_snapshot(snapshot.system), magnitude=own.magnitude
        )
        if system and self._is_augmented(own, system, constraints):
            own, system = system, None
        last = self._laid_out
        if is_new := not last or last[0] is not constraints or last[1] != bool(system):
            self._lay_out(own, system, constraints)
        F = self._F.scan(_without_fixed(self._parts[0].diagonal_block(own)))
        is_heavy, inverses = is_like_mass(F), reciprocal(F.coefficients.diag)
        is_new |= self._F.take_diagonal(F.coefficients.diag) if is_heavy else self._F.take(F)
        coupling = Coupling.of(system or own, *self._system_parts, inverses)
        self.engine.write(self._G.values, coupling.G, scale=-1.0)

        may_supply = system and not self.feels_walls
        if may_supply and (S := _supplied(self._parts[1].diagonal_block(own), coupling)):
            is_new |= self._S.supply(S)
        else:
            terms = Terms(
                viscosity=not is_heavy,
                mass=is_heavy or self.feels_walls or has_mass(F),
                convection=not is_heavy and F.transport is not Transport.DIFFUSION,
            )
            W = inverses * self._gains(F.coefficients.diag) if all(terms[:2]) else inverses
            is_new |= self._S.follow(F, coupling, terms, W)
        self._weigh(F.coefficients.diag, coupling.row_sizes)
        return is_new

    def _is_augmented(self, own: Snapshot, system: Snapshot, constraints: Mask | None) -> bool:
        """Whether the approximation adds far more to an `F` that is a mass, as H(div)'s norm does.

        That is made for a solver in auxiliary spaces. Ours does better with the system's own.
        """
        if constraints is None:
            return False
        given, true = (abs(each.coefficients.diag[~constraints]) for each in (own, system))
        counts = np.array([np.sum(given > 2 * true), len(true)], float)
        larger, rows = own.halo.ranks.total(counts)
        if 2 * larger <= rows:
            return False
        others, _ = partition(system.topology, constraints, team := self.engine.team)
        F = _without_fixed(others.diagonal_block(system))
        return is_like_mass(RowScanner(others.topology, team).scan(F, invertible=False))

    def _lay_out(self, own: Snapshot, system: Snapshot | None, constraints: Mask | None) -> None:
        engine, n, self._laid_out = self.engine, own.topology.n_cells, None
        mask = np.zeros(n, np.bool_) if constraints is None else constraints
        self._parts = partition(own.topology, mask, engine.team)
        parts = self._system_parts = (
            partition(system.topology, mask, engine.team) if system else self._parts
        )
        rows, unknowns = parts[0].coupling, own.unknowns.among(parts[0].members)
        self._G = engine.rectangular(rows, np.zeros((rows.n_entries, 1, 1)))
        self._F = Inner(engine, self._parts[0].topology, self.demands, unknowns)
        self._S = Complement(engine, *parts, self._G, self.demands)
        self._plans = [Plan(None, engine.constant(part.members)) for part in parts]
        self._spreads = [
            Prolongation(engine, part.numbers[:n], n, len(part.members)) for part in parts
        ]
        self._sources, self._answers = (
            [engine.vector_on(part.halo) for part in parts] for _ in range(2)
        )
        self._laid_out = constraints, bool(system)

    def _gains(self, diag: Floats) -> Floats:
        """By which `F⁻¹` outdoes Jacobi on a smooth force: from a mass, or a channel's profile."""
        engine, source, answer = self.engine, self._sources[0], self._answers[0]
        engine.write(source, roots := np.sqrt(abs(diag)))
        engine.run(engine.record(lambda k: self._F.apply(k, answer, source)))
        return np.asarray(
            np.fmin(np.fmax(engine.read(answer) * np.copysign(roots, diag), 1), _MOST_GAIN)
        )

    def _weigh(self, *diagonals: Floats) -> None:
        sizes = np.empty(self.sizes.size)
        for part, diagonal in zip(self._parts, diagonals, strict=True):
            sizes[part.members] = diagonal
        np.sqrt(np.abs(sizes, out=sizes), out=sizes)
        # A multiplier that meets only other constraints counts as their least.
        (least,) = self._parts[0].halo.ranks.largest(-np.min(sizes, initial=1e100, where=sizes > 0))
        self.engine.write(self.sizes, np.maximum(sizes, -least, out=sizes))
        self.engine.write(self.weights, np.reciprocal(sizes, out=sizes))

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        (force, flow), (u, p) = self._sources, self._answers
        for source, plan in zip(self._sources, self._plans, strict=True):
            k.emit(Gather(source, plan, x))
        self._S.apply(k, p, flow)
        k.exchange(p, self._system_parts[1].halo)
        k.emit(Multiply(force, self._G, p, adds=True))
        self._F.apply(k, u, force)
        k.clear(y)
        for spread, answer in zip(self._spreads, self._answers, strict=True):
            spread.apply(k, y, 1.0 * answer)

    @property
    def _cycles(self) -> list[Multigrid]:
        return [each.multigrid for each in (self._F, *self._S.inners) if each.multigrid]

    def observe(self, iterations: int, reduction: float) -> None:
        for each in self._cycles:
            each.observe(iterations, reduction)

    @property
    def is_stale(self) -> bool:
        return any(each.is_stale for each in self._cycles)

    def renewal_horizon(self, reduction: float) -> float:
        return max((each.renewal_horizon(reduction) for each in self._cycles), default=np.inf)

    def describe(self) -> list[str]:
        others, constraints = (part.halo.total for part in self._parts)
        return [
            f"{others:,} unknowns:", *self._F.describe(),
            f"{constraints:,} constraints, whose Schur complement has {self._S}:",
            *(line for inner in self._S.inners for line in inner.describe()),
        ]  # fmt: skip


class ChannelSchur(Schur):
    feels_walls = True


def _supplied(S: LduMatrix, coupling: Coupling) -> LduMatrix | None:
    """An approximation's last block with the sign of `S`, if it far outweighs the system's."""
    ranks, own = S.topology.halo.ranks, coupling.C.diag
    counts = [
        np.sum(abs(S.diag) > 2 * abs(own)),
        S.n_cells,
        np.sum(np.sign(S.diag) * np.sign(own + coupling.diagonal)),
    ]
    larger, rows, sign = ranks.total(np.array(counts, float))
    if 2 * larger <= rows:
        return None
    return S if sign >= 0 else S.with_coefficients(-S.diag, -S.upper, -S.lower)


def _without_fixed(F: LduMatrix) -> LduMatrix:
    """The columns of rows that only fix their value, which would make `F` look convective."""
    if F.lower is F.upper:
        return F
    is_fixed = np.ones(F.n_cells + F.topology.halo.n_ghosts, np.bool_)
    is_fixed[F.owner[F.upper != 0]] = is_fixed[F.neighbour[F.lower != 0]] = False
    return without_faces(F, is_fixed[: F.n_cells])
