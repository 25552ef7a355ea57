"""The backends, by name."""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import get_args

import numpy as np

from ..matrix.halo import Halo
from ..program.engine import Engine
from ..program.operands import Vector
from ..runtime import inputs
from ..runtime.errors import BackendError
from ..runtime.inputs import Floats
from ..runtime.log import logger
from ..runtime.names import BackendName
from ..runtime.ranks import ALONE, Ranks, Seat
from ..runtime.team import Team, available_threads
from .backend import Backend, Request, open_engine
from .cpu.engine import CpuEngine
from .distributed import DistributedEngine
from .gpu.nvidia import GRANT

__all__ = [
    "BACKENDS",
    "Backend",
    "available_backends",
    "distribute",
    "float64_engine",
    "for_group",
    "get_backend",
    "gpu_of",
    "host_array",
    "open_engine",
    "resolve",
]

BACKENDS: tuple[BackendName, ...] = get_args(BackendName)

_THREADED_CELLS = 10_000  # for each rank, from which `auto` takes threads


def get_backend(
    name: BackendName = "auto",
    *,
    threads: int | None = None,
    adapter: int | str | None = None,
    fallback: bool = False,
) -> Backend:
    """Choose where to compute.

    Args:
        name: "serial", "parallel", "gpu", "gpu-f32", or "auto", which is never a GPU.
        threads: The most CPU threads to use. By default, one for each core.
        adapter: A GPU's number in `ldusolve devices`, or part of its name. By default, the best.
        fallback: Whether a missing GPU gives a warning and the CPU.

    Returns:
        A `Backend`, to pass as `backend=` or to compute with.

    Raises:
        BackendError: No GPU, or none that matches `adapter`, can be opened.
        ValueError: An argument is bad.

    >>> get_backend("serial")
    serial (1 thread)
    """
    inputs.require_choice("backend", name, BACKENDS)
    if threads is not None:
        inputs.require_count("threads", threads, least=1)
    return _select(Request(name, threads, adapter, fallback), Seat())


def available_backends(
    names: Sequence[BackendName] | None, adapter: int | str | None, tell: Callable[[str], object]
) -> list[Backend]:
    """Those named. Without names, all that can run here, and `tell` hears of the others."""
    backends: dict[str, Backend] = {}  # by what really runs: gpu may be gpu-f32
    for name in names or BACKENDS[1:]:
        try:
            backend = get_backend(name, adapter=adapter if name.startswith("gpu") else None)
            backends[backend.name] = backend
        except BackendError as error:
            if names or adapter is not None:
                raise
            tell(f"Skipping {name}: {error}")
    return list(backends.values())


def resolve(backend: str | Backend, halo: Halo) -> Backend:
    """The backend that `backend=` means for a matrix of this size, on these ranks."""
    ranks = halo.ranks
    if not isinstance(backend, Backend):
        is_small = backend == "auto" and halo.total < _THREADED_CELLS * ranks.size
        inputs.require_choice("backend", backend, BACKENDS)
        request = Request("serial" if is_small else backend, None, None, False)
        wanted, backend = backend, _select(request, ranks.seat)
        if wanted == "auto":
            reason = (
                "the system is too small for threads"
                if is_small
                else "it takes the cores that this process has"
            )
            logger.info("auto chose the backend %r: %s", backend, reason)
    elif halo.is_split and backend._request:
        backend = _select(backend._request, ranks.seat)
    return distribute(backend, ranks) if halo.is_split else backend


def distribute(local: Backend, ranks: Ranks) -> Backend:
    """The backend whose engines join those of all ranks."""
    ranks.require_same(backend=local.name if local.name.startswith("gpu") else "the CPU")
    description = f"{local._description}, on each of {ranks.size} ranks"
    return Backend(local.name, description, lambda: _across(ranks, open_engine(local)))


def _across(ranks: Ranks, local: Engine) -> Engine:
    if isinstance(local, CpuEngine) and ranks.mpi is not None:
        from .cpu.distributed import DistributedCpuEngine

        return DistributedCpuEngine(local.team, ranks, ranks.mpi)
    return local if ranks is ALONE else DistributedEngine(local, ranks)


def gpu_of(backend: str | Backend, ranks: Ranks) -> int | None:
    """The number of the adapter that this rank would compute on, if any. It is collective.

    Listing the adapters takes most of a second, so one rank does that for all that ask alike.
    """
    request, seat, listed = _request_of(backend), ranks.seat, None
    wants_gpu = request and request.name.startswith("gpu")
    question = request and (seat.machine, repr(request.adapter), os.environ.get(GRANT))
    first = ranks.gather(wants_gpu and question).index(wants_gpu and question)
    if request and wants_gpu and first == ranks.rank:
        from .gpu.adapters import best_adapters

        listed = best_adapters(request.adapter)
    listed = ranks.gather(listed)[first]
    return _share_of(listed, seat) if listed else None


def _share_of(adapters: list[int], seat: Seat) -> int:
    """Where several are as good, each serves a block of the machine's ranks."""
    return adapters[seat.number * len(adapters) // seat.mates]


def for_group(backend: str | Backend, seat: Seat, size: int, cores: int) -> Backend:
    """That of a rank which computes for `size` ranks, with the cores of so many of them."""
    request = _request_of(backend)
    assert request
    own = _select(request._replace(fallback=False), seat, shares=cores)
    return Backend(own.name, f"{own._description}, for {size} ranks", own._open)


def _request_of(backend: str | Backend) -> Request | None:
    if isinstance(backend, Backend):
        return backend._request
    inputs.require_choice("backend", backend, BACKENDS)
    return Request(backend, None, None, False)


def float64_engine(engine: Engine) -> Engine:
    """The engine itself if it has float64, or else one on the CPU to stand beside it."""
    return engine if engine.dtype is np.float64 else _across(engine.ranks, CpuEngine(engine.team))


def host_array(vector: Vector) -> Floats:
    """The very memory of a vector on the CPU."""
    return np.asarray(vector.data[: vector.size])


def _select(request: Request, seat: Seat, shares: int = 1) -> Backend:
    """What the request leaves open is shared out among the ranks of a machine."""
    name, threads, adapter, fallback = request
    share = max(1, available_threads() * shares // seat.sharers)
    team = Team(min(threads or share, available_threads()))
    if name.startswith("gpu"):
        try:
            return _gpu(request, team, seat)
        except BackendError as error:
            if not fallback:
                raise
            warnings.warn(f"using the CPU: {error}", RuntimeWarning, stacklevel=3)
            request = Request("auto", threads, None, False)
    elif adapter is not None:
        raise ValueError(f"adapter is for the backends gpu and gpu-f32, not {name}")
    if name == "serial" or (name != "parallel" and team.threads == 1):
        return Backend("serial", "1 thread", partial(CpuEngine, Team()), request)
    return Backend("parallel", f"up to {team.threads} threads", partial(CpuEngine, team), request)


def _gpu(request: Request, team: Team, seat: Seat) -> Backend:
    from .gpu.adapters import best_adapters, open_device
    from .gpu.engine import GpuEngine

    device = open_device(_share_of(best_adapters(request.adapter), seat))
    is_wide = request.name == "gpu" and device.has_float64
    name, dtype = ("gpu", np.float64) if is_wide else ("gpu-f32", np.float32)
    return Backend(name, device.name, partial(GpuEngine, device, dtype, team), request)
