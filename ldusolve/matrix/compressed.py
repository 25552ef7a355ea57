"""Compressed rows of any shape: their transpose, and the pattern of a product."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..runtime.arrays import running_totals
from ..runtime.inputs import NOWHERE, Floats, Indices, require_size
from ..runtime.jit import Ranged, kernel
from ..runtime.lanes import Size, count_of, size_of
from ..runtime.team import Team
from .pattern import Pattern

_SHORT = 2048  # entries in a row, up to which counting sorts them sooner than a pass over all


@dataclass(frozen=True, eq=False)
class Compressed:
    """One array holds the offsets, the columns, and where each entry lies if they are not in order.

    Values are kept apart, as blocks that lie by columns, with the shape (entries, width, height).
    """

    words: Indices
    n_rows: int
    n_columns: int

    @classmethod
    def with_lengths(cls, lengths: Indices, n_columns: int, *, placed: bool = False) -> Compressed:
        """Its columns and places are yet to be written."""
        offsets, total, _ = running_totals(Team(), lengths)
        require_size(size := len(offsets) + total * (1 + placed))
        words = np.empty(size, np.uint32)
        words[: len(offsets)] = offsets
        return cls(words, len(lengths), n_columns)

    @classmethod
    def of(
        cls, offsets: NDArray[np.integer], columns: NDArray[np.integer], n_columns: int,
        *places: NDArray[np.integer],
    ) -> Compressed:  # fmt: skip
        words = np.concatenate([offsets, columns, *places], dtype=np.uint32, casting="unsafe")
        return cls(words, len(offsets) - 1, n_columns)

    @classmethod
    def of_square(cls, pattern: Pattern, places: Indices, n_columns: int, team: Team) -> Compressed:
        """Each row begins with its diagonal, whose place is the row's number."""
        offsets, columns = np.asarray(pattern.offsets), np.asarray(pattern.columns)
        rows = cls.with_lengths(np.diff(offsets) + np.uint32(1), n_columns, placed=True)
        arrays = offsets, columns, np.asarray(places), rows.columns, rows.places
        team.run(_add_diagonal, rows.n_rows, *arrays)
        return rows

    @property
    def offsets(self) -> Indices:
        return self.words[: self.n_rows + 1]

    @property
    def n_entries(self) -> int:
        return int(self.words[self.n_rows])

    @property
    def columns(self) -> Indices:
        return self.words[self.n_rows + 1 :][: self.n_entries]

    @property
    def places(self) -> Indices:
        return self.words[self.n_rows + 1 + self.n_entries :]

    @cached_property
    def longest(self) -> int:
        return int(np.diff(self.offsets).max(initial=0))

    @property
    def row_of_entries(self) -> Indices:
        return np.repeat(np.arange(self.n_rows, dtype=np.uint32), np.diff(self.offsets))

    def part(self, start: int, stop: int) -> tuple[Compressed, slice]:
        """Those rows, and the span of their entries."""
        offsets = self.offsets[start : stop + 1]
        span = slice(int(offsets[0]), int(offsets[-1]))
        return Compressed.of(offsets - offsets[0], self.columns[span], self.n_columns), span

    def transposed(self, values: Floats) -> tuple[Compressed, Floats]:
        lengths = np.bincount(self.columns, minlength=self.n_columns).astype(np.uint32)
        rows, (count, width, height) = Compressed.with_lengths(lengths, self.n_rows), values.shape
        flipped = np.empty((count, height, width), values.dtype)
        _transpose(
            size_of(height), size_of(width), self.offsets, self.columns, values.ravel(),
            rows.offsets.copy(), rows.columns, flipped.ravel(),
        )  # fmt: skip
        return rows, flipped

    def times(self, right: Compressed, team: Team, *, placed: bool = False) -> Compressed:
        """The pattern of the product. If it is to be `placed`, its columns ascend."""
        n, work = self.n_rows, self.n_entries + 1
        arrays = right.n_columns, self.offsets, self.columns, right.offsets, right.columns
        lengths = np.empty(n, np.uint32)
        team.run(_multiply_patterns, n, *arrays, False, lengths, lengths[:0], rows=work)
        rows = Compressed.with_lengths(lengths, right.n_columns, placed=placed)
        team.run(_multiply_patterns, n, *arrays, placed, rows.offsets, rows.columns, rows=work)
        return rows

    def fill_product(
        self, left: Compressed, a: Floats, right: Compressed, b: Floats, team: Team
    ) -> Floats:
        """The scalar entries of the product that has this pattern."""
        values = np.zeros(self.n_entries)
        team.run(
            _multiply_entries, self.n_rows, self.n_columns, left.offsets, left.columns, a,
            right.offsets, right.columns, b, self.offsets, self.columns, values, rows=len(a) + 1,
        )  # fmt: skip
        return values


