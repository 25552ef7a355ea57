"""Finds the constraints of a saddle point, such as a flow's pressures.

A face between a constraint and another unknown has `aᵢⱼaⱼᵢ / aᵢᵢaⱼⱼ < 0`, however the rows and the
columns are scaled. Such a face is called opposed here. Diffusion has none.
"""

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import NOWHERE, Floats, Indices
from ..runtime.jit import kernel
from .block_survey import BlockSurvey
from .elements import some_faces
from .fields import Fields, given_fields, stacked_fields
from .ldu import on_topology, scalar_form
from .snapshot import RowScanner, Snapshot
from .survey import NOT_DOMINANT, ZERO_DIAGONAL

Mask: TypeAlias = NDArray[np.bool_]

_SOME, _MOST = 0.02, 0.9  # shares of faces
_OVERSIZED = 3  # times the geometric mean of its diagonals
_NOISE = 1e-7  # of its rows' diagonals or of its mirror, below which an entry's sign is rounding


def constraints_of(snapshot: Snapshot) -> Mask | None:
    """Whether each unknown is one, or None if the matrix is no saddle point. It is collective."""
    snapshot = snapshot.system or snapshot
    has_zeros = snapshot.any_flags & ZERO_DIAGONAL
    if not has_zeros and (snapshot.fields or not snapshot.any_flags & NOT_DOMINANT):
        return None
    if has_zeros:  # which may move
        is_zero = np.asarray(snapshot.coefficients.diagonal[:] == 0)
        key = snapshot.halo.ranks.gather(hash(is_zero.tobytes()))
        return snapshot.unknowns.kept(
            ("constraints", snapshot.topology),
            lambda: _around(scalar_snapshot(snapshot), is_zero),
            key,
        )
    return snapshot.unknowns.kept(
        ("constraints", snapshot.topology), lambda: _search(snapshot), snapshot.has_mixed_signs
    )


def saddle_fields(snapshot: Snapshot, constraints: Mask) -> Fields:
    """The constraints are the last."""
    labels, count = given_fields(snapshot) or Fields(np.zeros(len(constraints), np.uint32), 1)
    used = np.any(
        snapshot.halo.ranks.gather(np.bincount(labels[~constraints], minlength=count) > 0), axis=0
    )
    return Fields(
        np.where(constraints, used.sum(), np.cumsum(used)[labels] - 1).astype(np.uint32),
        int(used.sum()) + 1,
    )


def scalar_snapshot(snapshot: Snapshot) -> Snapshot:
    """The same matrix at the same scale, with a cell for each unknown."""
    if not isinstance(snapshot.survey, BlockSurvey):
        return snapshot
    diag, upper, lower = (each.copy() for each in snapshot.coefficients)
    snapshot.topology.unfold(upper, lower)
    A = scalar_form(on_topology(snapshot.topology, diag, upper, lower))
    scalar = RowScanner(A.topology, snapshot.team).scan(A, invertible=False)
    return replace(scalar, magnitude=snapshot.magnitude, unknowns=snapshot.unknowns)


def _around(snapshot: Snapshot, is_zero: Mask) -> Mask | None:
    """Zeros, and the rest of their field where its name or its sign tells it."""
    ranks = snapshot.halo.ranks
    if not 0 < sum(ranks.gather(int(is_zero.sum()))) < 0.6 * snapshot.halo.total:
        return None
    if fields := given_fields(snapshot):
        counts = ranks.total(
            np.array(
                [np.bincount(fields.labels, each, fields.n_fields) for each in (is_zero, None)],
                float,
            )
        )
        is_zero = is_zero | (2 * counts[0] > counts[1])[fields.labels]
    if snapshot.has_mixed_signs and (opposite := _minority(snapshot)) is not None:
        return is_zero | opposite
    return is_zero


def _search(snapshot: Snapshot) -> Mask | None:
    sample = _Sample(snapshot)
    if sample.share(sample.is_opposed) < _SOME:
        return _tiny(snapshot) if sample.share(sample.is_oversized) >= _SOME else None
    for fields in [given] if (given := given_fields(snapshot)) else stacked_fields(snapshot):
        for field in reversed(range(fields.n_fields)):
            if sample.is_parted_by(constraints := fields.labels == field):
                return np.asarray(constraints)
    if snapshot.has_mixed_signs:
        return _minority(snapshot)
    constraints = _two_colours(snapshot)
    # Central convection on a regular mesh has two colours too, but no face within either.
    is_saddle = sample.is_parted_by(constraints) and sample.share(~sample.is_opposed) > 5 * _SOME
    return (
        constraints
        if is_saddle and sample.share(sample.is_opposed & ~sample.crosses(constraints)) < _SOME
        else None
    )


def _tiny(snapshot: Snapshot) -> Mask | None:
    """Diagonals with the wrong sign for a penalty, but so small that only their faces count."""
    topology, (diag, upper, lower) = snapshot.topology, snapshot.coefficients
    sizes, ends = topology.halo.extend(abs(diag)), (topology.owner, topology.neighbour)
    faces = _are_oversized(upper, lower, sizes[ends[0]], sizes[ends[1]])
    ours, theirs = (each[faces] for each in ends)
    is_tiny = np.zeros(len(sizes), np.bool_)
    is_tiny[np.where(sizes[ours] < sizes[theirs], ours, theirs)] = True
    is_few = (
        2 * sum(topology.halo.ranks.gather(int(is_tiny[: len(diag)].sum()))) < topology.halo.total
    )
    return is_tiny[: len(diag)] if is_few else None


