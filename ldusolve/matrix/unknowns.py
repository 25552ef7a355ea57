"""What is known of a matrix's unknowns: their fields, and vectors that it nearly annihilates."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..runtime import inputs
from ..runtime.inputs import Scalars, Words

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Unknowns:
    """Copies of this rank's part of both hints. `near_null` has a row for each vector."""

    fields: Words | None = None
    near_null: Scalars | None = None
    _found: dict[Hashable, tuple[object, Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, fields: ArrayLike | None, near_null: ArrayLike | None) -> Unknowns:
        return cls(
            None if fields is None else _checked_fields(fields),
            None if near_null is None else _checked_vectors(near_null),
        )

    def __bool__(self) -> bool:
        return self.fields is not None or self.near_null is not None

    @property
    def shapes(self) -> dict[str, object]:
        """What all ranks must agree on."""
        vectors = self.near_null
        kind = None if vectors is None else f"{len(vectors)} vectors of {vectors.dtype}"
        return {"fields": self.fields is not None, "near_null": kind}

    def kept(self, key: Hashable, search: Callable[[], T], evidence: object = None) -> T:
        """What one of a solver's matrices has shown serves the next, while the evidence stays."""
        if key not in self._found or self._found[key][0] != evidence:
            self._found[key] = evidence, search()
        return cast(T, self._found[key][1])

    def among(self, chosen: NDArray[np.integer]) -> Unknowns:
        fields, vectors = self.fields, self.near_null
        return Unknowns(
            None if fields is None else fields[chosen],
            None if vectors is None else vectors[:, chosen],
        )

    def require_count(self, n: int) -> None:
        if self.fields is not None and len(self.fields) != n:
            raise ValueError(f"fields has length {len(self.fields)}, but A has {n} unknowns")
        if self.near_null is not None and (shape := self.near_null.shape[::-1])[0] != n:
            raise ValueError(
                f"near_null has shape {shape}, but must have a row for each of A's {n} unknowns,"
                " and a column for each vector"
            )

    def real_form(self, *, is_complex: bool) -> Unknowns:
        """For a matrix that is real, or else for the real form of a complex one."""
        fields, vectors = self.fields, self.near_null
        if is_complex and fields is not None:
            fields = np.add(2 * fields[:, None], [0, 1]).ravel()
        if is_complex and vectors is not None:
            vectors = np.concatenate([vectors, 1j * vectors]).view(np.float64)
        elif vectors is not None and vectors.dtype.kind == "c":
            vectors = np.concatenate([vectors.real, vectors.imag])
        return Unknowns(fields, vectors)


def _checked_fields(fields: ArrayLike) -> Words:
    labels = inputs.numeric("fields", fields)
    if len(labels) and labels.dtype.kind not in "biu":
        raise ValueError(f"fields must hold integers, not {labels.dtype.name}")
    return labels.astype(np.int64)


def _checked_vectors(near_null: ArrayLike) -> Scalars:
    vectors = inputs.numbers("near_null", near_null)
    if vectors.ndim not in (1, 2):
        raise ValueError(f"near_null has shape {vectors.shape}, but must have shape (unknowns, m)")
    vectors = vectors[:, None] if vectors.ndim == 1 else vectors
    if not (finite := np.isfinite(vectors)).all():
        row, column = np.argwhere(~finite)[0]
        raise ValueError(f"non-finite near_null[{row}, {column}] = {vectors[row, column]}")
    return np.array(vectors.T, complex if vectors.dtype.kind == "c" else float, order="C")


def rigid_body_modes(points: ArrayLike) -> NDArray[np.float64]:
    """The motions that strain a solid nowhere, for `near_null`.

    Args:
        points: The nodes' coordinates, with the shape (nodes, 2) or (nodes, 3).

    Returns:
        A column for each translation, and then for each rotation about the origin. The rows have
        each node's displacements side by side, so drop those of any that were eliminated.

    Raises:
        ValueError: `points` has another shape, or a value that is not finite.

    >>> rigid_body_modes([[0, 0], [2, 1]]).T
    array([[ 1.,  0.,  1.,  0.],
           [ 0.,  1.,  0.,  1.],
           [ 0.,  0., -1.,  2.]])
    """
    given = inputs.numbers("points", points)
    if given.shape[1:] not in ((2,), (3,)) or given.dtype.kind == "c":
        raise ValueError(
            f"points must be real, with the shape (nodes, 2) or (nodes, 3), but has {given.shape}"
        )
    if not (finite := np.isfinite(given).all(axis=1)).all():
        raise ValueError(f"non-finite points[{np.argmin(finite)}] = {given[np.argmin(finite)]}")
    n, d = given.shape
    planes = list(combinations(range(d), 2))
    modes = np.zeros((n, d, d + len(planes)))
    modes[:, range(d), range(d)] = 1
    for mode, (i, j) in enumerate(planes, d):
        modes[:, i, mode] -= given[:, j]
        modes[:, j, mode] = given[:, i]
    return modes.reshape(n * d, d + len(planes))
