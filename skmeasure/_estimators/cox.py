"""Cox's proportional hazards model, and its predicted survival curves."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._checks import run_checks
from .._decision import Decision
from .._docstrings import documented, documented_for_new_rows, documented_for_true_values
from .._inference.baseline_hazard import Baseline, HazardAtKnots
from .._inference.proportional_hazards import Trends, TrendScores
from .._inference.solving import Estimate, Solved, solve_study
from .._inference.survival import risks_given_readings, survival_functions
from .._input.follow_up import read_groups, read_times, times_and_events
from .._input.model_spec import ModelSpec
from .._input.readings import find_special_column
from .._input.resolve import SpecialColumns
from .._input.sampling import Sampling
from .._input.subjects import refuse_overlaps
from .._input.survey_design import read_sampling
from .._input.table import Table, read_table
from .._methods.method import Method
from .._model.family import Family
from .._model.hazards import COX
from .._model.outcome import Outcome
from .._numerics.batched import Array
from .._study.study import Study
from .._thresholds import MANY_BASELINES, SMALL_BASELINE_GROUP
from .formulas import nan_for_gaps_in
from .parameters import with_parameters
from .risk_sets import RiskSetModel
from .study_reader import FitInput

#: The largest array of survival curves that is returned.
_MAX_BYTES = 2**31


def _curve_shape(model: "CoxRegressor", return_array: bool = False) -> tuple[int, ...]:
    return model.unique_times_.shape if return_array else ()


@documented
@with_parameters
class CoxRegressor(RiskSetModel):
    """Cox regression on covariates that were measured with error.

    The hazard is λ₀(t) exp(η). y has two columns, the time and then the event as 0 or 1, or is
    scikit-survival's structured array. The default is Tsiatis and Davidian's conditional score,
    which assumes nothing about X. With δ the event indicator, Σ the error covariance, and
    Δ = W + Σβ at a row's event but W before it, it solves::

        Σᵢ δᵢ (Wᵢ − the mean of Δ − Σβ over those at risk, by exp(βᵀΔ − ½ βᵀΣβ)) = 0

    Parameters
    ----------
    entry : str or int, optional
        A column of X with the time after which each row was at risk, on the scale of y's time.
        With ``subjects``, a person may have a row for each stretch of time, with its covariates.
    baseline : str or int, optional
        A column of X whose groups each have a separate baseline hazard.

    Attributes
    ----------
    unique_times_ : ndarray of shape (n_times,)
        The distinct times in y.

    References
    ----------
    {Carroll}

    Examples
    --------
    The true coefficients are 1 and 0.5.

    >>> import skmeasure as sm
    >>> data = sm.datasets.make_cohort(20_000, random_state=0)
    >>> model = sm.CoxRegressor(error_variance=[0.3, 0]).fit(data.data, data.target)
    >>> model.coef_.round(2), model.naive_estimates_.round(2)
    (array([1.  , 0.48]), array([0.77, 0.49]))
    """

    entry: Any = None
    baseline: Any = None

    def _family(self) -> Family:
        return COX

    def _special_columns(self) -> SpecialColumns:
        return replace(
            super()._special_columns(),
            entry=self.entry,
            baseline=self.baseline,
            has_intercept=False,
        )

    def _groups_as_clusters(self, table: Table, position: int, sampling: Sampling) -> Array | None:
        groups = read_groups(table, position)[0]
        n_groups = len(np.unique(groups))
        many = n_groups >= MANY_BASELINES
        small = sampling.n_subjects < SMALL_BASELINE_GROUP * n_groups
        return groups if many and small and self.cov_type != "frequency" else None

    def _solve(self, study: Study, method: Method[Any]) -> Solved[Any]:
        solved = super()._solve(study, method)
        sampling = study.sampling
        has_user_clusters = sampling.clusters is not None and sampling.cluster_kind == "clusters"
        if self.baseline is None or has_user_clusters or self.cov_type == "frequency":
            return solved
        decisions = (*solved.fit.decisions, _clustering_decision(study))
        return replace(solved, fit=replace(solved.fit, decisions=decisions))

    def _outcome(self, y: Any, sampling: Sampling, table: Table, spec: ModelSpec) -> Outcome:
        entry = spec.entry.positions[0] if spec.entry else None
        groups = spec.groups.positions[0] if spec.groups else None
        outcome = read_times(y, sampling, table, entry, groups)
        assert outcome.follow_up
        refuse_overlaps(table, spec, sampling, outcome.follow_up)
        return outcome

    def _held_out_outcomes(self, y: Any, weights: Array) -> Array:
        return times_and_events(y, read_sampling(len(weights), weights))[1]

    def _further_statistics(self, estimate: Estimate) -> HazardAtKnots:
        return HazardAtKnots(estimate)

    def _keep(self, solved: Solved[Any]) -> None:
        super()._keep(solved)
        self._baseline = Baseline.of(solved)
        self.unique_times_ = self._baseline.times

    def _trends(self, table: Table, y: Any, design: dict[str, Any]) -> Trends:
        """Fit these rows again, by the same method, and score each term's trend in time."""
        self._refuse_refit()
        if self._chooses:
            assert isinstance(self.estimator_, CoxRegressor)
            return self.estimator_._trends(table, y, design)
        given = FitInput(table, self._fit.builder.spec, y, design, steps=[])
        with self._advising(given), self._checking(given) as context:
            run_checks(context, ("alignment", "censored"))
            study = self._for_method(context.study)
            return Trends.of(solve_study(study, self._method(), self._control(), TrendScores))

    def _baseline_groups(self, table: Table) -> Array:
        """Give each row's position among the baseline hazards."""
        predictor = self._fit.builder.spec.groups
        position = find_special_column(table, predictor, self._header) if predictor else None
        if predictor and position is None:
            raise ValueError(
                f"X lacks {predictor.name!r}, which says which baseline a row has. Add it."
            )
        return self._baseline.positions(*read_groups(table, position))

    def _curves(
        self, table: Table, distributions: Iterator[tuple[Array, Array]], as_array: bool
    ) -> Array:
        """Average each row's curve over its distribution of exp(η): values and their weights."""
        groups = self._baseline_groups(table)
        if as_array and 8 * table.shape[0] * len(self.unique_times_) > _MAX_BYTES:
            raise ValueError(
                f"{table.shape[0]:,} rows at {len(self.unique_times_):,} times would pass the "
                "limit of 2 GB. Without return_array, call each curve at the times that you need."
            )
        curves = survival_functions(self._baseline, groups, distributions)
        return np.array([curve.y for curve in curves]) if as_array else curves

    @documented_for_new_rows
    @nan_for_gaps_in(_curve_shape)
    def predict_survival_function(self, X: Any, return_array: bool = False) -> Array:
        """Predict the survival curves of noisy rows.

        A curve starts at time 0, and holds its row's covariates fixed, even if the fit's changed.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_times)
            Each curve is averaged over the true values given its row. Call one with times, or read
            its ``x`` and ``y``.
        """
        table = self._new_rows(X)
        fit = self._fit
        if fit.prediction_rule is None:
            distributions = _point_masses(self._predictions(self._read(table)))
        else:
            distributions = risks_given_readings(
                fit, fit.builder.prediction_block(self._measure(table))
            )
        return self._curves(table, distributions, return_array)

    @documented_for_true_values
    @nan_for_gaps_in(_curve_shape)
    def predict_survival_function_exact(self, X: Any, return_array: bool = False) -> Array:
        """Predict the survival curves for rows of true values.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_times)
            As :meth:`predict_survival_function` gives.
        """
        risks = self._exact_predictions(X)
        table = read_table(self._columns_for(X, true_values=True), labels=self._fitted_spec.labels)
        return self._curves(table, _point_masses(risks), return_array)


def _clustering_decision(study: Study) -> Decision:
    """Record whether the groups that share a baseline hazard were taken as clusters."""
    groups = study.builder.spec.groups
    assert groups
    assert study.outcome.follow_up
    n_groups = len(study.outcome.follow_up.labels)
    question = "Are its groups so many and so small that they are taken as clusters?"
    are_clusters = study.sampling.cluster_kind == "sets"
    decision = Decision(groups.name, question, "Yes" if are_clusters else "No")
    if n_groups > 1 and not are_clusters:
        position = groups.positions[0]
        column = f"X[:, {position}]" if groups.name == f"x{position}" else f"X[{groups.name!r}]"
        decision = replace(decision, override=f"pass clusters={column} to fit")
    if n_groups < MANY_BASELINES:
        return replace(decision, test="groups", statistic=n_groups, threshold=MANY_BASELINES)
    size = study.sampling.n_subjects / n_groups
    test = f"mean {'rows' if study.sampling.subjects is None else 'subjects'} in a group"
    return replace(decision, test=test, statistic=size, threshold=SMALL_BASELINE_GROUP)


def _point_masses(risks: Array) -> Iterator[tuple[Array, Array]]:
    return zip(risks[:, None], np.ones((len(risks), 1)), strict=True)
