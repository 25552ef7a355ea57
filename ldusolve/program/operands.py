"""What operations work on: vectors and their combinations, matrices, and plans of sums."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..matrix.compressed import Compressed
from .layout import Layout

Precision: TypeAlias = type[np.float32] | type[np.float64]

ZERO, ONE = 0, 1  # registers that never change


def require(holds: object, rule: str) -> None:
    if not holds:
        raise ValueError(f"an engine cannot run this operation: {rule}")


def require_alike(size: int, dtype: Precision, *vectors: Vector | None) -> None:
    for vector in vectors:
        if vector and not (vector.size == size and vector.dtype is dtype):
            require(
                False, f"its operands differ in {'precision' if vector.size == size else 'size'}"
            )


@dataclass(frozen=True, eq=False)
class Vector:
    """Floats on an engine, padded with zeros to whole slices, and by one slice more.

    One rank's part of a vector has room for its ghosts after that.
    """

    size: int
    dtype: Precision
    data: Any  # the engine's own
    is_split: bool = False  # among ranks, so that its sums run over all of them
    n_ghosts: int = 0

    def require_span(self, start: int, count: int) -> None:
        """Nothing may be written to the padding, which sums run over."""
        is_ghosts = self.is_split and start > self.size
        require(start + count <= self.size or is_ghosts, "the values do not fit the vector")

    def __add__(self, other: Vector | Combination) -> Combination:
        return Combination.of(self) + other

    def __sub__(self, other: Vector | Combination) -> Combination:
        return Combination.of(self) - other

    def __rmul__(self, constant: float) -> Combination:
        with np.errstate(over="ignore"):
            require(float(np.float32(constant)) == constant, "a constant must be exact in float32")
        return Combination((Term(self, constant),))


class Term(NamedTuple):
    """`constant * registers[register] * vector`."""

    vector: Vector
    constant: float = 1.0
    register: int = ONE


@dataclass(frozen=True)
class Combination:
    """A sum of scaled vectors."""

    terms: tuple[Term, ...]

    @staticmethod
    def of(value: Vector | Combination) -> Combination:
        return Combination((Term(value),)) if isinstance(value, Vector) else value

    def __add__(self, other: Vector | Combination) -> Combination:
        return Combination(self.terms + Combination.of(other).terms)

    def __sub__(self, other: Vector | Combination) -> Combination:
        negated = (term._replace(constant=-term.constant) for term in Combination.of(other).terms)
        return Combination((*self.terms, *negated))


@dataclass(frozen=True, eq=False)
class Matrix:
    """A sparse matrix on an engine. `values` holds the diagonal's places, then the slices.

    A float32 matrix holds its row sums `s` in place of its diagonal, and computes
    `(Ax)ᵢ = sᵢxᵢ + Σⱼ aᵢⱼ(xⱼ − xᵢ)`. Rounding then changes each face's weight a little,
    where rounding a diagonal would swamp the small row sums of a pressure matrix. With blocks,
    `s` is the sum of a row's blocks.
    """

    layout: Layout
    pattern: Any  # `layout.pattern` on the engine
    values: Vector
    is_plain: bool = False  # it holds its diagonal even in float32, which only a GPU allows

    @property
    def holds_sums(self) -> bool:
        return self.dtype is np.float32 and not self.is_plain

    @property
    def size(self) -> int:
        return self.layout.n_rows * self.block_size

    @property
    def block_size(self) -> int:
        return self.layout.block_size

    @property
    def dtype(self) -> Precision:
        return self.values.dtype


@dataclass(frozen=True, eq=False)
class Rectangular:
    """A matrix in compressed rows on an engine, with blocks of any shape that lie by columns."""

    rows: Compressed
    pattern: Any  # `rows.words` on the engine
    values: Vector
    height: int = 1
    width: int = 1
    first_block: int = 0  # that `values` holds, if they are those of some rows only
    holds_sums: bool = False  # as a `Matrix` may


@dataclass(frozen=True, eq=False)
class Plan:
    """Segments of indices, on an engine. Without offsets, each segment is one index.

    Like a matrix's rows, segments lie in slices: the k-th index of segment i is at
    `offsets[i // height] + k * height + i % height`. Padding points at a zero.
    """

    offsets: Any | None
    indices: Any
