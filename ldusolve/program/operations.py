"""The closed set of operations that every engine runs.

Algorithms do not build these by hand: `Recorder` does, and fuses sums into them. Kernels check
nothing, so an operation refuses, when it is made, any operand that one would misread.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np

from ..matrix.halo import Halo
from ..runtime.inputs import Floats, Indices
from .operands import Matrix, Plan, Rectangular, Term, Vector, require, require_alike

REGISTERS = 8192  # scalars that an engine holds
FIRST_TEMPORARY = 4096  # variables lie below it, and a program's own scalars from it on
WAITING = 8  # operations whose partial sums can wait to be added up
SLOTS = 2 * WAITING  # for those sums: an operation that runs in two parts takes two
MAX_PARTIALS = 4096  # for each slot; a partial is four sums
MAX_TERMS = 2  # other vectors that one kernel adds to its result
ROUNDOFF = 2.0**-50  # 4ε: the share of its terms within which a residual is only rounding
CANCELLED = 1e-6  # of its terms: a pivot below this is float32's rounding
MAX_GROWTH = 1e5  # of a pivot's inverse, beyond which float32 keeps little of it
NEGATED = 1 << 31  # marks an index of a `Plan` whose value is subtracted


def _require_terms(vectors: Sequence[Vector]) -> None:
    require(len(vectors) <= MAX_TERMS, f"a kernel adds at most {MAX_TERMS} vectors")


@dataclass(eq=False)
class Sums:
    """Partial sums of a result `y`: `y·partners[0]`, `y·partners[1]`, `y·y` and `Σ|y|`."""

    slot: int
    register: int  # the first of the four that receive the totals
    partners: list[Vector | None] = field(default_factory=lambda: [None, None])


def _require_product(out: Vector, matrix: Matrix, x: Vector) -> None:
    require_alike(matrix.size, matrix.dtype, x)
    require_alike(matrix.size, out.dtype, out)
    require(out is not x, "a product cannot be made in place")
    require(x.is_split == matrix.layout.halo.is_split, "x has no room for the matrix's ghosts")


@dataclass(eq=False)
class Apply:
    """`out = Ax`; with `b`, `b − Ax`; with `weight` too, `x + weight (b − Ax)`.

    `b`, its partners and `out` may be wider than the matrix. `b` is the first partner. With
    blocks, it leaves no sums.
    """

    out: Vector
    matrix: Matrix
    x: Vector
    b: Vector | None = None
    weight: Vector | None = None
    sums: Sums | None = None
    part: range | None = None  # only these slices
    passes_on: bool = False  # only the next operation reads `out`, so an engine need not store it

    def __post_init__(self) -> None:
        _require_product(self.out, self.matrix, self.x)
        require_alike(self.x.size, self.x.dtype, self.weight)
        require_alike(self.x.size, (self.b or self.x).dtype, self.b)
        require(self.out is not self.b and self.out is not self.weight, "out is also an operand")

    @property
    def slices(self) -> range:
        return range(self.matrix.layout.n_slices) if self.part is None else self.part


@dataclass(eq=False)
class Combine:
    """`out = weight Σ terms`: `out` itself, and two others or one that is wider.

    Without `out`, only the sums are kept.
    """

    out: Vector | None
    terms: tuple[Term, ...]
    weight: Vector | None = None
    sums: Sums | None = None

    def __post_init__(self) -> None:
        result, out = self.result, self.out
        _require_terms(others := [term.vector for term in self.terms if term.vector is not out])
        require_alike(result.size, result.dtype, self.weight)
        require_alike(result.size, (others or [result])[0].dtype, *others)
        is_narrower = len(others) > 1 and others[0].dtype is not result.dtype
        require(not is_narrower, "terms of another precision would be rounded before they add")
        is_weight = out is not None and out is self.weight
        require(len(self.terms) <= len(others) + 1 and not is_weight, "out is read twice")

    @property
    def result(self) -> Vector:
        return self.out or self.terms[0].vector

    def split(self) -> tuple[Term | None, list[Term]]:
        """The term of `out` itself, and the others."""
        own = next((term for term in self.terms if term.vector is self.out), None)
        return own, [term for term in self.terms if term is not own]


@dataclass(eq=False)
class Gather:
    """`out[i] = Σ ±source[segment i]`, and `weighted = weight * out` if asked for.

    Each index stands for `width` values.
    """

    out: Vector
    plan: Plan
    source: Vector
    weight: Vector | None = None
    weighted: Vector | None = None
    width: int = 1

    def __post_init__(self) -> None:
        require_alike(self.source.size, self.out.dtype, self.source)
        require_alike(self.out.size, self.out.dtype, self.weight, self.weighted)
        require(self.source not in (self.out, self.weighted), "out is also an operand")
        is_weighted = self.weight and self.plan.offsets is not None
        require(is_weighted or not self.weighted, "weighted sums need segments and a weight")
        is_plain = self.plan.offsets is not None and not self.weighted
        require(self.width == 1 or is_plain, "wide sums need segments, and have no weight")


@dataclass(eq=False)
class Prolong:
    """`out[i] += (Σ terms)[parents[i]]`, for one or two terms. `parents` is padded like `out`."""

    out: Vector
    parents: Any
    terms: tuple[Term, ...]
    passes_on: bool = False  # as in `Apply`
    width: int = 1  # as in `Gather`

    def __post_init__(self) -> None:
        _require_terms(sources := [term.vector for term in self.terms])
        require_alike(sources[0].size, self.out.dtype, *sources)
        require(self.out not in sources, "out is also an operand")


@dataclass(eq=False)
class Multiply:
    """`out = matrix x`, added to `out` if it `adds`. All three may differ in their precision.

    Columns past the end of `x` are its ghosts, and rows past that of `out` are left out.
    """

    out: Vector
    matrix: Rectangular
    x: Vector
    adds: bool = False

    def __post_init__(self) -> None:
        matrix, rows, x = self.matrix, self.matrix.rows, self.x
        fits = matrix.width * rows.n_columns <= x.size + x.n_ghosts
        require(
            fits and self.out.size <= matrix.height * rows.n_rows, "its operands differ in size"
        )
        require(self.out is not x, "a product cannot be made in place")
        require(not len(rows.places), "its blocks must lie in order")


@dataclass(eq=False)
class Compose:
    """These `rows` of `out = left right`, whose pattern holds all of that product.

    The columns of `right` ascend, after its diagonal if it has places. `left` has none.
    """

    out: Rectangular
    left: Rectangular
    right: Rectangular
    rows: range

    def __post_init__(self) -> None:
        out, left, right = self.out, self.left, self.right
        shapes = (out.height, left.width, out.width), (left.height, right.height, right.width)
        fits = left.rows.n_columns <= right.rows.n_rows and self.rows.stop <= out.rows.n_rows
        require(fits and shapes[0] == shapes[1], "its operands differ in size")
        require(out.values not in (left.values, right.values), "out is also an operand")
        require(not len(left.rows.places), "its blocks must lie in order")


@dataclass(eq=False)
class Dense:
    """`out = matrix b`, for a small matrix in the engine's widest type, stored by columns."""

    out: Vector
    matrix: Vector
    b: Vector

    def __post_init__(self) -> None:
        require_alike(self.b.size, self.b.dtype, self.out)
        require(self.out is not self.b, "out is also an operand")
        require(self.matrix.size == self.b.size**2, "its operands differ in size")


