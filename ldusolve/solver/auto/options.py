"""What a solver is asked to be."""

from dataclasses import dataclass, field

from ...krylov import METHODS
from ...krylov.recycling import MAX_RECYCLE
from ...matrix.matrix_free import LinearOperator, UserOperator, is_operator
from ...matrix.unknowns import Unknowns
from ...preconditioners import PRECONDITIONERS, Preconditioner
from ...preconditioners.amg import SmoothedMultigrid, SturdyMultigrid
from ...preconditioners.schur.schur import ChannelSchur
from ...preconditioners.user import UserPreconditioner
from ...runtime import inputs

MAX_RESTART = 500  # its Hessenberg column must fit an engine's registers

# Rungs of the ladder, which a `Solution` calls by their last word.
SMOOTHED, STURDY, CHANNEL = "smoothed amg", "sturdy amg", "channel schur"
KINDS: dict[str, type[Preconditioner]] = {
    **PRECONDITIONERS,
    SMOOTHED: SmoothedMultigrid,
    STURDY: SturdyMultigrid,
    CHANNEL: ChannelSchur,
    "user": UserPreconditioner,
}


@dataclass(frozen=True)
class Options:
    method: str = "auto"
    preconditioner: str = "auto"  # or a name in `KINDS`
    restart: int | None = None  # by default, the preconditioner's
    recycle: int = 0
    recycles_adaptively: bool = False  # only while that pays
    operator: UserOperator | None = None  # the preconditioner "user"
    unknowns: Unknowns = field(default_factory=Unknowns)

    def __post_init__(self) -> None:
        inputs.require_choice("method", self.method, ("auto", *METHODS))
        if not isinstance(self.preconditioner, str | None):
            raise ValueError(
                "preconditioner must be a name or a LinearOperator, not a"
                f" {type(self.preconditioner).__name__}. A matrix like A goes in approximation="
            )
        if not self.operator:
            inputs.require_choice("preconditioner", self.preconditioner, ("auto", *PRECONDITIONERS))
        if self.restart is not None:
            inputs.require_count("restart", self.restart, least=1, most=MAX_RESTART)
        inputs.require_count("recycle", self.recycle, most=MAX_RECYCLE)

    @classmethod
    def of(
        cls, method: str, preconditioner: str | LinearOperator, restart: int | None,
        recycle: int = 0, *, adaptively: bool = False, name: str = "preconditioner",
    ) -> "Options":  # fmt: skip
        """`name` is the argument that gave the preconditioner."""
        if is_operator(preconditioner):
            operator = UserOperator(name, preconditioner)
            return cls(method, "user", restart, recycle, adaptively, operator)
        return cls(method, preconditioner, restart, recycle, adaptively)

    @property
    def needs_diagonal(self) -> bool:
        return self.preconditioner != "auto" and KINDS[self.preconditioner].needs_diagonal
