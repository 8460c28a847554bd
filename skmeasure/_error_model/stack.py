"""Stack the error model's estimating equations, to get each row's influence on each parameter.

The equations are solved in blocks. Block b solves Σᵢ wᵢ ψᵢ(θ_b, θ_a) = 0, given the estimates θ_a
of the blocks before it. The system is triangular, so row i's influence on θ_b is

    −A_bb⁻¹ (wᵢ ψᵢ + A_ba × its influence on θ_a),   where A_ba = Σᵢ wᵢ ∂ψᵢ/∂θ_a.

The derivatives are central differences.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._decision import Decision
from .._input.error_specs import Role
from .._numerics.batched import Array
from .._numerics.regression import hat_values
from .._progress import report
from .parameters import BASELINE, OCCASION, Entry, ErrorParameters, Estimated
from .substudies.rows import Rows

_DIFFERENCE_STEP = 1e-4
#: A row that is fitted exactly would otherwise be divided by zero.
_MAX_LEVERAGE = 0.75
#: A block's estimating function ψ, whose values have shape (entries, rows).
Scores = Callable[[ErrorParameters], Array]


@dataclass(frozen=True)
class Members:
    """The rows of one sub-study, and their positions among all the rows."""

    positions: Array
    rows: Rows
    #: Shape (controls, all rows): the controls to whose totals the weights were raked, if any.
    moments: Array | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def contributions(self, scores: Array, all_weights: Array) -> Array:
        """Return what each row, in the sub-study or not, adds to the weighted sum of the scores."""
        weights = self.rows.weights
        result = np.zeros((len(scores), len(all_weights)))
        if self.moments is not None:
            # Raking is a regression estimator: every row contributes its predicted score, and the
            # members add their residuals.
            controls = self.moments[:, self.positions]
            root = np.sqrt(weights)
            slopes = np.linalg.lstsq((controls * root).T, (scores * root).T)[0].T
            share = weights.sum() / (all_weights @ self.moments[0])
            result = share * slopes @ (self.moments * all_weights)
            scores = adjust_for_leverage(scores - slopes @ controls, controls, weights)
        result[:, self.positions] += scores * weights
        return result


def adjust_for_leverage(residuals: Array, design: Array, weights: Array) -> Array:
    """Inflate residuals by 1 / (1 − h), as HC3 does. That matters in a small sub-study."""
    return residuals / (1 - np.minimum(hat_values(design, weights), _MAX_LEVERAGE))


class Stack:
    """The error model as fitted so far. A step calls ``assign`` with its root, and then ``add``."""

    def __init__(self, rows: Rows, parameters: ErrorParameters) -> None:
        self.rows = rows
        self.parameters = parameters
        self.estimated: list[Estimated] = []
        self.decisions: list[Decision] = []
        #: Assumptions for the summary to state, each with its noisy variable.
        self.notes: list[tuple[int, str]] = []
        #: As in ``Estimation``.
        self.has_precaution = False

    def members(self, mask: Array) -> Members:
        positions = np.flatnonzero(mask & (self.rows.weights > 0))
        return Members(positions, self.rows[positions])

    def assign(self, entries: list[Entry], values: Array | list[float]) -> None:
        changed = {entry.array: getattr(self.parameters, entry.array).copy() for entry in entries}
        for entry, value in zip(entries, values, strict=True):
            changed[entry.array][entry.index] += value - entry.value(self.parameters)
        self.parameters = replace(self.parameters, **changed)

    def add(
        self,
        entries: list[Entry],
        scores: Scores,
        members: Members,
        variables: set[int],
        bread: Array | None = None,
        terms: Array | None = None,
    ) -> None:
        """Record the influences on a block of entries, which must already be at their root.

        The scores depend on no earlier parameters but those of ``variables``. ``bread`` is −A_bb⁻¹,
        if that is known. For a regression, ``terms`` is its design, which gives the rows' leverage.
        """
        report("Estimating the error", f"parameter {len(self.estimated) + 1:,}")

        row_scores = scores(self.parameters)
        if terms is not None:
            row_scores = adjust_for_leverage(row_scores, terms, members.rows.weights)
        total = members.contributions(row_scores, self.rows.weights)
        earlier = [
            each
            for each in self.estimated
            if each.entry.variable in variables and self._can_affect(each.entry, entries[0])
        ]
        if earlier:
            slopes = self._jacobian([each.entry for each in earlier], scores, members.rows)
            total += slopes @ [each.influence for each in earlier]
        if bread is None:
            # Scale the rows and the columns, so that the rank does not depend on the units.
            units = np.array([entry.unit for entry in entries])
            jacobian = self._jacobian(entries, scores, members.rows) * units
            norms = np.linalg.norm(jacobian, axis=1) + 1e-300
            bread = -units[:, None] * np.linalg.pinv(jacobian / norms[:, None], rtol=1e-9) / norms
        for entry, influence in zip(entries, bread @ total, strict=True):
            chi_squared = self._is_chi_squared(entry, members)
            self.estimated.append(Estimated(entry, members.positions, influence, chi_squared))

    def _jacobian(self, entries: list[Entry], scores: Scores, rows: Rows) -> Array:
        """Differentiate the scores' weighted sum, which gives the shape (scores, entries).

        A column's shift by a covariate acts on each row as its constant shift does, times that
        row's covariate. So one difference serves all of a column's shifts.
        """
        parameters = self.parameters

        def by_row(entry: Entry) -> Array:
            step = _DIFFERENCE_STEP * entry.unit
            above = scores(entry.moved(parameters, step))
            return (above - scores(entry.moved(parameters, -step))) * (rows.weights / (2 * step))

        columns = dict[int, Array]()
        shifts = defaultdict[int, list[int]](list)
        for j, entry in enumerate(entries):
            if entry.array == "shifts":
                shifts[entry.index[0]].append(j)
            else:
                columns[j] = by_row(entry).sum(axis=1)
        for column, positions in shifts.items():
            constant = replace(entries[positions[0]], index=(column, 0))
            design = rows.design(parameters, [entries[j].index[1] for j in positions])
            columns.update(zip(positions, np.nan_to_num(design) @ by_row(constant).T, strict=True))
        return np.column_stack([columns[j] for j in range(len(entries))])

    def _can_affect(self, earlier: Entry, later: Entry) -> bool:
        """A biased reading's parameters enter no equation for other columns' parameters."""
        if not later.columns:
            return True
        roles = self.rows.layout.roles
        return all(roles[column] != Role.BIASED for column in earlier.columns - later.columns)

    def _is_chi_squared(self, entry: Entry, members: Members) -> bool:
        """Whether an entry is a baseline variance whose sampling error nothing else offsets.

        Raking makes the regression beside it offset that error. With a single reference in X's own
        rows, the reading's variance in those rows does. Beside an occasion's ratio, it is no longer
        a mean of squares.
        """
        if not entry.is_logarithm or entry.index[1] != BASELINE or members.moments is not None:
            return False
        if self.parameters.log_variances[entry.index[0], OCCASION].any():
            return False
        is_instrumented = entry.variable in self.parameters.single_reference
        return not (is_instrumented and members.rows.internal.all())
