"""Which method and preconditioner a solver runs: it stands on a rung of the ladder, and climbs."""

from dataclasses import replace

import numpy as np

from ...backends import host_array
from ...krylov import METHODS, Method
from ...krylov.monitor import Ending, IterationControl
from ...matrix.snapshot import Regularity, Snapshot
from ...multigrid.recipe import is_solid
from ...preconditioners import Preconditioner
from ...program.engine import Engine
from ...runtime.inputs import Floats
from ...runtime.log import logger
from ..system.assembled import AssembledEquation
from ..system.equation import Equation
from .choice import Choice, choose_method, one_level
from .ladder import Finding, Ladder, Rung, Standing, Traits, rungs_for
from .options import KINDS, Options
from .set_up import SetUp

_LEAST_WEIGHT = 1e-24  # of a row, below which multigrid's float32 could not hold it


class Strategy:
    """Its methods multiply with the equation's `A`, and precondition with the set-up's `M`.

    They run on the engine of `M`. If that has no float64, `r` and the correction are copied over.
    """

    def __init__(
        self, equation: Equation, set_up: SetUp, options: Options, *, approximates: bool
    ) -> None:
        """If it `approximates`, the set-up's matrix is not `A`."""
        self.equation, self.set_up, self.options = equation, set_up, options
        self.ladder, self.approximates = Ladder(), approximates
        self.is_ready = False  # not while it sets up, which Ctrl-C may keep it from ending
        self.lacks_modes = False  # it looks like a solid, whose rotations nobody has given
        self.moves = 0  # to another rung or set-up, so far
        self._choice, self._methods = Choice(""), dict[tuple[str, int, Engine], Method]()
        if (stored := set_up.matrix.stored).engine is not equation.engine:
            self._float32_vectors = [stored.engine.vector_like(equation.x) for _ in range(2)]

    @property
    def preconditioner(self) -> Preconditioner:
        return self.set_up.preconditioner

    @property
    def regularity(self) -> Regularity:
        """That of `A`. Its own factors know it best."""
        found = Regularity.UNKNOWN if self.approximates else self.preconditioner.regularity
        is_known = found is Regularity.SINGULAR and self.equation.regions  # it floats
        return self.equation.regularity if found is Regularity.UNKNOWN or is_known else found

    @property
    def has_inverse(self) -> bool:
        """Whether `M` alone solves: it is `A`'s regular factors, or exact ones if `A` floats."""
        floats = self.equation.regions and self.preconditioner.is_exact and not self.approximates
        return self.regularity is Regularity.REGULAR or bool(floats)

    @property
    def has_fallback(self) -> bool:
        return not self.preconditioner.is_exact and self.ladder.next_height() is not None

    def refresh(self, new: Snapshot | None, *, suits_cg: bool) -> None:
        """Take the set-up's next matrix, if it has one. An `A` apart from it may rule CG out."""
        self.is_ready, options = False, self.options
        snapshot = self._weighted(new) if new else self._rescan()
        choice = Choice(options.method)
        if options.method == "auto":
            choice = choose_method(snapshot, options.preconditioner, suits_cg=suits_cg)
            if choice != self._choice:
                logger.info("auto chose the method %s: %s", *choice)
        self._choice, first = (
            choice,
            Rung(choice.name, self.set_up.choose(snapshot, is_flexible=choice.name != "cg")),
        )
        engine = self.set_up.matrix.stored.engine
        other = one_level(snapshot, engine) if KINDS[first.preconditioner].is_multilevel else "amg"
        self.ladder.refresh(rungs_for(first, other, Traits.of(snapshot, options)))
        self.lacks_modes = is_solid(snapshot) and snapshot.unknowns.near_null is None
        self._set_up_rung(self.ladder.height, snapshot if new else None)

    def climb(self) -> None:
        height = self.ladder.next_height()
        assert height is not None
        self.ladder.standing = Standing.UNTRIED
        self._set_up_rung(height)

    def start_again(self) -> None:
        self.ladder.start_again()
        self._set_up_rung(0)

    def renew(self) -> None:
        """Set this rung up anew, for the present matrix."""
        self.set_up.forget()
        self._set_up_rung(self.ladder.height, self._rescan())

    def _set_up_rung(self, height: int, snapshot: Snapshot | None = None) -> None:
        """Take the first rung from this height that can work.

        Without a snapshot of a new matrix, a preconditioner that the rung shares stays as it is.
        """
        ladder, set_up, may_choose = self.ladder, self.set_up, self.options.preconditioner == "auto"
        self.is_ready, self.moves, ladder.passed_over = False, self.moves + 1, []
        is_current, following = snapshot is None, height
        while True:
            ladder.height, name = following, ladder.rungs[following].preconditioner
            reason = ""
            if name != set_up.name or not is_current:
                snapshot = snapshot or self._rescan()
                if not (reason := KINDS[name].reason_to_skip(snapshot) if may_choose else ""):
                    self._use(name, snapshot)
                    is_current = True
            if not reason and may_choose and self.preconditioner.has_bad_pivots:
                reason = f"{name} has bad pivots."
                ladder.findings |= Finding.BAD_PIVOTS
            if not reason or (above := ladder.next_height()) is None:
                break
            logger.info(reason)
            ladder.passed_over.append(reason)
            following = above
        self.is_ready = True

    def _use(self, name: str, snapshot: Snapshot) -> None:
        if self.set_up.use(name, snapshot):
            for (*_, engine), method in self._methods.items():
                if engine is self.preconditioner.engine:
                    method.precondition_with(self.preconditioner)

    def _rescan(self) -> Snapshot:
        snapshot, equation = self.set_up.matrix.rescan(), self.equation
        if (
            self.approximates
            and isinstance(equation, AssembledEquation)
            and equation.matrix.has_constraints
        ):
            snapshot = replace(snapshot, system=equation.matrix.rescan())
        return self._weighted(snapshot)

    def _weighted(self, snapshot: Snapshot) -> Snapshot:
        weights = self.row_weights()
        return snapshot if weights is None else replace(snapshot, row_weights=weights)

    def row_weights(self) -> Floats | None:
        """Those that make the columns of floating regions sum to zero, if they do not yet."""
        regions = self.equation.regions
        weights = regions.weights if regions and not regions.unknowns else None
        if weights is None or self.equation.halo.ranks.any(np.any(abs(weights) < _LEAST_WEIGHT)):
            return None
        return weights

    def method(self) -> Method:
        name, M, equation = self.ladder.rung.method, self.preconditioner, self.equation
        restart = self.options.restart or (M.restart if name == "gmres" else 1)
        if (key := (name, restart, M.engine)) not in self._methods:
            is_own = M.engine is equation.engine
            x, r = (equation.correction, equation.r) if is_own else self._float32_vectors
            A = equation.operator(M.engine)
            self._methods[key] = METHODS[name](A, M, x, r, restart)
        return self._methods[key]

    def run_pass(self, control: IterationControl) -> Ending:
        """Run the rung's method on the equation's `r`, and leave its result in `correction`."""
        self.copy_in(method := self.method())
        ending = method.run(control)
        self.copy_out(method)
        return ending

    def copy_in(self, method: Method) -> None:
        """Give the method the equation's `r`, unless that is its own."""
        if method.engine is not self.equation.engine:
            method.engine.write(method.r, host_array(self.equation.r))

    def copy_out(self, method: Method) -> None:
        """Make the method's `x` the equation's `correction`."""
        if method.engine is not self.equation.engine:
            scale = self.equation.scaling.from_float32_correction
            method.engine.read_into(host_array(self.equation.correction), method.x, scale=scale)

    def correction_so_far(self) -> Floats:
        method, equation = self.method(), self.equation
        scale = 1 if method.engine is equation.engine else equation.scaling.from_float32_correction
        return scale * method.engine.read(method.x)