@dataclass(eq=False)
class Invert:
    """`out = matrix⁻¹`, for `Dense`, by Gauss-Jordan elimination of a small float32 matrix.

    Each pivot comes from its row's sum (Grassmann, Taksar and Heyman, 1985). That is exactly 0
    for the last cell of a floating region, which is then held at zero. So is one whose pivot is
    below `CANCELLED` times its terms.
    """

    out: Vector
    matrix: Matrix

    def __post_init__(self) -> None:
        require(self.out.size == self.matrix.size**2, "its operands differ in size")
        require(self.matrix.holds_sums, "only a float32 matrix holds its row sums")
        require(not self.matrix.layout.halo.is_split, "the matrix lies on several ranks")


@dataclass(eq=False)
class Weigh:
    """`out = sign(d) / max(|d|, damping (|d| + Σ|off-diagonals|))`: Jacobi's weights."""

    out: Vector
    matrix: Matrix
    damping: float = 0.0

    def __post_init__(self) -> None:
        require_alike(self.matrix.size, self.matrix.dtype, self.out)


@dataclass(eq=False)
class TrueResidual:
    """`out = keep (b − Ax)` in float64, with all that the stopping rule needs.

    Let `m = mean A1` and `t = |A||x| + |b|`. A row's scale is `s = d + weight t`, where `d` is the
    larger of its diagonal and the sum of its other magnitudes. `norms` gets
    `Σ keep (|Ax − m| + |b − m|)`, `Σ keep t²`, `out·out` and `Σ|out|`. `scaled` gets the squared
    norms of `out/s`, `t/s`, `b/s`, and of what `|out|` has beyond `ROUNDOFF t`. Each row's sum is
    compensated (Kahan, 1965), so its rounding does not grow with its length.
    """

    out: Vector
    matrix: Matrix
    x: Vector
    b: Vector
    keep: Vector | None
    mean: int  # a register, like the next
    weight: int
    norms: Sums
    scaled: Sums

    def __post_init__(self) -> None:
        _require_product(self.out, self.matrix, self.x)
        require_alike(self.x.size, np.float64, self.out, self.x, self.b, self.keep)


