"""Stack the error model's estimating equations, to get each row's influence on each parameter."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._input.error_specs import Role
from .._numerics.batched import Array
from .._numerics.regression import hat_values
from .._progress import report
from .parameters import Entry, ErrorParameters, Estimated
from .substudies.rows import Rows

_DIFFERENCE_STEP = 1e-4
#: A row that is fitted exactly would otherwise be divided by zero.
_MAX_LEVERAGE = 0.75
#: Each row's scores, with shape (entries, rows).
Scores = Callable[[ErrorParameters], Array]


@dataclass(frozen=True)
class Members:
    """The rows of one sub-study."""

    positions: Array
    rows: Rows
    #: If its weights were raked to all the rows' moments: those functions of every row.
    moments: Array | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def contributions(self, scores: Array, weights: Array) -> Array:
        """Of every row, which has these weights, to the sum of the scores."""
        result = np.zeros((len(scores), len(weights)))
        if self.moments is not None:
            # What the moments predict of the scores is known for every row.
            own, root = self.moments[:, self.positions], np.sqrt(self.rows.weights)
            slopes = np.linalg.lstsq((own * root).T, (scores * root).T)[0].T
            share = self.rows.weights.sum() / (weights @ self.moments[0])
            result = share * slopes @ (self.moments * weights)
            scores = adjust_for_leverage(scores - slopes @ own, own, self.rows.weights)
        result[:, self.positions] += scores * self.rows.weights
        return result


def adjust_for_leverage(residuals: Array, design: Array, weights: Array) -> Array:
    """Inflate residuals by 1 / (1 − h), as HC3 does. That matters in a small sub-study."""
    return residuals / (1 - np.minimum(hat_values(design, weights), _MAX_LEVERAGE))


class Stack:
    """Each step solves for its own entries, given those before it."""

    def __init__(self, rows: Rows, parameters: ErrorParameters) -> None:
        self.rows, self.parameters, self.estimated = rows, parameters, list[Estimated]()
        #: For the summary, each with its variable.
        self.notes: list[tuple[int, str]] = []

    def members(self, mask: Array) -> Members:
        positions = np.flatnonzero(mask & (self.rows.weights > 0))
        return Members(positions, self.rows[positions])

    def assign(self, entries: list[Entry], values: Array | list[float]) -> None:
        for entry, value in zip(entries, values, strict=True):
            self.parameters = entry.moved(self.parameters, value - entry.value(self.parameters))

    def _reaches(self, earlier: Entry, variables: set[int], later: Entry) -> bool:
        """A biased reading's parameters enter only equations for parameters of that reading."""
        roles, others = self.rows.layout.roles, earlier.columns - later.columns
        apart = later.columns and any(roles[r] == Role.BIASED for r in others)
        return earlier.variable in variables and not apart

    def add(
        self,
        entries: list[Entry],
        scores: Scores,
        members: Members,
        variables: set[int],
        bread: Array | None = None,
        terms: Array | None = None,
    ) -> None:
        """For entries that are already at their root. The scores involve these variables.

        If they are those of a regression, ``terms`` are its regressors.
        """
        if not entries:
            return
        report("Estimating the error", f"parameter {len(self.estimated) + 1:,}")

        def slopes(entry: Entry) -> Array:
            step = _DIFFERENCE_STEP * entry.unit
            above, below = (scores(entry.moved(self.parameters, s)) for s in (step, -step))
            return (above - below) @ members.rows.weights / (2 * step)

        own = scores(self.parameters)
        own = own if terms is None else adjust_for_leverage(own, terms, members.rows.weights)
        total = members.contributions(own, self.rows.weights)
        for earlier in self.estimated:
            if (
                self._reaches(earlier.entry, variables, entries[0])
                and (own := slopes(earlier.entry)).any()
            ):
                total += np.outer(own, earlier.influence)
        if bread is None:
            jacobian = np.transpose([slopes(entry) * entry.unit for entry in entries])
            sizes = np.linalg.norm(jacobian, axis=1) + 1e-300
            units = np.array([entry.unit for entry in entries])
            bread = -units[:, None] * np.linalg.pinv(jacobian / sizes[:, None], rtol=1e-9) / sizes
        pairs = zip(entries, bread @ total, strict=True)
        for entry, influence in pairs:
            # Raking ties a variance to the line beside it, so that it no longer acts alone. Beside
            # a lone reference, it largely cancels with the reading's variance in the same rows.
            cancels = (
                entry.variable in self.parameters.single_reference and members.rows.internal.all()
            )
            tied = cancels or members.moments is not None
            alone = entry.is_logarithm and entry.index[1] == 0 and not tied
            self.estimated.append(Estimated(entry, members.positions, influence, alone))
