"""Which field each unknown belongs to: as the caller says, or as the pattern and the signs show."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import Floats, Indices, Words
from ..runtime.jit import kernel
from .pattern import sample_of
from .snapshot import Snapshot

MOST_FIELDS = 12

_SAMPLES = 101  # rows
_FEWEST, _LONG = 16, 200  # cells that show a pattern, and entries of a row that do
_CROSSING, _ALIKE = 0.05, 0.9  # of the entries: those between fields, and of those, the neighbours'
_SAME_NODE = 0.8  # of a row's columns. Neighbouring nodes of bricks share two thirds
_SWEEPS = 3
_CANCELLED = 1e-3  # of a row's pull from its own field: away from walls, the others' is zero


class Fields(NamedTuple):
    labels: Indices  # for each unknown, counted from 0 on all ranks
    n_fields: int


def fields_of(snapshot: Snapshot) -> Fields:
    """For a definite matrix. It is collective."""
    n, size = snapshot.halo.n_cells, snapshot.coefficients.block_size
    if size > 1:
        return Fields(np.tile(np.arange(size, dtype=np.uint32), n // size), size)

    def search() -> Fields:
        if given := given_fields(snapshot):
            return given
        for found in (
            chain(_components(snapshot), stacked_fields(snapshot))
            if snapshot.elements.positive
            else ()
        ):
            if _cancel(snapshot, found):
                return found
        return Fields(np.zeros(n, np.uint32), 1)

    return snapshot.unknowns.kept(("fields", snapshot.topology), search)


def given_fields(snapshot: Snapshot) -> Fields | None:
    """The caller's, unless they are too many to be of use. It is collective, like the next."""
    if (given := snapshot.unknowns.fields) is None:
        return None
    names = np.unique(np.concatenate(snapshot.halo.ranks.gather(_names(given))))
    if not 1 < len(names) <= MOST_FIELDS:
        return None
    return Fields(np.searchsorted(names, given).astype(np.uint32), len(names))


