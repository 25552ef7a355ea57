"""Say what makes the system in a file easy or hard."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..backends import open_engine, resolve
from ..io import load_vector
from ..matrix.fields import fields_of
from ..matrix.floating import floating_regions
from ..matrix.ldu import (
    LduMatrix,
    as_complex,
    is_complex,
    real_form,
    scalar_form,
    size_in_words,
)
from ..matrix.saddle import constraints_of, saddle_fields
from ..matrix.snapshot import RowScanner, Snapshot
from ..runtime.inputs import Floats
from ..runtime.team import Team
from ..solver.auto.choice import choose_method, choose_preconditioner
from . import files, hints

Fact = tuple[str, str]

_LISTED_REGIONS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    files.add_arguments(parser)
    parser.add_argument("--x", type=Path, metavar="FILE", help="the x to judge, if not its x0")
    hints.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    (given, b, x), has_source = files.read_system(arguments, uses_source=bool(arguments.x))
    given, unknowns = hints.apply(arguments, given)
    print(f"{'Size':<18}{size_in_words(given)}")
    x = load_vector(arguments.x, len(b), "x") if arguments.x else x
    if any(map(np.iscomplexobj, (given.diag, b, x))):
        given, b, x = as_complex(given), *(each.astype(complex).view(float) for each in (b, x))
    if (A := scalar_form(held := real_form(given))) is not given:
        print(f"{'':<18}what follows is of its {A.n_cells:,} real rows")
    backend = resolve("auto", A.topology.halo)
    engine = open_engine(backend)
    scanner = RowScanner(A.topology, engine.team)
    if A.n_cells:
        _show(_rows(scanner.scan(A, invertible=False), given))
    # This refuses an empty row, now that the rest has been said.
    scanner = RowScanner(held.topology, engine.team)
    scanner.unknowns = unknowns.real_form(is_complex=is_complex(given))
    _show(_fields(snapshot := scanner.scan(held)))
    if snapshot.fields:
        shares = ", ".join(f"{field.weak_share:.0%}" for field in snapshot.fields)
        print(f"{'Weak rows':<18}{shares} of each field's, once the diagonal blocks are inverted")
    _show(_constraints(snapshot, b if has_source else None))
    method = choose_method(snapshot).name
    preconditioner = choose_preconditioner("auto", snapshot, engine).name
    print(f"{'auto chooses':<18}{method} with {preconditioner} on {backend.name}")
    if A.n_cells and (arguments.x or has_source):
        from .lanes import residual_lanes

        _show(residual_lanes(A, b, x))
    return 0


def _show(facts: Iterator[Fact]) -> None:
    for name, fact in facts:
        print(f"{name:<18}{fact}")


def _rows(snapshot: Snapshot, given: LduMatrix) -> Iterator[Fact]:
    pattern, sides, _, _ = snapshot.topology.rows
    diag, upper, lower = snapshot.coefficients
    n, lengths = pattern.n_rows, np.diff(pattern.offsets)
    rows, entries = (
        np.repeat(np.arange(n), lengths),
        np.where(sides & 1, lower[sides >> 1], upper[sides >> 1]),
    )

    if is_complex(given):
        kinds = ["Hermitian"] * (not snapshot.asymmetry) + ["symmetric"] * given.is_symmetric
        yield "Symmetry", " and ".join(kinds) or "unsymmetric"
    elif asymmetry := snapshot.asymmetry:
        yield "Symmetry", f"unsymmetric, first at row {asymmetry[0]}, column {asymmetry[1]}"
    else:
        yield "Symmetry", "symmetric"
    counts = {"positive": np.sum(diag > 0), "negative": np.sum(diag < 0), "zero": np.sum(diag == 0)}
    yield "Diagonal sign", ", ".join(f"{count:,} {sign}" for sign, count in counts.items() if count)
    alike = np.sum(np.sign(entries) * np.sign(diag[rows]) > 0)
    yield (
        "Off-diagonals",
        f"{alike:,} of {len(entries):,} have their diagonal's sign"
        + " (multigrid prefers none)" * bool(alike),
    )

    with np.errstate(divide="ignore", invalid="ignore"):
        dominance = np.nan_to_num(
            np.abs(diag) / np.bincount(rows, np.abs(entries), n), posinf=np.inf
        )
    weak = np.abs(dominance - 1) <= 1e-6
    shares = np.mean((dominance > 1) & ~weak), np.mean(weak), np.mean((dominance < 1) & ~weak)
    yield "Dominance", "{:.1%} of rows strict, {:.1%} weak, {:.1%} not dominant".format(*shares)
    yield (
        "",
        f"the least ratio is {dominance.min():.4g}, in row {dominance.argmin()}",
    )
    yield "|Diagonal|", _range(diag)
    yield "|Off-diagonals|", _range(entries)
    yield (
        "Row lengths",
        f"{lengths.min() + 1:,} to {lengths.max() + 1:,} entries, mean {lengths.mean() + 1:.1f}",
    )


def _fields(snapshot: Snapshot) -> Iterator[Fact]:
    if (constraints := constraints_of(snapshot)) is None:
        labels, count = fields_of(snapshot)
    else:
        labels, count = saddle_fields(snapshot, constraints)
    is_given = snapshot.unknowns.fields is not None or (snapshot.fields and constraints is None)
    yield "Fields", f"{count}{', found' * (count > 1 and not is_given)}"
    for field in range(count * (count > 1)):
        members = np.flatnonzero(labels == field)
        kind = "constraints" if constraints is not None and field == count - 1 else "unknowns"
        yield (
            "",
            f"{len(members):,} {kind}, from row {members[0]} to {members[-1]}"
            if len(members)
            else "none",
        )


def _range(values: Floats) -> str:
    sizes = np.abs(values[values != 0])
    if not len(sizes):
        return "none"
    least, most = float(sizes.min()), float(sizes.max())
    return f"{least:.3g} to {most:.3g}, a ratio of {most / least:.3g}"


def _constraints(snapshot: Snapshot, source: Floats | None) -> Iterator[Fact]:
    yield "Penalty rows", f"{len(snapshot.penalty.rows):,}" if snapshot.penalty else "none"
    regions = floating_regions(snapshot, Team())
    yield "Floating regions", f"{len(regions.sizes):,}" if regions else "none"
    if regions:
        sums = (
            None
            if source is None or not regions.has_balance or len(regions.directions) > 1
            else regions.means(source) * regions.sizes
        )
        for region in np.argsort(-regions.sizes, kind="stable")[:_LISTED_REGIONS]:
            place = f"{regions.sizes[region]:,.0f} cells around cell {regions.first_cell(region)}"
            yield "", place if sums is None else f"{place}; the source sums to {sums[region]:.3g}"
