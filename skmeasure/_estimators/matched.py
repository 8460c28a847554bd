"""Conditional logistic regression."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._decision import Decision
from .._docstrings import documented
from .._inference.solving import Solved
from .._input.follow_up import read_cases, read_groups, read_sets, refuse_split_sets
from .._input.large_sets import ROWS_OF_LARGE_SETS, with_large_sets_as_rows
from .._input.model_spec import ModelSpec
from .._input.readings import Readings
from .._input.resolve import SpecialColumns
from .._input.sampling import Sampling
from .._input.survey_design import read_sampling
from .._input.table import Table
from .._methods.limits import refuse_large_sets
from .._methods.method import Method
from .._model.family import Family
from .._model.hazards import MATCHED
from .._model.outcome import Outcome
from .._numerics.batched import Array
from .._study.study import Study
from .._thresholds import LARGE_SET_CASES
from .parameters import require, with_parameters
from .risk_sets import RiskSetModel


@documented
@with_parameters
class ConditionalLogit(RiskSetModel):
    """Conditional logistic regression, for matched and nested case-control studies.

    y marks the cases, as the class that sorts last, unless that is a word such as "control". A set
    may have any numbers of cases and controls, and its likelihood is the exact conditional one. The
    methods are those of :class:`CoxRegressor`. With Δ = W + yΣβ, the default solves::

        Σᵢ (Δᵢ − Σβ)(yᵢ − πᵢ) = 0

    Here πᵢ is the probability that row i is a case, given its set's number of cases, when each row
    has the odds exp(βᵀΔ − ½ βᵀΣβ).

    Parameters
    ----------
    sets : str or int
        The column of X that names each row's matched set.

    References
    ----------
    {Carroll}

    Examples
    --------
    The true coefficients are 1 and 0.5.

    >>> import skmeasure as sm
    >>> data = sm.datasets.make_matched(10_000, random_state=0)
    >>> model = sm.ConditionalLogit(error_variance={0: 0.3}, sets=2).fit(data.data, data.target)
    >>> model.coef_.round(2), model.naive_estimates_.round(2)
    (array([0.98, 0.48]), array([0.71, 0.51]))
    """

    sets: Any = None

    def _family(self) -> Family:
        return MATCHED

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require(self.sets is not None, "sets", self.sets, "the column of X that names the sets")
        require(
            self.cov_type != "frequency",
            "cov_type",
            self.cov_type,
            "'auto' or 'linearized', so repeat a counted set under new labels",
        )

    def _special_columns(self) -> SpecialColumns:
        return replace(super()._special_columns(), sets=self.sets, has_intercept=False)

    def _groups_as_clusters(self, table: Table, position: int, sampling: Sampling) -> Array:
        sets = read_groups(table, position)[0]
        if not np.ptp(sets[sampling.weights > 0]):
            raise ValueError(
                f"{table.names[position]!r} names only one set, so nothing is matched. Name the "
                "column that a case shares with its controls, or use MeasurementErrorClassifier."
            )
        refuse_split_sets(sets, sampling)
        return sets

    def _sampling_given(self, outcome: Outcome, sampling: Sampling) -> Sampling:
        """Take the rows of large sets as independent units. Only y shows which sets are large."""
        assert sampling.clusters is not None
        has_long_sets = np.bincount(sampling.clusters).max() >= 2 * LARGE_SET_CASES
        if sampling.cluster_kind == "sets" and has_long_sets:
            return with_large_sets_as_rows(sampling, outcome)
        return sampling

    def _solve(self, study: Study, method: Method[Any]) -> Solved[Any]:
        solved = super()._solve(study, method)
        if study.sampling.cluster_kind != ROWS_OF_LARGE_SETS:
            return solved
        decision = Decision(
            "standard errors",
            "Are some sets so large that their rows are taken as independent units?",
            "Yes",
            override="pass the sets to fit as clusters",
        )
        return replace(solved, fit=replace(solved.fit, decisions=(*solved.fit.decisions, decision)))

    def _outcome(self, y: Any, sampling: Sampling, table: Table, spec: ModelSpec) -> Outcome:
        assert spec.groups
        return read_sets(y, sampling, table, spec.groups.positions[0])

    def _prepare(self, readings: Readings, outcome: Outcome, sampling: Sampling) -> Study:
        assert outcome.follow_up
        used = sampling.weights > 0
        refuse_large_sets(outcome.follow_up[used], outcome.y[used])
        return super()._prepare(readings, outcome, sampling)

    def _held_out_outcomes(self, y: Any, weights: Array) -> Array:
        return read_cases(y, read_sampling(len(weights), weights)).y
