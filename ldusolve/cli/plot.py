"""Draws a solve's residual history."""

from pathlib import Path

from ..io.replace import is_stream, writing
from ..solver.solution import Solution


class HistoryPlot:
    """It is made before the solve, so that a plot which cannot be drawn is refused early."""

    def __init__(self, path: Path) -> None:
        try:
            from matplotlib.figure import Figure
        except ImportError:
            raise ValueError("--plot needs matplotlib: pip install matplotlib") from None
        self._path, self._format = path, path.suffix[1:].lower() or "png" * is_stream(path)
        self._figure = Figure(figsize=(6.4, 4), layout="constrained")
        if self._format not in self._figure.canvas.get_supported_filetypes():
            raise ValueError(f"--plot {path}: end the name in a format, such as .png, .svg or .pdf")

    def draw(self, solution: Solution, name: str, norm: str) -> None:
        axes = self._figure.subplots()
        axes.plot(solution.history, ".-")
        if solution.history.any():
            axes.set_yscale("log", nonpositive="mask")
        title = f"{name}: {solution.method} with {solution.preconditioner}, {solution.status}"
        axes.set_title(title, parse_math=False)
        axes.set(xlabel="iteration", ylabel=f"residual ({norm})")
        axes.locator_params(axis="x", integer=True)
        axes.grid(alpha=0.3)
        with writing(self._path) as file:
            self._figure.savefig(file, format=self._format, dpi=150)
