"""Passes over callers' arrays, which every engine makes on the host's threads."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .inputs import Floats, Indices, Words, frozen, numbers
from .jit import Ranged
from .team import Team

_BLOCK = 16384
_CACHE_LINE = 64
_MAGNITUDE = 2**63 - 1  # without their sign bits, floats order as integers do, with NaN on top


def aligned_zeros(size: int, dtype: type[np.floating]) -> Floats:
    memory = np.zeros(size + _CACHE_LINE, dtype)
    start = -memory.ctypes.data % _CACHE_LINE // memory.itemsize
    return memory[start : start + size]


def copy_scaled(team: Team, target: Floats, source: Floats, scale: float) -> None:
    """`target[:] = scale * source`, converting between precisions."""
    if team.threads > 1 and len(source) >= 2 * _BLOCK:
        team.run(_copy_scaled, len(source), target, frozen(source), scale)
    elif scale == 1 and target.itemsize >= source.itemsize:
        target[:] = source
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            np.multiply(source, np.float64(scale), out=target, casting="unsafe")


def copy_measured(team: Team, target: Floats, source: Floats, scale: float) -> float:
    """`target[:] = scale * source` in float64. Returns `largest_magnitude(source)`."""
    blocks = np.empty(-(-len(source) // _BLOCK), np.int64)
    arrays = target, frozen(source), frozen(source.view(np.int64))
    team.run(_copy_measured, len(blocks), *arrays, scale, blocks, rows=len(source))
    return float(blocks.max(keepdims=True).view(np.float64)[0])


def copy_words(team: Team, target: Indices, source: Indices) -> None:
    if len(source) < 4 * _BLOCK:
        target[:] = source
    else:
        team.run(_copy_words, len(source), target, frozen(source))


def largest_magnitude(team: Team, array: Floats) -> float:
    """`max |array|`, which is not finite if any element is not."""
    if team.threads == 1 or len(array) < 16 * _BLOCK:
        return float(np.maximum(array.max(initial=0), -array.min(initial=0)))
    blocks = np.empty(-(-len(array) // _BLOCK), np.int64)
    team.run(_largest_bits, len(blocks), frozen(array.view(np.int64)), blocks, rows=len(array))
    return float(blocks.max(keepdims=True).view(np.float64)[0])


def total(team: Team, array: Floats) -> float:
    """The sum, in an order that depends on the length alone."""
    blocks = np.empty(-(-len(array) // _BLOCK))
    team.run(_add_up, len(blocks), frozen(array), blocks, rows=len(array) // 8 + 1)
    return sum(blocks.tolist(), 0.0)


@Ranged
def _add_up(first: int, last: int, array: Floats, blocks: Floats) -> None:
    for block in range(first, last):
        part = array[block * _BLOCK : (block + 1) * _BLOCK]
        a = b = c = d = 0.0
        for i in range(len(part) // 4):
            a, b = a + part[4 * i], b + part[4 * i + 1]
            c, d = c + part[4 * i + 2], d + part[4 * i + 3]
        for i in range(len(part) // 4 * 4, len(part)):
            a += part[i]
        blocks[block] = a + b + c + d


def running_totals(team: Team, lengths: Indices) -> tuple[Indices, int, int]:
    """The sum before each length and after the last, the total, and the largest length."""
    count, rows = -(-len(lengths) // _BLOCK), len(lengths) // 4 + 1
    sums, largest = np.zeros((2, count + 1), np.int64)
    team.run(_measure_blocks, count, lengths, sums[1:], largest, rows=rows)
    offsets = np.empty(len(lengths) + 1, np.uint32)
    team.run(_accumulate, count, lengths, sums.cumsum(out=sums), offsets, rows=rows)
    offsets[-1:] = sums[-1:]
    return offsets, int(sums[-1]), int(largest.max())


@Ranged
def _measure_blocks(first: int, last: int, lengths: Indices, sums: Words, largest: Words) -> None:
    for block in range(first, last):
        part, total, most = lengths[block * _BLOCK : (block + 1) * _BLOCK], 0, np.uint32(0)
        for i in range(len(part)):
            total, most = total + part[i], max(most, part[i])
        sums[block], largest[block] = total, most


@Ranged
def _accumulate(first: int, last: int, lengths: Indices, sums: Words, offsets: Indices) -> None:
    part, out = lengths[first * _BLOCK : last * _BLOCK], offsets[first * _BLOCK :]
    total = sums[first]
    for i in range(len(part)):
        out[i] = total
        total += part[i]


def copy_changed(team: Team, target: Floats, source: Floats) -> bool:
    """`target[:] = source`, both float64. Returns whether any bit changed."""
    changed = np.zeros(-(-len(source) // _BLOCK), np.bool_)
    bits = target.view(np.int64), frozen(source.view(np.int64))
    team.run(_copy_changed, len(changed), *bits, changed, rows=len(source) // 8 + 1)
    return bool(changed.any())


@Ranged
def _copy_changed(
    first: int, last: int, target: Words, source: Words, changed: NDArray[np.bool_]
) -> None:
    for block in range(first, last):
        span = slice(block * _BLOCK, (block + 1) * _BLOCK)
        old, new, difference = target[span], source[span], 0
        for i in range(len(new)):
            difference |= old[i] ^ new[i]
        changed[block] = difference != 0
        for i in range(len(new) if difference else 0):
            old[i] = new[i]


@Ranged
def _copy_words(first: int, last: int, target: Indices, source: Indices) -> None:
    target, source = target[first:last], source[first:last]
    for i in range(len(target)):
        target[i] = source[i]


@Ranged
def _copy_scaled(first: int, last: int, target: Floats, source: Floats, scale: float) -> None:
    target, source = target[first:last], source[first:last]
    for i in range(len(target)):
        target[i] = scale * source[i]


@Ranged
def _copy_measured(
    first: int, last: int, target: Floats, source: Floats, bits: Words, scale: float, blocks: Words
) -> None:
    for block in range(first, last):
        span, largest = slice(block * _BLOCK, (block + 1) * _BLOCK), 0
        to, values, words = target[span], source[span], bits[span]
        for i in range(len(to)):
            largest = max(largest, words[i] & _MAGNITUDE)
            to[i] = scale * values[i]
        blocks[block] = largest


@Ranged
def _largest_bits(first: int, last: int, bits: Words, blocks: Words) -> None:
    for block in range(first, last):
        part, largest = bits[block * _BLOCK : (block + 1) * _BLOCK], 0
        for i in range(len(part)):
            largest = max(largest, part[i] & _MAGNITUDE)
        blocks[block] = largest


def block(name: str, values: ArrayLike, team: Team, n: int, k: int | None = None) -> Floats:
    """A caller's checked columns. They are converted later, one at a time, and never whole."""
    array = np.asarray(values)
    if array.ndim != 2 or len(array) != n or k not in (None, array.shape[1]):
        raise ValueError(f"{name} has shape {array.shape}, but must have shape ({n}, {k or 'k'})")
    numbers(name, array)
    if array.dtype == np.float64 and array.flags.forc:
        extremes = [largest_magnitude(team, array.ravel("K"))]
    else:
        parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
        extremes = [extreme(part, initial=0) for part in parts for extreme in (np.min, np.max)]
    if not np.isfinite(extremes).all():
        row, column = np.argwhere(~np.isfinite(array))[0]
        raise ValueError(f"non-finite {name}[{row}, {column}] = {array[row, column]}")
    return array
