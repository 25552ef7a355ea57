"""Ranks that share a GPU become one user of it, which AmgX calls consolidation.

Apart, each would wait for the card at every halo and every sum. Here they put their parts in shared
memory, and their leader solves while they wait. The leaders of several groups solve together.
"""

from __future__ import annotations

import os
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from ..backends import Backend, for_group, gpu_of
from ..matrix.distributed import DistributedMatrix, Unjoined, ranks_of, unjoined
from ..matrix.snapshot import RowScanner
from ..runtime import inputs
from ..runtime.log import logger
from ..runtime.ranks import T
from ..runtime.team import Team
from .auto.options import Options
from .local import Local
from .loop.criteria import Criteria
from .loop.driver import INTERRUPTED, Task
from .solution import Solution
from .workspace import Operands

if TYPE_CHECKING:
    from ..runtime.group import Group
    from ..runtime.world import World

# Ranks that have slept come back on shared or cold cores, which costs them several milliseconds.
# So for a short solve they keep their cores, and the leader takes only a few threads.
_SHORT_CELLS, _PATIENCE, _FEW_THREADS = 1_000_000, 0.03, 4


def merge(A: object, options: Options, backend: str | Backend) -> Merged | None:
    """None, unless some ranks share a GPU and can share memory."""
    if (
        not isinstance(A, DistributedMatrix)
        or (ranks := ranks_of(A)).size == 1
        or os.name != "posix"
    ):
        return None
    from ..runtime.group import Group, NoSharedMemory

    groups: dict[tuple[int, int | None], list[int]] = {}
    for rank, card in enumerate(ranks.gather((ranks.seat.machine, gpu_of(backend, ranks)))):
        groups.setdefault(card, []).append(rank)
    if len(groups) == ranks.size or any(gpu is None for _, gpu in groups):
        return None
    try:
        return Merged(
            unjoined(A), options, backend, Group(cast("World", ranks), list(groups.values()))
        )
    except NoSharedMemory as error:
        if ranks.rank == 0:
            warnings.warn(
                f"the ranks that share a GPU cannot share memory ({error}), so they send messages,"
                " which is far slower. Enlarge /dev/shm: in Docker, with --shm-size",
                RuntimeWarning, stacklevel=4,
            )  # fmt: skip
        return None


class _Progress(NamedTuple):
    iteration: int
    residual: float


class _Failure(NamedTuple):
    pickled: bytes


class Merged:
    """It stands in for a `Local`, which only the leaders have."""

    team = Team()  # the ranks fill the cores

    def __init__(
        self, part: Unjoined, options: Options, backend: str | Backend, group: Group
    ) -> None:
        from ..matrix.merging import MergedMatrix

        self.options, self.n_cells, self.is_ready = options, part.local.shape[0], True
        self._group, self._world, self._heard = group, group.world, list[BaseException]()
        self._world.require_same(backend=backend if isinstance(backend, str) else backend.name)
        self._matrix = matrix = MergedMatrix(part, group)
        self._b, self._x = (group.array(matrix.block_size * matrix.n_cells) for _ in range(2))
        matrix.share(part)
        options = replace(options, unknowns=matrix.join(options.unknowns))
        is_short, members = matrix.block_size**2 * matrix.n_cells < _SHORT_CELLS, len(group.members)
        self._patience = _PATIENCE if is_short else 0.0
        cores = min(members, _FEW_THREADS) if is_short else members

        def set_up() -> str:
            local = for_group(backend, self._world.seat, members, cores)
            logger.info("%d ranks share %s, and solve as one", members, local)
            self.workspace = Local(Operands(matrix.whole(part.epsilon)), options, local)
            return self.workspace.describe()

        self._description = self._lead(set_up, lambda: self._scan(part))
        matrix.forget_faces()

    def describe(self) -> str:
        return self._description

    def update(self, A: DistributedMatrix) -> bool:
        """Take the matrix if it has this pattern. Returns whether it has."""
        part = unjoined(A)
        is_ready = self.is_ready and (not self._group.leads or self.workspace.is_ready)
        if not self._world.all(is_ready and self._matrix.fits(part)):
            return False
        self.is_ready = False  # until the leaders have heard what changed
        changes = self._matrix.share(part)

        def refresh() -> str:
            self.workspace.refresh(Operands(self._matrix.whole(part.epsilon)), changes)
            return self.workspace.describe()

        try:
            self._description = self._lead(refresh, lambda: self._scan(part))
        except ValueError:  # a refusal, after which the old matrix stays
            self.is_ready = True
            raise
        self.is_ready = True
        return True

    def drive(self, task: Task) -> Solution:
        if not self.is_ready:
            raise ValueError(INTERRUPTED)
        (criteria, b, x0, out), cells = task, self._matrix.unknowns
        self._b[cells] = b
        if x0 is not None:
            self._x[cells] = x0
        relay = self._relay(criteria) if self._world.any(criteria.callback) else None

        def solve() -> Solution:
            guess = None if x0 is None else inputs.frozen(self._x)
            arguments = replace(criteria, callback=relay), inputs.frozen(self._b), guess, self._x
            return replace(self.workspace.drive(Task(*arguments)), x=np.empty(0))

        def check() -> None:
            inputs.require_finite("b", b)
            inputs.require_finite("x0", b if x0 is None else x0)

        solution = self._lead(solve, check, criteria.callback)
        out[:] = self._x[cells]
        return replace(solution, x=out)

    def drive_many(self, tasks: Iterable[Task], *, transpose: bool) -> Iterator[Solution]:
        return (self.drive(task) for task in tasks)

    def _relay(self, criteria: Criteria) -> Callable[[int, float], None]:
        """The leaders' callback, which wakes all ranks for theirs."""

        def relay(iteration: int, residual: float) -> None:
            self._group.leaders.largest()  # one that has failed would not come
            try:
                self._group.announce(_Progress(iteration, residual))
            except BaseException as error:
                self._heard.append(error)
                raise
            if criteria.callback:
                criteria.callback(iteration, residual)

        return relay

    def _lead(
        self,
        work: Callable[[], T],
        check: Callable[[], object],
        callback: Callable[[int, float], object] | None = None,
    ) -> T:
        """The leaders do the work, and every rank gets rank 0's result or its exception.

        A leader would name a bad value by its place in the group. So after a ValueError, all
        `check` their own parts.
        """
        from ..runtime.world import pickled

        news: Any = None
        own: BaseException | None = None
        if self._group.leads:
            try:
                with self._group.leaders.together():
                    news = work()
            except BaseException as error:
                if self._heard:  # all ranks have it already
                    raise self._heard.pop() from None
                news, own = _Failure(pickled(error)), error
        while isinstance(news := self._group.announce(news, self._patience), _Progress):
            if callback:
                callback(*news)
        if not isinstance(news, _Failure):
            return cast(T, news)
        failure = own or pickle.loads(news.pickled)
        if isinstance(failure, ValueError):
            check()
            self._world.largest()
        raise failure

    def _scan(self, part: Unjoined) -> None:
        divides = self.options.needs_diagonal
        RowScanner(part.topology, Team(), needs_diagonal=divides).scan(part.joined())
