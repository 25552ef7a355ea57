"""The backends, by name."""

import warnings
from functools import partial

import numpy as np

from .. import inputs
from ..errors import BackendError
from ..team import MIN_SHARE, Team, available_threads
from .backend import Backend, open_engine
from .cpu.engine import CpuEngine
from .engine import Engine

__all__ = ["BACKENDS", "Backend", "float64_engine", "get_backend", "open_engine", "resolve"]

BACKENDS = ("auto", "serial", "parallel", "gpu", "gpu-f32")


def get_backend(
    name: str = "auto",
    *,
    threads: int | None = None,
    adapter: int | str | None = None,
    fallback: bool = False,
) -> Backend:
    """A backend, to pass as `backend=` or to compute with.

    `threads` is the most CPU threads to use. `adapter` picks a GPU by its number in
    `ldusolve devices`, or by part of its name. With `fallback`, a missing GPU gives a
    warning and the CPU.
    """
    inputs.require_choice("backend", name, BACKENDS)
    if threads is not None:
        inputs.require_count("threads", threads, least=1)
    team = Team(min(threads or available_threads(), available_threads()))
    if name.startswith("gpu"):
        try:
            return _gpu(name, team, adapter)
        except BackendError as error:
            if not fallback:
                raise
            warnings.warn(f"using the CPU: {error}", RuntimeWarning, stacklevel=2)
    elif adapter is not None:
        raise ValueError(f"adapter is for the backends gpu and gpu-f32, not {name}")
    if name == "serial" or (name != "parallel" and team.threads == 1):
        return Backend("serial", "1 thread", partial(CpuEngine, Team()))
    return Backend("parallel", f"up to {team.threads} threads", partial(CpuEngine, team))


def resolve(backend: str | Backend, n_cells: int) -> Backend:
    """The backend that `backend=` means for a matrix of this size."""
    if isinstance(backend, Backend):
        return backend
    return get_backend("serial" if backend == "auto" and n_cells < 4 * MIN_SHARE else backend)


def float64_engine(engine: Engine) -> Engine:
    """The engine itself if it has float64, or else one on the CPU to stand beside it."""
    return engine if engine.dtype is np.float64 else CpuEngine(engine.team)


def _gpu(name: str, team: Team, adapter: int | str | None) -> Backend:
    from .gpu.adapters import open_device
    from .gpu.engine import GpuEngine

    device = open_device(adapter)
    if name == "gpu" and device.has_float64:
        return Backend("gpu", device.name, partial(GpuEngine, device, np.float64, team))
    return Backend("gpu-f32", device.name, partial(GpuEngine, device, np.float32, team))
