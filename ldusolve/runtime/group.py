"""Ranks of one machine that share memory, and wait while the first of them works."""

from __future__ import annotations

import mmap
import os
import select
import tempfile
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .ranks import ALONE, Ranks, T
from .team import send_to_sleep

if TYPE_CHECKING:
    from .world import World

_FOLDER = "/dev/shm" if Path("/dev/shm").is_dir() else None
_NAP = 20  # ms, after which a sleeper looks whether a rank has failed


class NoSharedMemory(Exception):
    """It is raised on all ranks."""


class Group:
    """One rank's view of all groups. Its methods are collective over the whole world."""

    def __init__(self, world: World, groups: Sequence[Sequence[int]]) -> None:
        """Each group's ranks ascend, and so do their first ones, which are the leaders."""
        self.world, self.groups = world, groups
        self.members = next(members for members in groups if world.rank in members)
        self.leads = world.rank == self.members[0]
        leaders = tuple(members[0] for members in groups)
        self.leaders: Ranks = (len(leaders) > 1 and world.among(leaders)) or ALONE
        self._bell = self._share(os.mkfifo, lambda path: os.open(path, os.O_RDWR | os.O_NONBLOCK))
        weakref.finalize(self, os.close, self._bell)
        self._listener = select.poll()
        self._listener.register(self._bell, select.POLLIN)

    def array(self, size: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
        """Zeros that all members see. Dropping it is not collective."""
        n_bytes = max(1, size * np.dtype(dtype).itemsize)

        def make(path: Path) -> None:
            with path.open("xb") as file:
                file.truncate(n_bytes)
                if hasattr(os, "posix_fallocate"):  # or a full /dev/shm would be a bus error, later
                    os.posix_fallocate(file.fileno(), 0, n_bytes)

        def attach(path: Path) -> mmap.mmap:
            with path.open("r+b") as file:
                return mmap.mmap(file.fileno(), n_bytes)

        return np.frombuffer(self._share(make, attach), dtype, size)

    def _share(self, make: Callable[[Path], None], attach: Callable[[Path], T]) -> T:
        """The leader makes a file, and removes its name once all members have it open."""
        folder = None

        def offer() -> Path | None:
            nonlocal folder
            if self.leads:
                folder = tempfile.TemporaryDirectory(prefix="ldusolve-", dir=_FOLDER)
                make(Path(folder.name, "shared"))
            return Path(folder.name, "shared") if folder else None

        try:
            path = self.world.gather(self._attempt(offer))[self.members[0]]
            assert path
            return self._attempt(lambda: attach(path))
        finally:
            if folder:
                folder.cleanup()

    def _attempt(self, work: Callable[[], T]) -> T:
        complaint = ""
        try:
            result = work()
        except OSError as error:
            complaint = str(error)
        if self.world.any(complaint):
            raise NoSharedMemory(max(self.world.gather(complaint)))
        return result

    def announce(self, news: T, patience: float = 0.0) -> T:
        """Rank 0's news. After `patience` seconds, members sleep until their leader comes here."""
        is_awake, bedtime = self.leads, time.perf_counter() + patience
        if self.leads:
            send_to_sleep()  # a member that found no idle core would have to share one
            os.write(self._bell, bytes(len(self.members) - 1))

        def doze() -> None:
            nonlocal is_awake
            if is_awake or time.perf_counter() < bedtime:
                os.sched_yield()
            elif self._listener.poll(_NAP):
                is_awake = self._answer_bell()

        try:
            news = self.world.broadcast(news, doze)
        except BaseException:  # a rank that failed has not answered, and its ring must not linger
            while self.leads and self._answer_bell():
                pass
            raise
        if not is_awake:
            self._answer_bell()
        return news

    def _answer_bell(self) -> bool:
        try:
            return bool(os.read(self._bell, 1))
        except BlockingIOError:
            return False
