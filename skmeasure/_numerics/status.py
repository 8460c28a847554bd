"""The ways in which a search ends."""

from enum import Enum, auto


class Status(Enum):
    """Why a search ended."""

    CONVERGED = auto()
    MAX_ITER = auto()
    #: Short of the precision asked for, with nothing left to try.
    IMPRECISE = auto()
    SEPARATED = auto()
