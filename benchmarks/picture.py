"""One picture of every race against peers."""

from collections.abc import Sequence
from pathlib import Path

from .table import Table

_OURS, _THEIRS = "#0b6fb8", "#a9b2ba"


def draw_races(tables: Sequence[Table], path: Path) -> None:
    """For each system, our set-up and solve beside those of the fastest peer, if any ran."""
    races: dict[str, dict[str, float]] = {}
    for row in (row for table in tables for row in table.rows):
        if {"solver", "first ms"} <= row.keys():
            races.setdefault(str(row["system"]), {})[str(row["solver"])] = float(row["first ms"])
    if not (races := {name: times for name, times in races.items() if len(times) > 1}):
        return
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 0.9 + 0.42 * len(races)), layout="constrained")
    axes = figure.subplots()
    for place, times in enumerate(races.values()):
        peer = min((who for who in times if who != "ldusolve"), key=times.__getitem__)
        for who, shift, colour in ("ldusolve", -0.2, _OURS), (peer, 0.2, _THEIRS):
            bar = axes.barh(place + shift, seconds := times[who] / 1e3, 0.4, color=colour)
            axes.bar_label(bar, [f"{seconds:.2g} s, {who}"], padding=3, fontsize=8)
    axes.set_yticks(range(len(races)), list(races), parse_math=False)
    axes.set(xlabel="Set-up and solve beside the fastest peer, in seconds", xmargin=0.25)
    axes.set_ylim(len(races) - 0.4, -0.6)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "ldusolve"}):
        figure.savefig(path, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