@dataclass(eq=False)
class Substitute:
    """`out = (I + U)⁻¹ (pivots * (I + L)⁻¹ b)`, face after face. Only CPU engines run it."""

    out: Vector
    b: Vector
    pivots: Floats
    rows: Indices  # of U's entries, ascending; they are the columns of L's
    columns: Indices
    lower: Floats
    upper: Floats


@dataclass(eq=False)
class Pivot:
    """`out` gets the inverses of block DILU's pivots `Pᵢ = Dᵢ − Σⱼ AᵢⱼPⱼ⁻¹Aⱼᵢ`, over earlier cells.

    `Dᵢ` replaces a pivot unless `tr(Pᵢ⁻¹Dᵢ) / k` lies between 0 and `MAX_GROWTH`. Unless it
    `eliminates`, it replaces all.

    A sweep overshoots where it leaves the mesh's order. So if it `damps`, half of each block that
    leads to a ghost is taken from `Dᵢ`. If it eliminates too, so is half of each that leads to an
    earlier cell with a higher number. Before that, `Dᵢ` is multiplied by `inflation`.
    """

    out: Vector
    matrix: Matrix
    eliminates: bool = True
    damps: bool = True
    inflation: float = 1.0

    def __post_init__(self) -> None:
        require_alike(self.matrix.size * self.matrix.block_size, self.matrix.dtype, self.out)


@dataclass(eq=False)
class Sweep:
    """`out = base + (P + U)⁻¹ P (P + L)⁻¹ b`, or with `P⁻¹b` unless it `eliminates`.

    `b` and `out` may be wider than the matrix. `b` may be `work`, and `base` may be `out`.
    """

    out: Vector
    matrix: Matrix
    inverses: Vector  # from `Pivot`
    b: Vector
    work: Vector
    base: Vector | None = None
    eliminates: bool = True

    def __post_init__(self) -> None:
        size, dtype = self.matrix.size, self.matrix.dtype
        require_alike(size * self.matrix.block_size, dtype, self.inverses)
        require_alike(size, dtype, self.work, self.base)
        require(self.b.size == self.out.size == size, "its operands differ in size")
        require(self.work not in (self.out, self.base), "its work vector is also an operand")
        require(self.b is not self.out, "out is also an operand")


@dataclass(eq=False)
class Call:
    """`out = function(b)`, in Python and on the host."""

    out: Vector
    b: Vector
    function: Callable[[Floats], Floats]


@dataclass(eq=False)
class Share:
    """Sums a vector over the ranks, each of which holds all of it. Only their engine runs it."""

    vector: Vector


@dataclass(eq=False)
class Exchange:
    """Fills a vector's ghosts, as `Apply` does by itself. Only the ranks' engine runs it."""

    vector: Vector
    halo: Halo


class Code(IntEnum):
    """Scalar instructions `(code, target, a, b)`, on registers. calculate.wgsl repeats these."""

    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    DIVIDE = 3  # gives 0 where b is 0, so that an exact answer ends an iteration quietly
    ROOT = 4
    PUT = 5  # registers[target + a] = b, which the same `Calculate` must not read
    HALT = 6  # if a <= b: target = 1, and nothing more of this run happens


@dataclass(eq=False)
class Calculate:
    """Adds up waiting partial sums in a fixed order, then runs scalar instructions."""

    totals: list[Sums]
    instructions: list[tuple[Code, int, int, int]]


Operation: TypeAlias = (
    Apply | Combine | Gather | Prolong | Dense | Invert | Weigh | TrueResidual | Substitute
) | (Pivot | Sweep | Multiply | Compose | Call | Share | Exchange | Calculate)
