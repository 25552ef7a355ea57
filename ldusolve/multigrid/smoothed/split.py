"""Smoothed transfers across ranks.

Each rank makes the terms of `PᵀAP` that its own rows of `A` add, for which it needs its ghosts'
rows of `P`. It numbers the aggregates that those reach in the order of their numbers on all ranks.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ...matrix.across import GhostRows, halo_of_entries
from ...matrix.compressed import Compressed
from ...matrix.halo import Halo, Link
from ...program.engine import Engine
from ...program.operands import Matrix, Rectangular, Vector
from ...program.operations import Multiply, Share
from ...program.recorder import Recorder
from ...runtime.inputs import Floats, Words
from ..level import Level
from .prolongator import Prolongator
from .strength import HostLevel
from .transfer import SmoothedTransfer, pattern_of


class GatheringTransfer(SmoothedTransfer):
    """Every rank holds the whole of its coarse level."""

    def __init__(self, engine: Engine, A: HostLevel, P: Prolongator) -> None:
        n, (offsets, numbers, values) = P.halo.total, _with_ghosts(A.halo, P)
        rows = Compressed.of(offsets, numbers, n)
        self._plan(engine, A, rows, values)
        product = self._product.rows
        own = n * product.row_of_entries.astype(np.int64) + product.columns
        keys = np.unique(np.concatenate(A.halo.ranks.gather(own)))
        keys = keys[keys // n != keys % n]
        placed = self._lay_out(engine, pattern_of(keys // n, keys % n, n), Halo(n))
        product.places[:] = _places(keys, np.asarray(placed.places), own, n)
        self._product = replace(self._product, pattern=engine.constant(product.words))

    def _restrict(self, k: Recorder, out: Vector, fine: Vector) -> None:
        super()._restrict(k, out, fine)
        k.emit(Share(out))

    def project(self, k: Recorder, coarse: Matrix, fine: Level) -> None:
        k.clear(coarse.values)
        super().project(k, coarse, fine)
        k.emit(Share(coarse.values))


class SplitTransfer(SmoothedTransfer):
    """The terms of another rank's coarse rows are sent to it."""

    def __init__(self, engine: Engine, A: HostLevel, P: Prolongator) -> None:
        (offsets, numbers, values), count, total = (
            _with_ghosts(A.halo, P),
            P.halo.n_cells,
            P.halo.total,
        )
        known, first = np.unique(numbers), int(P.halo.firsts[P.halo.ranks.rank])
        start = int(np.searchsorted(known, first))
        self._own, self._fine_halo = range(start, start + count), A.halo.widened(A.size)
        rows = Compressed.of(offsets, np.searchsorted(known, numbers), len(known))
        self._plan(engine, A, rows, values, (start, start + count))
        whole, flipped = rows.transposed(values)
        R, span = whole.part(start, start + count)
        self._restriction = engine.rectangular(R, flipped[span])

        product = self._product.rows
        ends = np.column_stack([known[product.row_of_entries], known[product.columns]])
        homes = P.halo.rank_of(ends[:, 0])
        sent = {rank: ends[homes == rank] for rank in A.halo.links}
        received, is_own = A.halo.swap(sent), homes == A.halo.ranks.rank
        ends = np.concatenate([ends[is_own], *received.values()])
        halo = halo_of_entries(P.halo, cells := ends[:, 0] - first, ends[:, 1])
        local = halo.locate(ends[:, 1])
        keys = total * cells + local
        distinct = np.unique(keys[cells != local])
        placed = self._lay_out(engine, pattern_of(distinct // total, distinct % total, count), halo)
        places, n_own = _places(distinct, np.asarray(placed.places), keys, total), int(is_own.sum())
        product.places[is_own] = places[:n_own]
        product.places[~is_own] = np.arange(product.n_entries - n_own)
        self._product = replace(self._product, pattern=engine.constant(product.words))
        self._plan_sums(engine, A.halo, sent, received, places[n_own:])

        own, span = rows.part(0, A.halo.n_cells)
        own = Compressed.of(own.offsets, halo.locate(numbers[span]), count + halo.n_ghosts)
        self._local = replace(self._P, rows=own, pattern=engine.constant(own.words))

    def _plan_sums(
        self, engine: Engine, fine: Halo, sent: dict[int, Words], received: dict[int, Words],
        places: Words,
    ) -> None:  # fmt: skip
        """Terms that arrive are the ghosts of those that are sent. A matrix of ones adds them."""
        links, count, area = {}, 0, self._P.width**2
        for rank, ours in sent.items():
            own, other = (np.arange(len(each), dtype=np.uint32) for each in (ours, received[rank]))
            links[rank], count = Link(count + own, other), count + len(ours)
        self._terms_halo = Halo(count, fine.ranks, links).widened(area)
        self._terms = engine.vector_on(self._terms_halo)
        targets, n = (area * places[:, None] + np.arange(area)).ravel(), area * self.layout.n_values
        offsets = np.append(0, np.cumsum(np.bincount(targets, minlength=n)))
        columns = area * count + np.argsort(targets, kind="stable")
        ones = Compressed.of(offsets, columns, area * count + len(targets))
        self._adding = engine.rectangular(ones, np.ones((len(targets), 1, 1)))

    def _restrict(self, k: Recorder, out: Vector, fine: Vector) -> None:
        k.exchange(fine, self._fine_halo)
        k.emit(Multiply(out, self._restriction, fine))

    @property
    def _prolongation(self) -> Rectangular:
        return self._local

    def project(self, k: Recorder, coarse: Matrix, fine: Level) -> None:
        k.clear(coarse.values)
        super().project(k, coarse, fine)
        k.exchange(self._terms, self._terms_halo)
        k.emit(Multiply(coarse.values, self._adding, self._terms, adds=True))

    def _target(self, coarse: Matrix, run: range) -> Vector:
        return coarse.values if run.start in self._own else self._terms


def _with_ghosts(halo: Halo, P: Prolongator) -> tuple[Words, Words, Floats]:
    """The offsets, the ascending columns among all ranks, and the values, with the ghosts' rows."""
    numbers = P.halo.numbers(P.rows.columns)
    order, ghosts = np.lexsort((numbers, P.rows.row_of_entries)), GhostRows(halo, P.rows)
    return ghosts.offsets, ghosts.extend(numbers[order]), ghosts.extend(P.values[order])


def _places(keys: Words, places: NDArray[np.integer], wanted: Words, n: int) -> Words:
    """An entry's key is `n row + column`. `keys` are those of the off-diagonals, in order."""
    rows, columns = np.divmod(wanted, n)
    return np.where(rows == columns, rows, np.append(places, 0)[np.searchsorted(keys, wanted)])
