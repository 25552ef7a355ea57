"""A table of results, and its three renderings: terminal, JSON and HTML."""

import html
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

Cell: TypeAlias = str | int | float

_LONG = 60  # rows, beyond which the page folds a table away
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; margin: 2em auto; max-width: 78em; padding: 0 1em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { border-bottom: 1px solid #ddd; padding: .2em .8em; text-align: left }
.number { text-align: right } svg { max-width: 100%; height: auto } div { overflow-x: auto }
"""


class Plot(NamedTuple):
    """Columns of a table, on logarithmic axes, with one line for each value of `series`."""

    x: str
    y: tuple[str, ...]
    series: str


@dataclass
class Table:
    title: str
    method: str
    rows: list[dict[str, Cell]] = field(default_factory=list)
    plot: Plot | None = None
    failed: bool = False

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row))

    def is_numeric(self, column: str) -> bool:
        return not all(isinstance(row.get(column, ""), str) for row in self.rows)

    def texts(self) -> list[list[str]]:
        return [[_text(row.get(column, "")) for column in self.columns] for row in self.rows]


def _text(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    return f"{cell:,.0f}" if isinstance(cell, int) or 1000 <= cell < 1e12 else f"{cell:.3g}"


def show(table: Table, console: Console) -> None:
    grid = RichTable(box=box.SIMPLE_HEAD)
    for column in table.columns:
        grid.add_column(column, justify="right" if table.is_numeric(column) else "left")
    for texts in table.texts():
        grid.add_row(*texts)
    console.print(table.title, style="bold")
    console.print(table.method, grid)


def as_json(tables: Sequence[Table]) -> dict[str, object]:
    return {table.title: {"method": table.method, "rows": table.rows} for table in tables}


def as_html(tables: Sequence[Table]) -> str:
    head = f'<meta charset="utf-8"><title>ldusolve report</title><style>{_STYLE}</style>'
    body = "\n".join(map(_section, tables))
    return f'<!doctype html><html lang="en">{head}<h1>ldusolve report</h1>\n{body}</html>\n'


def _section(table: Table) -> str:
    kinds = [' class="number"' * table.is_numeric(column) for column in table.columns]

    def line(tag: str, texts: list[str]) -> str:
        cells = (f"<{tag}{k}>{html.escape(t)}</{tag}>" for k, t in zip(kinds, texts, strict=True))
        return f"<tr>{''.join(cells)}</tr>"

    lines = "\n".join([line("th", table.columns), *(line("td", row) for row in table.texts())])
    picture = _svg(table, table.plot) if table.plot and table.rows else ""
    heading = f"<h2>{html.escape(table.title)}</h2><p>{html.escape(table.method)}</p>"
    grid = f"<div><table>{lines}</table></div>"
    if len(table.rows) > _LONG and not table.failed:
        grid = f"<details><summary>{len(table.rows)} rows, none failed</summary>{grid}</details>"
    return heading + picture + grid


def _svg(table: Table, plot: Plot) -> str:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.4 * len(plot.y), 3.2), layout="constrained")
    for axes, y in zip(figure.subplots(1, len(plot.y), squeeze=False)[0], plot.y, strict=True):
        for name in dict.fromkeys(row[plot.series] for row in table.rows):
            points = sorted((row[plot.x], row[y]) for row in table.rows if row[plot.series] == name)
            axes.loglog(*zip(*points, strict=True), "o-", label=name)
        axes.set(xlabel=plot.x, ylabel=y)
        ticks = sorted({float(row[plot.x]) for row in table.rows})
        axes.set_xticks(ticks, [f"{tick:,.0f}" for tick in ticks], rotation=30)
        axes.set_xticks([], minor=True)
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return text.getvalue()[text.getvalue().index("<svg") :]
