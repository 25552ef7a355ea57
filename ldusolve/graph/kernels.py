"""What the CPU and the GPU each implement. Arguments arrive checked, contiguous and read-only."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import Floats, Indices

T = TypeVar("T")
Values: TypeAlias = NDArray[Any]  # float64, float32 or uint32

INFINITY = 2**32 - 1  # in uint32


class Fold(IntEnum):
    """fold.wgsl repeats these."""

    SUM = 0
    MIN = 1
    MAX = 2

    @property
    def ufunc(self) -> np.ufunc:
        return (np.add, np.minimum, np.maximum)[self]

    def identity(self, dtype: np.dtype[Any]) -> Any:
        return dtype.type(((0, INFINITY, 0) if dtype.kind == "u" else (0, np.inf, -np.inf))[self])


class Combine(IntEnum):
    """How a value meets `x` at its column. segmented_reduce.wgsl repeats these."""

    ALONE = 0
    MULTIPLY = 1
    ADD = 2
    ADD_SATURATING = 3
    ONLY_X = 4


class Routes(NamedTuple):
    """What `route` finds.

    Attributes:
        lane: For each item, how many thresholds its node's energy reaches.
        confidence: For each item, ten times its distance to the nearest threshold, at most 1.
        high_edges: For each item, how many of its node's edges are high.
        largest_energy: For each item, that of its node's edges, or 0.
        reason: For each item, 1 if more than two edges are high, else 2 if `largest_energy`
            exceeds the top threshold, else 0.
        lane_counts: For each of the four lanes, its items.
        lane_energy: For each lane, the sum of its items' energies.

    >>> import ldusolve as ldu
    >>> ldu.graph.route([0, 0], [2.5], [0, 0], [], [1, 2, 3], high=5).lane_counts.tolist()
    [0, 0, 2, 0]
    """

    lane: NDArray[np.uint32]
    confidence: NDArray[np.float64]
    high_edges: NDArray[np.uint32]
    largest_energy: NDArray[np.float64]
    reason: NDArray[np.uint32]
    lane_counts: NDArray[np.int64]
    lane_energy: NDArray[np.float64]


@dataclass(frozen=True)
class Job(Generic[T]):
    """A kernel with its data in place, so that a benchmark can time `run` alone."""

    run: Callable[[], object]
    result: Callable[[], T]

    def __call__(self) -> T:
        self.run()
        return self.result()


class Kernels(ABC):
    @abstractmethod
    def reduce(self, values: Values, fold: Fold) -> Job[Values]:
        """Four results: the k-th folds every fourth value from the k-th on."""

    @abstractmethod
    def segmented_reduce(
        self, offsets: Indices, values: Values, fold: Fold, combine: Combine, columns: Indices,
        x: Values,
    ) -> Job[Values]: ...  # fmt: skip

    @abstractmethod
    def edge_softmax(
        self, source: Indices, offsets: Indices, edges: Indices, energy: Floats, beta: float,
        threshold: float,
    ) -> Job[Floats]:  # fmt: skip
        """`offsets` and `edges` list each node's edges."""

    @abstractmethod
    def route(
        self, nodes: Indices, node_energy: Floats, offsets: Indices, edge_energy: Floats,
        thresholds: Floats, high: float,
    ) -> Job[Routes]: ...  # fmt: skip

    @abstractmethod
    def minplus(self, a: Indices, b: Indices) -> Job[Indices]:
        """No dimension is 0."""

    @abstractmethod
    def distance(
        self, offsets: Indices, columns: Indices, lengths: Values, start: Values
    ) -> Job[Values]:
        """The fixed point of `d[i] = min(lengths + d[columns])`. Each row lists itself too."""