def stacked_fields(snapshot: Snapshot) -> Iterator[Fields]:
    """Whole fields on one mesh, one after another. A few layers of cells look the same."""
    pattern, halo = snapshot.topology.rows.pattern, snapshot.halo
    n, rows = halo.n_cells, (pattern.offsets, pattern.columns, sample_of(halo.n_cells, _SAMPLES))
    for count in range(MOST_FIELDS, 1, -1):
        fits = n % count == 0 and n >= _FEWEST * count
        if halo.ranks.all(fits and _is_stacked(*rows, n // count)):
            yield Fields(np.repeat(np.arange(count, dtype=np.uint32), n // count), count)


def _names(labels: Words) -> Words:
    """The distinct ones, or too many of them."""
    names: list[int] = []
    while len(labels) and len(names) <= MOST_FIELDS:
        names.append(labels[0])
        labels = labels[labels != labels[0]]
    return np.array(names, np.int64)


@kernel
def _is_stacked(offsets: Indices, columns: Indices, rows: Indices, n_cells: int) -> bool:
    """Whether each cell's unknowns are coupled, and all fields meet the same neighbouring cells."""
    n, entries, crossing, alike = len(offsets) - 1, 0, 0, 0
    groups = np.arange(n // n_cells)  # of the fields that are coupled so far
    for each in rows:
        row = np.int64(each)
        cell = row % n_cells
        if crossing > 10 * _LONG and alike < _ALIKE * crossing:
            return False
        for k in range(offsets[row], min(offsets[row + 1], offsets[row] + _LONG)):
            entries += 1
            if columns[k] >= n or columns[k] // n_cells == row // n_cells:
                continue
            other, echoes = columns[k] % n_cells, 0
            for twin in range(cell, n, n_cells):
                for j in range(offsets[twin], min(offsets[twin + 1], offsets[twin] + _LONG)):
                    echoes += columns[j] % n_cells == other
            crossing, alike = crossing + 1, alike + (echoes > 1 or other == cell)
            ours, theirs = groups[row // n_cells], groups[columns[k] // n_cells]
            for field in range(len(groups) * (other == cell)):
                groups[field] = ours if groups[field] == theirs else groups[field]
    is_one = groups.min() == groups.max()
    return is_one and crossing > _CROSSING * entries and alike >= _ALIKE * crossing


def _components(snapshot: Snapshot) -> Iterator[Fields]:
    """Those of a vector whose nodes' unknowns lie together, though some have been eliminated.

    A node's rows have one pattern. A short node's unknowns join the fields that they meet most.
    """
    pattern, halo = snapshot.topology.rows.pattern, snapshot.topology.halo
    n, rows = pattern.n_rows, (pattern.offsets, pattern.columns)
    sample = sample_of(n, _SAMPLES)
    _follow(*rows, sample, follows := np.empty(len(sample), np.bool_))
    if sum(halo.ranks.gather(3 * int(follows.sum()) - len(sample))) <= 0:
        return
    _follow(*rows, np.arange(n, dtype=np.uint32), follows := np.empty(n, np.bool_))
    lengths = np.diff(starts := np.flatnonzero(~follows), append=n)
    wholes = halo.ranks.total(
        np.array([lengths[lengths % each == 0].sum() for each in (3, 2)], float)
    )
    count = 3 - int(np.argmax(wholes))
    labels = ((np.arange(n) - np.repeat(starts, lengths)) % count).astype(np.uint32)
    labels[short := np.flatnonzero(np.repeat(lengths % count, lengths))] = count

    for _ in range(_SWEEPS):
        labels[short] = _pulls(snapshot, Fields(labels, count), short.astype(np.uint32))[1].argmax(
            axis=1
        )
    yield Fields(labels, count)


def _cancel(snapshot: Snapshot, fields: Fields) -> bool:
    """Whether many rows' entries cancel in each field but one, as those of a solid do."""
    sample = sample_of(len(fields.labels), _SAMPLES)
    sums = np.sort(abs(_pulls(snapshot, fields, sample)[0]), axis=1)
    count = int(np.sum(sums[:, -2] <= _CANCELLED * sums[:, -1]))
    return sum(snapshot.halo.ranks.gather(3 * count - len(sample))) > 0


def _pulls(snapshot: Snapshot, fields: Fields, rows: Indices) -> Floats:
    (pattern, sides, _, _), labels = snapshot.topology.rows, snapshot.halo.extend(fields.labels)
    sums = np.zeros((2, len(rows), fields.n_fields + 1))
    _pull(pattern.offsets, pattern.columns, sides, *snapshot.coefficients, labels, rows, *sums)
    return sums[..., :-1]


@kernel
def _follow(offsets: Indices, columns: Indices, rows: Indices, follows: NDArray[np.bool_]) -> None:
    """Whether each row has nearly the pattern of the one before. Assembly may drop a few zeros."""
    for place, row in enumerate(rows):
        i, start, end = (
            np.int64(offsets[max(row, 1) - 1]),
            np.int64(offsets[row]),
            np.int64(offsets[row + 1]),
        )
        j, common, longer = start, 1, max(start - i, end - start)
        while i < start and j < end:
            lead = np.int64(columns[j]) - np.int64(columns[i])
            i, j, common = i + (lead >= 0), j + (lead <= 0), common + (lead == 0)
        follows[place] = common > 1 and common >= _SAME_NODE * longer


@kernel
def _pull(
    offsets: Indices, columns: Indices, sides: Indices, diag: Floats, upper: Floats, lower: Floats,
    labels: Indices, rows: Indices, sums: Floats, squares: Floats,
) -> None:  # fmt: skip
    """Each field's entries in those rows over the diagonal, summed as they are and squared."""
    for place, row in enumerate(rows):
        for k in range(offsets[row], offsets[row + 1]):
            value = lower[sides[k] >> 1] if sides[k] & 1 else upper[sides[k] >> 1]
            sums[place, labels[columns[k]]] += value / diag[row]
            squares[place, labels[columns[k]]] += (value / diag[row]) ** 2
