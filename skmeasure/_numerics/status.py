"""The reasons for which an iterative solver stops."""

from enum import Enum, auto


class Status(Enum):
    CONVERGED = auto()
    MAX_ITER = auto()
    #: The solver can make no more progress, but has not reached the requested precision.
    IMPRECISE = auto()
    #: The classes are separated, so the likelihood has no finite maximum.
    SEPARATED = auto()

    @property
    def is_solved(self) -> bool:
        """Whether the solver reached a solution, though perhaps not to the requested precision."""
        return self in (Status.CONVERGED, Status.IMPRECISE)

    def __reduce__(self) -> tuple[type, tuple[int]]:
        # skops rebuilds an object from this, and Enum defines only __reduce_ex__.
        return type(self), (self.value,)
