"""What the solver and the preconditioner share: PETSc's options, and one set-up that is kept."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import Any

from petsc4py import PETSc

from .matrices import Reader, block_size_of, hints_of, layout_of, ranks_of, state_of


class Context(ABC):
    """PETSc calls its methods, each with the object that holds it."""

    def __init__(self) -> None:
        self._options: dict[str, Any] = {"backend": "auto", "preconditioner": "auto"}
        self._held: Any = None
        self._layout: object = None
        self._state: object = None
        self._readers: list[Reader] = []

    def setFromOptions(self, holder: Any) -> None:
        """Take `-ldusolve_backend` and the like, under the object's prefix."""
        given = PETSc.Options(holder.getOptionsPrefix())
        for name, value in self._options.items():
            self._options[name] = type(value)(given.getString(f"ldusolve_{name}", str(value)))

    def reset(self, holder: Any) -> None:
        """Free the set-up."""
        self._layout = self._state = None
        self._held = None

    def destroy(self, holder: Any) -> None:
        self.reset(holder)

    def view(self, holder: Any, viewer: Any) -> None:
        """Say what was chosen, for `-ksp_view`."""
        for line in self._describe() if viewer.getType() == "ascii" else ():
            viewer.printfASCII(f"  {line}\n")

    def _follow(self, *mats: Any) -> None:
        """Set up for these, or update if only their entries have changed."""
        comm, layout, state = mats[0].comm, (layout_of(*mats), dict(self._options)), state_of(*mats)
        is_new, has_changed = ranks_of(comm).largest(layout != self._layout, state != self._state)
        if is_new:
            self.reset(None)
            self._readers = [Reader(comm, block_size_of(*mats)) for _ in mats]
        with ExitStack() as stack:
            pairs = zip(self._readers, mats, strict=True) if is_new or has_changed else ()
            given = [stack.enter_context(reader.read(mat)) for reader, mat in pairs]
            if is_new:
                self._held = self._set_up(*given, **hints_of(*mats))
            elif has_changed:
                self._held.update(*given)
        self._layout, self._state = layout, state_of(*mats)

    @abstractmethod
    def _set_up(self, *matrices: Any, **hints: Any) -> Any: ...

    @abstractmethod
    def _describe(self) -> list[str]: ...
