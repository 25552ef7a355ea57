"""Solve the system in a file."""

import argparse
import dataclasses
import json
import os
import sys
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import numpy as np

from ..backends import BACKENDS, Backend, get_backend
from ..io import writing
from ..krylov import METHODS
from ..krylov.method import NORMS
from ..matrix.ldu import LduMatrix, System
from ..matrix.unknowns import Unknowns
from ..mpi import DistributedMatrix, partition
from ..preconditioners import PRECONDITIONERS
from ..runtime.inputs import Floats
from ..runtime.names import BackendName
from ..solver.once import solve
from ..solver.solution import Solution
from . import files, hints
from .ahead import compiling_ahead
from .exits import BAD_INPUT, REFUSALS
from .plot import HistoryPlot
from .progress import progress_bar

_OPTIONS = "method", "preconditioner", "restart", "rtol", "atol", "norm", "min_iter", "max_iter"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def option(flag: str, default: object, text: str, **more: object) -> None:
        kind = type(default)
        parser.add_argument(flag, type=kind, default=default, help=f"{text} (%(default)s)", **more)  # type: ignore[arg-type]

    files.add_arguments(parser)
    hints.add_arguments(parser)
    option("--method", "auto", "the Krylov method", choices=("auto", *METHODS))
    option("--preconditioner", "auto", "its preconditioner", choices=("auto", *PRECONDITIONERS))
    text = "GMRES's iterations between restarts (30, or 120 with schur)"
    parser.add_argument("--restart", type=int, help=text)
    option("--backend", "auto", "where to solve; auto is never a GPU", choices=BACKENDS)
    parser.add_argument("--threads", type=int, help="the most CPU threads to use")
    parser.add_argument("--adapter", type=adapter, help="a GPU's number, or part of its name")
    parser.add_argument("--fallback", action="store_true", help="use the CPU if there is no GPU")
    option("--rtol", 1e-8, "the tolerance, relative to the initial residual")
    option("--atol", 0.0, "the absolute tolerance")
    option("--norm", "l2", "how the residual is measured", choices=tuple(NORMS))
    option("--min-iter", 0, "the fewest iterations")
    option("--max-iter", 1000, "the most iterations")
    parser.add_argument("--output", type=Path, metavar="FILE", help="save x as .npy")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the residual history")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    parser.add_argument("--mpi", action="store_true", help="divide the system among the MPI ranks")


def adapter(text: str) -> int | str:
    return int(text) if text.isdecimal() and len(text) < 3 else text  # "4090" is a name


def run(arguments: argparse.Namespace) -> int:
    if arguments.mpi:
        return _run_on_ranks(arguments)
    backend, plot = _backend(arguments), _prepare_outputs(arguments)
    with compiling_ahead(1 if arguments.backend.startswith("gpu") else arguments.threads):
        system, unknowns = _read(arguments)
        solution = _solve(arguments, *system, unknowns, backend, shows=True)
    where = solution.backend if isinstance(backend, str) else repr(backend)
    _report(arguments, system.matrix, solution, where, plot)
    return 0 if solution.success else 1


def _run_on_ranks(arguments: argparse.Namespace) -> int:
    """Rank 0 alone reads, reports and writes. All exit alike."""
    from ..runtime.world import world_of

    world = world_of(None)
    is_first = world.rank == 0
    try:
        with world.together():
            backend = _backend(arguments)
            plot = _prepare_outputs(arguments) if is_first else None
            system, unknowns = _read(arguments) if is_first else (None, Unknowns())
            part = partition(system)
            size = part.matrix.local.block_size
            wanted = world.collect((size * part.cells[:, None] + np.arange(size)).ravel())
            own = world.deal([unknowns.among(each) for each in wanted])
            solution = _solve(
                arguments, part.matrix, part.source, part.x0, own, backend, shows=is_first
            )
            x = part.gather(solution.x)
            if system and x is not None:
                where = f"{world.size} rank{'s' * (world.size > 1)} with {solution.backend}"
                _report(arguments, system.matrix, dataclasses.replace(solution, x=x), where, plot)
    except REFUSALS:
        if is_first:
            raise
        return BAD_INPUT
    return 0 if solution.success else 1


