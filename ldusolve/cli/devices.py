"""List the backends and the GPU adapters."""

import argparse

from ..runtime.team import available_threads


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.table import Table

    from ..backends.gpu.adapters import list_adapters
    from ..backends.gpu.device import describe

    table = Table("--adapter", "Device", "--backend", "float64", box=None)
    table.add_row("", f"CPU, {available_threads()} threads", "serial, parallel", "yes")
    adapters = list_adapters()
    for number, adapter in enumerate(adapters):
        float64 = "yes" if "shader-f64" in adapter.features else "no"
        table.add_row(str(number), describe(adapter), "gpu, gpu-f32", float64)
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    if not adapters:
        console.print("No GPU adapter was found. Install your GPU's Vulkan driver.")
    return 0
