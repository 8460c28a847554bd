"""Regress the recorded level on other columns at each true level, and choose those columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy import linalg, special

from ..._decision import Decision
from ..._input.model_spec import OUTCOME, ModelSpec
from ..._numerics.batched import Array
from ..._numerics.forward_selection import Evidence, Selection, forward_select
from ..._numerics.multinomial import Multinomial, row_scores
from ..._numerics.regression import independent_terms
from ..._refusal import Refusal
from ..._text import listing
from ..._thresholds import (
    DEPENDENT_ERRORS_P,
    MIN_SINGULAR_VALUE,
    MIN_SUBSTUDY_ROWS,
    MISCLASSIFICATION_P,
    OBSERVED_SHARE,
    ROWS_PER_OUTCOME_ERROR_TERM,
    UNCORRECTED_TESTS,
)
from ..recorded import Recorded, Regressor
from .matrix import correct_first, from_logits, is_nearly_singular

#: The precision of a normal prior on each standardised slope, which keeps it finite.
_RIDGE = 0.25
_MAX_REGRESSORS = 9
_DIFFERENTIAL = "May its misclassification depend on the outcome?"
_TEST = "likelihood-ratio χ²"


def _ridge(regressors: Sequence[Regressor]) -> Array:
    return np.append(0, np.full(len(regressors) - 1, _RIDGE))


@dataclass(frozen=True)
class LevelRegression:
    """A multinomial logit of the recorded level at each true level, in the validated rows.

    Each logit gets one prior row, shared among the recorded levels, so that an empty cell has a
    positive probability.
    """

    recorded: Recorded
    #: Shape (2, rows): the recorded and the true levels.
    codes: Array
    n_levels: int
    #: The rows' weights, scaled to a mean of 1.
    weights: Array

    @property
    def df(self) -> int:
        """The number of coefficients that one regressor adds."""
        return self.n_levels * (self.n_levels - 1)

    def _data(self, regressors: list[Regressor], level: int) -> tuple[Array, Array]:
        """Return the design and the counts of a true level's rows, and then of its prior row."""
        rows = np.flatnonzero(self.codes[1] == level)
        design = np.hstack([self.recorded[rows].design(regressors), np.eye(len(regressors), 1)])
        is_recorded = self.codes[0, rows] == correct_first(self.n_levels, level)[:, None]
        prior_counts = np.full((self.n_levels, 1), 1 / self.n_levels)
        return design, np.hstack([self.weights[rows] * is_recorded, prior_counts])

    def fit(self, regressors: list[Regressor]) -> list[Multinomial]:
        return [
            Multinomial.of(*self._data(regressors, level), _ridge(regressors))
            for level in range(self.n_levels)
        ]

    def influences(
        self, regressors: list[Regressor], fits: list[Multinomial]
    ) -> tuple[Array, Array]:
        """Return the influences on the flattened coefficients of the rows, and of the priors.

        A prior counts as independent units, one for each recorded level and one for each ridge, so
        that an empty cell has a variance too.
        """
        of_rows = np.zeros((self.n_levels, fits[0].coef.size, len(self.weights)))
        of_priors = []
        ridge_scores = np.diag(np.tile(np.sqrt(_ridge(regressors)), self.n_levels - 1))
        prior_counts = np.eye(self.n_levels) / np.sqrt(self.n_levels)
        for level, fit in enumerate(fits):
            design, counts = self._data(regressors, level)
            inverse = np.linalg.inv(fit.information)
            scores = row_scores(fit.coef, design, counts)[:, :-1]
            of_rows[level][:, self.codes[1] == level] = inverse @ scores
            prior_scores = row_scores(fit.coef, np.tile(design[:, -1:], len(counts)), prior_counts)
            of_priors.append(inverse @ np.hstack([prior_scores, ridge_scores]))
        return of_rows.reshape(-1, len(self.weights)), linalg.block_diag(*of_priors)

    def is_informative(self, regressors: list[Regressor], rows: Recorded) -> bool:
        """Tell whether each of these rows' matrices is better than guessing, and not singular."""
        coef = np.array([fit.coef for fit in self.fit(regressors)])
        matrices = from_logits(coef, rows.design(regressors))
        # Guessing has a trace of 1.
        is_better = np.trace(matrices, axis1=1, axis2=2).min() > 1 + MIN_SINGULAR_VALUE
        return bool(is_better and not is_nearly_singular(matrices))

    def without_collinear(self, regressors: list[Regressor]) -> list[Regressor]:
        independent = independent_terms(self.recorded.design([(), *regressors]))
        return list(compress(regressors, independent[1:]))

    def select(
        self, included: list[Regressor], candidates: list[Regressor], p_value: float, limit: int
    ) -> Selection[Regressor]:
        """Add up to ``limit`` of the candidates by likelihood-ratio tests at this p-value."""
        threshold = special.chdtri(self.df, p_value)
        design_effect = np.mean(self.weights**2)

        def deviance(added: list[Regressor]) -> float:
            return -2 * sum(fit.log_likelihood for fit in self.fit([*included, *added]))

        def test(entered: list[Regressor]) -> dict[Regressor, Evidence]:
            remaining = [term for term in candidates if term not in (*included, *entered)]
            if not remaining:
                return {}
            null = deviance(entered)
            return {
                term: Evidence(max(null - deviance([*entered, term]), 0) / design_effect, threshold)
                for term in remaining
            }

        return forward_select(test, limit)


