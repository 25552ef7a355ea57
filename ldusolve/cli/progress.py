"""A progress bar for a solve."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(rtol: float, atol: float) -> Iterator[Callable[[int, float], None] | None]:
    """A callback that shows the share of the residual's digits gained. None off a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = "{task.description}", BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Setting up", total=None)
        first: list[float] = []

        def show(iteration: int, residual: float) -> None:
            if iteration == 1:
                first.append(residual)
            share = 1.0
            if residual > (goal := max(atol, max(rtol, 1e-16) * first[0])) and first[0] > goal > 0:
                share = max(0.0, math.log(first[0] / residual) / math.log(first[0] / goal))
            text = f"Iteration {iteration}, residual {residual:.2e}"
            bar.update(task, description=text, completed=share, total=1.001)

        yield show