def _prepare_outputs(arguments: argparse.Namespace) -> HistoryPlot | None:
    """Refuses those without a folder, or that would replace another file. Returns any plot."""
    taken = {"the system's own file": arguments.file, "--rhs": arguments.rhs}
    taken |= {"--fields": arguments.fields, "--near-null": arguments.near_null}
    for flag, path in ("--output", arguments.output), ("--plot", arguments.plot):
        if path and not path.parent.is_dir():
            raise ValueError(f"{flag} {path} cannot be written: there is no folder {path.parent}")
        for name, other in taken.items():
            if path and other and _is_same_file(path, other):
                raise ValueError(f"{flag} {path} would replace {name}: choose another name")
        taken[flag] = path
    return HistoryPlot(arguments.plot) if arguments.plot else None


def _is_same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.is_file() and one.samefile(other)
    return one.resolve() == other.resolve()


def _is_standard_output(path: Path | None) -> bool:
    with suppress(OSError):
        return bool(
            path and not path.is_char_device() and os.path.samestat(path.stat(), os.fstat(1))
        )
    return False


def _read(arguments: argparse.Namespace) -> tuple[System, Unknowns]:
    system, _ = files.read_system(arguments)
    A, unknowns = hints.apply(arguments, system.matrix, arguments.preconditioner)
    return system._replace(matrix=A), unknowns


def _solve(
    arguments: argparse.Namespace,
    A: LduMatrix | DistributedMatrix,
    b: Floats,
    x0: Floats,
    unknowns: Unknowns,
    backend: BackendName | Backend,
    *,
    shows: bool,
) -> Solution:
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    options |= {
        "fields": unknowns.fields,
        "near_null": None if unknowns.near_null is None else unknowns.near_null.T,
    }
    with progress_bar(arguments.rtol, arguments.atol) if shows else nullcontext() as callback:
        return solve(A, b, x0, backend=backend, callback=callback, check=False, **options)


def _report(
    arguments: argparse.Namespace,
    A: LduMatrix,
    solution: Solution,
    where: str,
    plot: HistoryPlot | None,
) -> None:
    is_taken = _is_standard_output(arguments.output) or _is_standard_output(arguments.plot)
    say = partial(print, file=sys.stderr if is_taken else sys.stdout, flush=True)
    if arguments.json:
        say(json.dumps(_fields(solution)))
    else:
        say(f"{A.n_cells:,} cells, {A.n_faces:,} faces, on {where}")
        say(solution.message) if solution.success else say(solution.message, file=sys.stderr)
        say(
            f"{solution.method}+{solution.preconditioner}:  Solving for {arguments.file.stem},"
            f" Initial residual = {solution.initial_residual:g},"
            f" Final residual = {solution.final_residual:g}, No Iterations {solution.iterations}"
        )
    if plot:
        plot.draw(solution, arguments.file.stem, arguments.norm)
    if arguments.output and solution.success:
        with writing(arguments.output) as file:
            np.save(file, solution.x)
    elif arguments.output:
        print(f"ldusolve: the solve failed, so {arguments.output} was not written", file=sys.stderr)


def _backend(arguments: argparse.Namespace) -> BackendName | Backend:
    name, threads, adapter = arguments.backend, arguments.threads, arguments.adapter
    if (name, threads, adapter) == ("auto", None, None):
        return "auto"  # the solver chooses by the matrix's size
    return get_backend(name, threads=threads, adapter=adapter, fallback=arguments.fallback)


def _fields(solution: Solution) -> dict[str, object]:
    fields = {field.name: getattr(solution, field.name) for field in dataclasses.fields(solution)}
    del fields["x"]
    return fields | {"success": solution.success, "history": solution.history.tolist()}
