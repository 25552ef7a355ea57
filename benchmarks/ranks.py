"""The MPI sections. Each measurement is a job of `mpiexec`, which runs `rank_jobs`."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .table import Cell, Plot, Table
from .timing import Run


def _launch(n_ranks: int, job: str, *arguments: object) -> Any:
    module = f"{__package__}.rank_jobs"
    command = ["mpiexec", "-n", str(n_ranks), sys.executable, "-m", module, job]
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer.json")
        result = subprocess.run(
            [*command, json.dumps(arguments), str(answer)],
            cwd=Path(__file__).parents[1], capture_output=True, text=True,
        )  # fmt: skip
        if result.returncode:
            raise ValueError(f"the job {job} failed on {n_ranks} ranks: {result.stderr[-2000:]}")
        return json.loads(answer.read_text())


def ranks_parity(run: Run) -> Iterator[Table]:
    table = Table("Parity across ranks", "Against serial in one process, with the same limits.")
    files = [str(path.resolve()) for path in (*run.cases, *run.systems)]
    for n_ranks in run.ranks:
        for backend in run.backends:
            table.rows += _launch(n_ranks, "parity", backend.name, run.adapter, files)
    table.failed = any(row["gate"] != "passed" for row in table.rows)
    yield table


def ranks(run: Run) -> Iterator[Table]:
    table = Table(
        "Strong scaling",
        "To a relative residual of 1e-8. For poisson(m), each rank assembles its own block; a"
        " file is divided by partition. A row without ranks is a plain LduMatrix, and the ratios"
        " are to it. The triad is a = b + 3c on the same ranks, which shows what memory allows."
        " Memory is the largest rank's peak. Traffic is the busiest rank's, for one iteration.",
        plot=Plot("processes", ("solve ms", "step ms"), "series"),
    )
    systems: list[int | str] = [*run.sizes, *(str(path.resolve()) for path in run.systems)]
    for system in systems:
        name = f"poisson({system})" if isinstance(system, int) else Path(system).stem
        for backend in run.backends_for(sys.maxsize):
            arguments = system, backend.name, run.adapter, run.rounds
            alone = _launch(1, "scaling", *arguments, False)
            for n_ranks in 0, *run.ranks:
                found = _launch(n_ranks, "scaling", *arguments, True) if n_ranks else dict(alone)
                row: dict[str, Cell] = {"series": f"{name}, {backend.name}", "ranks": n_ranks or ""}
                row["processes"] = n_ranks or 1
                row["speed-up"] = alone["solve ms"] / found["solve ms"]
                row["triad speed-up"] = found.pop("triad") / alone["triad"]
                row["memory share"] = found["peak MB"] / alone["peak MB"]
                table.rows.append(row | found)
    yield table