def _are_oversized(*entries: Floats) -> Mask:
    """Of faces' two sides and two diagonals: whether no definite matrix could have them."""
    above, below, own, other = (np.sqrt(abs(each)) for each in entries)
    return np.asarray(above * below / _OVERSIZED > own * other)


def _minority(snapshot: Snapshot) -> Mask | None:
    """The diagonals with the rarer sign, if their faces to the others are opposed."""
    diag, ranks = snapshot.coefficients.diag, snapshot.halo.ranks
    is_negative = ranks.total(np.array([np.sign(diag).sum()]))[0] >= 0
    constraints = np.asarray(diag < 0 if is_negative else diag > 0)
    return constraints if _Sample(snapshot).is_parted_by(constraints, or_rare=True) else None


class _Sample:
    """Faces within this rank that have a value on both sides."""

    def __init__(self, snapshot: Snapshot) -> None:
        topology, (diag, upper, lower) = snapshot.topology, snapshot.coefficients
        faces = some_faces(topology)
        ends = topology.owner[faces], topology.neighbour[faces]
        sides = upper[faces], lower[faces]
        signs = np.array(
            [_sign(*each) for each in zip(*sides, diag[ends[0]], diag[ends[1]], strict=True)]
            or np.empty(0)
        )
        self._ends, self.is_opposed = [each[signs != 0] for each in ends], signs[signs != 0] < 0
        self.is_oversized = _are_oversized(*sides, diag[ends[0]], diag[ends[1]])[signs != 0]
        self._ranks = topology.halo.ranks

    def share(self, chosen: Any) -> float:
        count, total = self._ranks.total(np.array([np.sum(chosen), len(self.is_opposed)], float))
        return float(count / max(total, 1))

    def crosses(self, constraints: Mask) -> Mask:
        return np.asarray(constraints[self._ends[0]] != constraints[self._ends[1]])

    def is_parted_by(self, constraints: Mask, *, or_rare: bool = False) -> bool:
        crossing = self.share(crosses := self.crosses(constraints))
        opposed = self.share(crosses & self.is_opposed)
        return (or_rare or crossing >= _SOME) and opposed >= _MOST * crossing


def _two_colours(snapshot: Snapshot) -> Mask:
    """The rarer of two colours that differ across each opposed face, and across no other."""
    (pattern, sides, _, _), halo = snapshot.topology.rows, snapshot.topology.halo
    (diag, upper, lower), n = snapshot.coefficients, pattern.n_rows
    arrays = pattern.offsets, pattern.columns, sides, halo.extend(diag), upper, lower
    colours = np.full(n, NOWHERE, np.uint32)
    # One rank at a time starts afresh, once no other can follow its neighbours.
    while any(left := halo.ranks.gather(bool(np.any(colours == NOWHERE)))):
        starts = halo.ranks.rank == left.index(True)
        while halo.ranks.any(_spread(*arrays, starts, extended := halo.extend(colours), n)):
            colours, starts = extended[:n], False
    ones = sum(halo.ranks.gather(int(np.sum(colours == 1))))
    return np.asarray(colours == (2 * ones <= halo.total))


@kernel
def _sign(above: float, below: float, own: float, other: float) -> int:
    """−1 for an opposed face, 1 for another, and 0 where rounding could have made either."""
    size = np.sqrt(abs(above)) * np.sqrt(abs(below))
    if not size > _NOISE * np.sqrt(abs(own)) * np.sqrt(abs(other)):
        return 0
    return int(np.sign(above) * np.sign(below) * np.sign(own) * np.sign(other))


@kernel
def _spread(
    offsets: Indices, columns: Indices, sides: Indices, diag: Floats, upper: Floats, lower: Floats,
    starts: bool, colours: Indices, n: int,
) -> bool:  # fmt: skip
    """From the ghosts, or if it `starts`, from any unknown. Returns whether it coloured one."""
    queue, length, place = np.empty(n, np.uint32), 0, 0
    for seed in range(n):
        if colours[seed] != NOWHERE:
            continue
        for k in range(offsets[seed], offsets[seed + 1]):
            other, face = columns[k], sides[k] >> 1
            sign = _sign(upper[face], lower[face], diag[seed], diag[other])
            if sign and colours[other] != NOWHERE:
                colours[seed] = colours[other] ^ (sign < 0)
        if starts:
            colours[seed] = 0 if colours[seed] == NOWHERE else colours[seed]
        queue[length], length = seed, length + (colours[seed] != NOWHERE)
        while place < length:
            row, place = queue[place], place + 1
            for k in range(offsets[row], offsets[row + 1]):
                other, face = columns[k], sides[k] >> 1
                if other < n and colours[other] == NOWHERE:
                    sign = _sign(upper[face], lower[face], diag[row], diag[other])
                    if sign:
                        colours[other], queue[length] = colours[row] ^ (sign < 0), other
                        length += 1
    return length > 0
