"""Checks every backend against the parity gates, then times it."""

import argparse
import json
import platform
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

from rich.console import Console

from ldusolve.backends import BACKENDS, available_backends
from ldusolve.cli.solve import adapter
from ldusolve.gates import samples
from ldusolve.gates.parity import Gates, all_checks
from ldusolve.runtime.errors import BackendError

from .agreement import agreement
from .bandwidth import bandwidth
from .columns import columns
from .coupled import coupled
from .elements import elements, saddle_points
from .graph_speed import graph_kernels
from .hosts import fipy, openfoam
from .krylov_peers import krylov_peers
from .memory import scaling
from .multigrid import auto, iterations, updates
from .multigrid_peers import multigrid_peers
from .picture import draw_races
from .ranks import ranks, ranks_parity
from .sharing import sharing
from .small import small_systems, start_up
from .speed import fixed_costs, kernels, solves
from .table import Table, as_html, as_json, show
from .timing import Run
from .whole_runs import whole_runs


def machine(run: Run) -> Iterator[Table]:
    facts = {backend.name: repr(backend) for backend in run.backends}
    facts |= {"processor": _processor(), "Python": platform.python_version()}
    facts |= {package: version(package) for package in ("numpy", "scipy", "numba", "wgpu")}
    yield Table("Machine", "What ran.", [{"what": k, "which": v} for k, v in facts.items()])


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return next(names, platform.processor())


def parity(run: Run) -> Iterator[Table]:
    table = Table(
        "Parity",
        "Serial against SciPy, and the others against serial. A deviation is relative to the sum of"
        " the terms' magnitudes. To pass, a second run must also repeat every bit.",
    )
    gates = Gates(all_checks(samples.matrices([*run.cases, *run.systems])))
    for backend in run.backends:
        table.rows += [gate.row(backend) for gate in gates.run(backend)]
    table.failed = any(row["gate"] != "passed" for row in table.rows)
    yield table


SECTIONS: dict[str, Callable[[Run], Iterator[Table]]] = {
    "parity": parity,
    "kernels": kernels,
    "graph": graph_kernels,
    "solves": solves,
    "fixed-costs": fixed_costs,
    "columns": columns,
    "krylov-peers": krylov_peers,
    "multigrid-peers": multigrid_peers,
    "coupled": coupled,
    "elements": elements,
    "saddle-points": saddle_points,
    "iterations": iterations,
    "auto": auto,
    "updates": updates,
    "scaling": scaling,
    "bandwidth": bandwidth,
    "sharing": sharing,
    "small": small_systems,
    "start-up": start_up,
    "mpi": ranks,
    "mpi-parity": ranks_parity,
    "openfoam": openfoam,
    "whole-runs": whole_runs,
    "agreement": agreement,
    "fipy": fipy,
}
DEFAULT_SECTIONS = "parity", "kernels", "graph", "solves", "krylov-peers", "multigrid-peers"


def main(cases: Sequence[Path], argv: Sequence[str] | None = None) -> int:
    """Returns 1 if a gate fails. `cases` are real systems for the gates."""
    parser = _parser()
    arguments = parser.parse_args(argv)
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = console.width if console.is_terminal else 160
    try:
        backends = available_backends(arguments.backends, arguments.adapter, console.print)
        run = Run(
            backends, arguments.sizes, arguments.peer_sizes, arguments.systems, list(cases),
            arguments.rounds, arguments.adapter, arguments.output, arguments.ranks,
            arguments.foam_cases, arguments.steps,
        )  # fmt: skip
        arguments.output.mkdir(parents=True, exist_ok=True)
        tables = []
        for section in machine, *(SECTIONS[name] for name in arguments.sections):
            for table in section(run):
                show(table, console)
                tables.append(table)
    except (ValueError, OSError, ImportError, BackendError) as error:
        parser.exit(2, f"error: {error}\n")
    text = json.dumps(as_json(tables), indent=1, ensure_ascii=False)
    (arguments.output / "report.json").write_text(text, encoding="utf-8")
    (arguments.output / "report.html").write_text(as_html(tables), encoding="utf-8")
    draw_races(tables, arguments.output / "peers.svg")
    console.print(f"Wrote report.json and report.html to {arguments.output}")
    return int(any(table.failed for table in tables))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--sections", nargs="+", choices=SECTIONS, default=DEFAULT_SECTIONS, help="what to run")
    add("--backends", nargs="+", choices=BACKENDS[1:], help="by default, all that can run")
    add("--adapter", type=adapter, help="a GPU's number, or part of its name")
    add("--sizes", nargs="*", type=int, default=[12, 24, 40], metavar="M", help="of poisson(M)")
    add("--peer-sizes", nargs="*", type=int, default=[32], metavar="M", help="the same, for peers")
    add("--systems", nargs="*", type=Path, default=[], metavar="FILE", help="more to gate and time")
    add("--ranks", nargs="+", type=int, default=[1, 2], metavar="N", help="for MPI and whole runs")
    add("--foam-cases", nargs="+", default=[], metavar="CASE", help="for whole runs or agreement")
    add("--steps", type=int, default=12, choices=range(3, 10**5), metavar="N", help="of each run")
    add("--rounds", type=int, default=3, choices=range(1, 100), metavar="N", help="of each timing")
    add("--output", type=Path, default=Path("report"), metavar="FOLDER", help="for JSON and HTML")
    return parser