@Ranged
def _add_diagonal(
    first: int, last: int, offsets: Indices, columns: Indices, places: Indices,
    new_columns: Indices, new_places: Indices,
) -> None:  # fmt: skip
    for row in range(np.uint32(first), np.uint32(last)):
        new_columns[offsets[row] + row] = new_places[offsets[row] + row] = row
        for k in range(offsets[row], offsets[row + 1]):
            at = np.uint32(k + row + 1)
            new_columns[at], new_places[at] = columns[k], places[k]


@kernel
def _transpose(
    height: Size, width: Size, offsets: Indices, columns: Indices, values: Floats,
    cursors: Indices, new_columns: Indices, new_values: Floats,
) -> None:  # fmt: skip
    h, w = count_of(height), count_of(width)
    for row in range(len(offsets) - 1):
        for k in range(offsets[row], offsets[row + 1]):
            at = cursors[columns[k]]
            new_columns[at], cursors[columns[k]] = row, at + 1
            for i in range(h):
                for j in range(w):
                    new_values[np.uint64((at * h + i) * w + j)] = values[
                        np.uint64((k * w + j) * h + i)
                    ]


@Ranged
def _multiply_entries(
    first: int, last: int, n_columns: int, offsets: Indices, columns: Indices, a: Floats,
    right_offsets: Indices, right_columns: Indices, b: Floats, new_offsets: Indices,
    new_columns: Indices, values: Floats,
) -> None:  # fmt: skip
    places = np.empty(n_columns, np.uint32)
    for row in range(np.uint32(first), np.uint32(last)):
        for k in range(new_offsets[row], new_offsets[row + 1]):
            places[new_columns[k]] = k
        for k in range(offsets[row], offsets[row + 1]):
            for entry in range(right_offsets[columns[k]], right_offsets[columns[k] + 1]):
                values[places[right_columns[entry]]] += a[k] * b[entry]


@Ranged
def _multiply_patterns(
    first: int, last: int, n_columns: int, offsets: Indices, columns: Indices,
    right_offsets: Indices, right_columns: Indices, sorts: bool, new_offsets: Indices,
    new_columns: Indices,
) -> None:  # fmt: skip
    """Without `new_columns`, it counts each row's into `new_offsets`."""
    last_rows, found = np.full(n_columns, NOWHERE, np.uint32), np.empty(n_columns + 1, np.uint32)
    for row in range(np.uint32(first), np.uint32(last)):
        count = np.uint32(0)
        for k in range(offsets[row], offsets[row + 1]):
            for entry in range(right_offsets[columns[k]], right_offsets[columns[k] + 1]):
                column = found[count] = right_columns[entry]
                count, last_rows[column] = np.uint32(count + (last_rows[column] != row)), row
        if not len(new_columns):
            new_offsets[row] = count
            continue
        if sorts and count > _SHORT:
            count = np.uint32(0)
            for other in range(n_columns):
                found[count], count = other, np.uint32(count + (last_rows[other] == row))
        for i in range(count):
            rank = np.uint32(0 if sorts and count <= _SHORT else i)
            for j in range(count if sorts and count <= _SHORT else np.uint32(0)):
                rank += np.uint32(found[j] < found[i])
            new_columns[new_offsets[row] + rank] = found[i]
