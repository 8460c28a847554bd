"""The ways in which a search ends."""

from enum import Enum, auto


class Status(Enum):
    """Why a search ended."""

    CONVERGED = auto()
    MAX_ITER = auto()
    #: Short of the precision asked for, with nothing left to try.
    IMPRECISE = auto()
    SEPARATED = auto()

    def __reduce__(self) -> tuple[type, tuple[int]]:
        # skops rebuilds an object from this, and Enum defines only __reduce_ex__.
        return type(self), (self.value,)