@dataclass
class Dependence:
    """What one variable's misclassification depends on, and the record of that choice."""

    #: The constant comes first.
    regressors: list[Regressor]
    decisions: list[Decision]
    #: Sentences for the summary.
    notes: list[str]
    #: The name of another misclassified column that it depends on, which cannot be modelled.
    linked_to: str | None = None
    #: Whether the outcome is a regressor only by default, without evidence for it.
    is_precaution: bool = False

    @classmethod
    def of(
        cls,
        regression: LevelRegression,
        spec: ModelSpec,
        owner: int,
        all_rows: Recorded,
        allows_differential: bool,
    ) -> "Dependence":
        recorded = regression.recorded
        name = spec.validated_predictors[owner].name
        owners: dict[Regressor, int] = {
            (factor,): recorded.columns[j].owner
            for j, factor in recorded.factors(regression.weights).items()
            if recorded.columns[j].owner != owner
            and np.isfinite(recorded.values[j]).mean() > OBSERVED_SHARE
        }
        misclassified = [term for term in owners if owners[term] in spec.misclassified]
        candidates = [term for term in owners if term not in misclassified]
        result = cls([()], [], [])
        differential = spec.misclassified[owner].differential
        of_outcome = [term for term in candidates if owners[term] == OUTCOME]
        if differential is True:
            # A predictor's errors then depend on the outcome, and the outcome's on every column.
            stated = [term for term in owners if OUTCOME in (owner, owners[term])]
            if not stated or any(term in misclassified for term in stated):
                raise Refusal(
                    f"differential=True for {quoted_name(spec, owner)} needs validated rows of "
                    "each class, and nothing else misclassified that its errors could depend on."
                )
            result.regressors += regression.without_collinear(stated)
        elif differential == "auto" and owner == OUTCOME and candidates:
            result._try_every_column(regression, candidates, all_rows, name)
        elif differential == "auto" and allows_differential and of_outcome:
            result._try_outcome(regression, of_outcome, all_rows, name)
        has_every_column = owner == OUTCOME and len(result.regressors) > 1
        if any(map(recorded.is_y, result.regressors)):
            candidates = [term for term in candidates if term not in of_outcome]
        if candidates and not has_every_column:
            result._select(regression, candidates, all_rows, name)
        if owner != OUTCOME and any(map(recorded.is_y, result.regressors)):
            result._give_every_class_a_term(recorded, of_outcome, all_rows, name)
        links = regression.select(result.regressors, misclassified, DEPENDENT_ERRORS_P, limit=0)
        if links.strongest and links.strongest.margin > 0:
            result.linked_to = recorded.name(max(misclassified, key=links.rejected.__getitem__))
        return result

    def _give_every_class_a_term(
        self, recorded: Recorded, of_outcome: list[Regressor], all_rows: Recorded, name: str
    ) -> None:
        """Let no class share another's errors, unless nothing shows that they differ by class."""
        if self.is_precaution:
            return
        error = f"The misclassification of {name!r}"
        chosen = recorded.coding.every_term(
            recorded.outcome_columns, all_rows.outcome_columns, error
        )
        columns = [recorded.outcome[j] for j in chosen]
        others = [term for term in self.regressors if not recorded.is_y(term)]
        self.regressors = others + [term for term in of_outcome if term[0].column in columns]

    def _try_every_column(
        self, regression: LevelRegression, columns: list[Regressor], all_rows: Recorded, name: str
    ) -> None:
        """Let the outcome's errors depend on every column, if the validated rows are enough.

        A dependence too slight for a test to find still passes into that column's coefficient.
        """
        columns = regression.without_collinear(columns)
        rows_per_term = np.bincount(regression.codes[1].astype(int)).min() / len(columns)
        if rows_per_term < ROWS_PER_OUTCOME_ERROR_TERM:
            answer = "No"
        elif not regression.is_informative([(), *columns], all_rows):
            answer = "No, as some rows' matrices would be nearly singular"
        else:
            answer = "Yes"
            self.regressors += columns
        override = f"pass differential={answer != 'Yes'} to Validation"
        self.decisions.append(
            Decision(
                name,
                "May its misclassification depend on every column, without a test?",
                answer,
                "validated rows of the rarer class, per column",
                rows_per_term,
                ROWS_PER_OUTCOME_ERROR_TERM,
                override,
            )
        )

    def _try_outcome(
        self,
        regression: LevelRegression,
        of_outcome: list[Regressor],
        all_rows: Recorded,
        name: str,
    ) -> None:
        """Let a predictor's errors depend on the outcome, if the validated rows can show that."""
        estimable = regression.recorded.outcome_terms(MIN_SUBSTUDY_ROWS)
        terms = [term for term in of_outcome if term[0].column in estimable]
        if not (terms and regression.is_informative([(), *terms], all_rows)):
            return
        level = MISCLASSIFICATION_P / len(of_outcome)
        evidence = regression.select(self.regressors, of_outcome, level, limit=0)
        assert evidence.strongest
        self.regressors += terms
        self.is_precaution = evidence.strongest.margin < 0
        override = "pass differential=False to Validation" if self.is_precaution else ""
        statistic = evidence.strongest.statistic
        self.decisions.append(
            Decision(name, _DIFFERENTIAL, "Yes, by default", _TEST, statistic, override=override)
        )

    def _select(
        self,
        regression: LevelRegression,
        candidates: list[Regressor],
        all_rows: Recorded,
        name: str,
    ) -> None:
        """Add the columns that likelihood-ratio tests find, and record what was left out."""
        recorded = regression.recorded
        level = MISCLASSIFICATION_P * min(1, UNCORRECTED_TESTS / len(candidates))
        limit = _MAX_REGRESSORS - 1 - any(map(recorded.is_y, self.regressors))
        selection = regression.select(self.regressors, candidates, level, limit)
        selected = [*self.regressors, *selection.entered]
        if selection.entered and not regression.is_informative(selected, all_rows):
            # These terms would have the study refused, which needs stronger evidence.
            selection = regression.select(self.regressors, candidates, DEPENDENT_ERRORS_P, limit)
        self.regressors += selection.entered
        of_outcome = selection.among(filter(recorded.is_y, candidates))
        of_columns = selection.among(term for term in candidates if not recorded.is_y(term))
        if of_columns.strongest:
            question = "Does its misclassification depend on other columns?"
            entered = listing(map(recorded.name, of_columns.entered))
            answer = f"Yes, on {entered}" if entered else "No"
            self.decisions.append(Decision(name, question, answer, _TEST, *of_columns.strongest))
        p_values = {
            recorded.name(term): special.chdtrc(regression.df, evidence.statistic)
            for term, evidence in selection.rejected.items()
        }
        if p_values:
            closest = min(p_values, key=p_values.__getitem__)
            self.notes.append(
                f"its errors are taken not to depend on {listing(p_values)}. The least p-value "
                f"among those is {p_values[closest]:.2g}, for {closest}."
            )
        evidence = of_outcome.strongest
        if evidence and of_outcome.entered:
            self.decisions.append(Decision(name, _DIFFERENTIAL, "Yes", _TEST, *evidence))
        elif evidence:
            override = "pass differential=True to Validation"
            self.decisions.append(Decision(name, _DIFFERENTIAL, "No", _TEST, *evidence, override))
            p_value = special.chdtrc(regression.df, evidence.statistic)
            self.notes.append(
                f"its errors are taken as non-differential (p = {p_value:.2g}). Errors that depend "
                "on the outcome can create an effect even where this test misses them. If they are "
                "plausible, pass differential=True."
            )


def quoted_name(spec: ModelSpec, owner: int) -> str:
    return "y" if owner == OUTCOME else repr(spec.predictors[owner].name)
