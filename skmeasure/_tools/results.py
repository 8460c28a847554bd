"""The one interface through which the tools and the plots read a fitted model.

No other module of theirs touches an estimator's or a pipeline's private attributes.

A *column* is how the user refers to a *predictor*: by a label, a position, or the name of a set of
replicates. A predictor gives the model one *variable*, or one dummy for each level but the first.
A *point* holds a true value of every variable, and the *terms* are functions of a point.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._checks.cut_off import SHARP_END
from .._checks.growing import AS_MULTIPLICATIVE
from .._error_model.substudies.rows import Rows
from .._estimators.base import MeasurementErrorEstimator
from .._estimators.choice import ChoosingEstimator
from .._estimators.cox import CoxRegressor
from .._estimators.error_description import reference_names
from .._estimators.fitted import REFIT_WITHOUT_DESIGN
from .._estimators.summary import summarise
from .._formula.written_terms import WrittenTerms
from .._inference.baseline_hazard import Baseline
from .._inference.marginal import Intervention
from .._inference.point_estimates import PointEstimates
from .._inference.proportional_hazards import Trends
from .._inference.true_distribution import Distribution, SamplingError
from .._input.column import is_missing, read_labels
from .._input.copies import COPIED_IN_CLUSTERS, with_copies
from .._input.error_specs import EXACT
from .._input.predictor import Predictor
from .._input.resolve import unscaled
from .._input.survey_design import read_sampling
from .._input.table import Table
from .._input.weights import read_weights
from .._model.outcome import Outcome
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._pipeline.pipeline import MeasurementPipeline
from .._text import level_key, listing, without_stand_ins
from ..error_statements import Column, Multiplicative, ScaledError
from ..report import Report
from .variable import Variable


def final_step(model: Any) -> Any:
    """Return the estimator at the end of a pipeline, or the model itself."""
    if isinstance(model, Pipeline):
        return final_step(model[-1])
    if not isinstance(model, MeasurementErrorEstimator):
        raise TypeError(
            "This needs one of skmeasure's estimators, or a pipeline that ends in one; got "
            f"{type(model).__name__}. After a search, pass its best_estimator_."
        )
    return model


def method_label(model: Any) -> str:
    """Name a model's method, as a table of several models shows it."""
    return str(final_step(model)._label)


def chooses_method(model: Any) -> bool:
    estimator = final_step(model)
    return isinstance(estimator, ChoosingEstimator) and estimator._chooses


def stop_at_estimates(model: Any) -> None:
    """Make a model's ``fit`` raise ``Stopped``, with its coefficients, before any further work."""
    final_step(model)._estimates_only = True


def separate_cuts(model: Any) -> None:
    """Make a model of grades fit each cut its own slopes. It must not choose its method."""
    final_step(model)._has_separate_cuts = True


def require_design(model: Any, advice: str = REFIT_WITHOUT_DESIGN, /, **design: Any) -> None:
    """Refuse a call that lacks the weights, clusters or strata of the model's fit, if it has one.

    ``advice`` says how to leave them out on purpose.
    """
    final_step(model)._require_design(advice, **design)


def without_formula(model: Any, X: Any, y: Any, design: dict[str, Any]) -> tuple[Any, ...]:
    """Give a model, X, y and the design that state the same fit, with any formula spelled out."""
    if getattr(model, "formula", None) is not None:
        return model._without_formula(X, y, design)
    if y is None:
        raise ValueError("This needs y, unless the model has a formula.")
    return model, X, y, design


class Results:
    """A fitted estimator, or a fitted pipeline that ends in one.

    With ``naive=True``, the estimates are those of its fit that ignores the measurement error.
    Where y has several classes, ``outcome`` is the one whose linear predictor is "η".
    """

    def __init__(self, model: Any, naive: bool = False, outcome: Any = None) -> None:
        self.model = model
        self.outcome = outcome
        self._is_naive = naive
        self.estimator: MeasurementErrorEstimator = final_step(model)
        check_is_fitted(model)
        self._fit = self.estimator._fit.as_naive if naive else self.estimator._fit
        distributions = self.estimator._distributions
        self._distributions = distributions.naive if naive else distributions.true
        self._has_steps = isinstance(model, Pipeline) and len(model) > 1
        self._is_plain_pipeline = self._has_steps and not isinstance(model, MeasurementPipeline)
        self.family = self._fit.builder.family
        self.terms = self._fit.builder.terms
        self.layout = self._fit.units.layout
        #: The predictors as they reached the estimator, after any steps of a pipeline.
        self.spec = self._fit.builder.spec
        self.error_parameters = self._fit.builder.parameters
        self.description = self.estimator._description
        self.outcome_name = self.estimator._outcome_name
        recipe = self.estimator._recipe
        self.written = recipe.written if recipe else WrittenTerms()
        self.is_linearized = self._fit.linearized
        self.n_rows = self._fit.n_rows
        self.has_lasso = self._fit.has_lasso
        #: Which of "sample_weight", "clusters" and "strata" the fit had.
        self.design_given = self._fit.design_given

    @property
    def has_unstated_limits(self) -> bool:
        """Whether the fit treated some readings as censored of its own accord."""
        decisions = self._fit.decisions
        return any(d.question == SHARP_END and d.answer.startswith("Yes") for d in decisions)

    @property
    def has_uncertain_figures(self) -> bool:
        """Whether a sensitivity or a specificity was stated as a distribution."""
        errors = self.spec.misclassified.values()
        return any(error.stated and error.stated.is_uncertain for error in errors)

    @property
    def has_copies_in_clusters(self) -> bool:
        """Whether the fit needed its clusters to tell which readings are copies."""
        return any(decision.question == COPIED_IN_CLUSTERS for decision in self._fit.decisions)

    @property
    def error_as_fitted(self) -> Any:
        """The stated ``error_variance``, with any error that the fit took as multiplicative."""
        names = {d.subject for d in self._fit.decisions if d.question == AS_MULTIPLICATIVE}
        if not names:
            return self.estimator.error_variance
        stated, factor = unscaled(self.estimator.error_variance)
        stated = {
            key: Multiplicative(each) if key in names else each for key, each in stated.items()
        }
        return stated if factor == 1 else ScaledError(stated, factor)

    def as_naive(self) -> "Results":
        return Results(self.model, naive=True, outcome=self.outcome)

    # Classes

    def of_class(self, outcome: Any) -> "Results":
        if outcome is not None:
            self.layout.predictor_of(outcome)
        return Results(self.model, self._is_naive, outcome)

    @property
    def compared_classes(self) -> list[Any]:
        """The classes that have effects of their own: all but the reference, and no grade."""
        return list(self.layout.labels[1:]) if self.layout.has_reference else []

    def classes(self, outcome: Any = None) -> dict[Any, int]:
        """Map each of several classes, or only this one, to its code. Two classes give none."""
        comparisons = self._fit.builder.comparisons
        if comparisons is None or self.layout.is_single:
            self.of_class(outcome)
            return {}
        codes = {label: code for code, label in enumerate(comparisons.classes.tolist())}
        if outcome is not None and outcome not in codes:
            raise ValueError(f"outcome must be one of {listing(codes)}; got {outcome!r}.")
        return codes if outcome is None else {outcome: codes[outcome]}

    def class_log_odds(self, design: Array, code: int) -> Wald:
        """Estimate the log odds of a class against all the others, by the delta method."""
        positions = self.layout.positions
        logs, slopes = self._fit.class_probabilities(self._fit.coef[positions] @ design.T)
        others = np.delete(logs, code, axis=0)
        slopes = slopes[code] - np.sum(softmax(others, 0)[:, None] * np.delete(slopes, code, 0), 0)
        gradients = np.zeros((len(design), len(self._fit.coef)))
        for of_predictor, slope in zip(positions, slopes, strict=True):
            gradients[:, of_predictor] += slope[:, None] * design
        wald = self.contrast_of_coefficients(gradients)
        return replace(wald, estimates=logs[code] - logsumexp(others, axis=0))

    # Estimates

    @property
    def coefficients(self) -> Wald:
        """One estimate for each of ``terms``, which begin with an intercept in every family.

        With several classes there are more, as ``layout`` arranges them.
        """
        return self._fit.wald

    @property
    def reported(self) -> Array:
        """The positions of the terms that the user sees: all but a Cox model's intercept."""
        return self._fit.units.reported

    @property
    def reported_names(self) -> list[str]:
        names = self._fit.units.names
        return [names[j] for j in self.reported]

    @property
    def reported_estimates(self) -> Array:
        return self.coefficients.estimates[self.reported]

    @property
    def between_sets(self) -> Array | None:
        """A square root of the reported terms' covariance between chained matched sets."""
        root = self._fit.sandwich.between_sets
        return None if root is None else self._fit.units.shift(root)[self.reported]

    @property
    def point_estimates(self) -> PointEstimates:
        fit = self._fit
        return PointEstimates(fit.builder, fit.units, fit.estimated, fit.status)

    @property
    def reference_names(self) -> dict[str, str]:
        """By predictor, the name of any reference instrument in whose units its effect is."""
        return reference_names(self.estimator._training_fit.builder)

    def design(self, points: Array, leave_out: tuple[int, ...] = ()) -> Array:
        """Evaluate the standardised terms, from shape (points, variables) to (points, terms).

        A term is a product of one factor for each variable. Those of ``leave_out`` are taken as 1.
        """
        return self.terms.design(self.terms.standardised(points.T, leave_out), leave_out).T

    def factors(self, variable: Variable, values: Array) -> Array:
        """Return one variable's factor in each term, with shape (values, terms)."""
        points = np.tile(self.estimator.variable_means_, (len(values), 1))
        points[:, variable.position] = variable.to_model(values)
        others = tuple(j for j in range(points.shape[1]) if j != variable.position)
        return self.design(points, others)

    @property
    def slopes(self) -> Array:
        """The change in η for a unit of each column of ``design``."""
        predictor = 0 if self.outcome is None else self.layout.predictor_of(self.outcome)
        terms = self.layout.lifted(np.eye(len(self.terms.names)), predictor)
        return self.family.scale * terms @ self._fit.coef

    def contrast(self, combinations: Array) -> Wald:
        """Estimate η for combinations of the rows of ``design``. Refuse if any is not estimable."""
        return self.contrast_of_coefficients(self.layout.lifted_for(combinations, self.outcome))

    def contrast_of_coefficients(self, combinations: Array) -> Wald:
        """Do as ``contrast``, for combinations of the coefficients of all the classes."""
        self.estimator._require_estimable(combinations)
        return self._fit.contrast(combinations)

    def estimable(self, combinations: Array) -> Array:
        """Mark the combinations of all the coefficients that rest on no redundant term."""
        return self._fit.units.estimable(combinations)

    def contrast_or_nan(self, combinations: Array) -> Wald:
        """Do as ``contrast``, but give NaN for the combinations that are not estimable."""
        combinations = self.layout.lifted_for(combinations, self.outcome)
        wald = self._fit.contrast(combinations)
        aliased = ~self.estimable(combinations)
        wald.estimates[aliased] = wald.covariance[aliased] = wald.covariance[:, aliased] = np.nan
        return wald

    def with_error(self, wald: Wald, combinations: Array, error: SamplingError) -> Wald:
        """Add to some contrasts the sampling error of their combinations, which were estimated."""
        covariance = wald.covariance + error.covariance
        if error.with_coefficients is not None:
            combinations = self.layout.lifted_for(combinations, self.outcome)
            gradients = self.family.scale * combinations[:, self._fit.units.kept]
            shared = gradients @ error.with_coefficients.T
            covariance += shared + shared.T
        return replace(wald, covariance=covariance, shifts=wald.shifts + error.shifts)

    def summary(
        self, wald: Wald, naive: Array, header: list[str], footer: list[str], level: float
    ) -> Report:
        """Tabulate other estimates of this model's terms, as its own summary would."""
        return summarise(self._fit, wald, naive, header, footer, level)

    # The user's columns

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        """The predictors as the user gave them. A plain Pipeline knows only its last step's."""
        if self._has_steps and isinstance(self.model, MeasurementPipeline):
            return self.model._translation.spec.predictors
        return self.spec.predictors

    def as_list(self, columns: Any) -> list[Any]:
        """List the user's one column or several. A tuple may be a single column's label."""
        is_label = isinstance(columns, tuple) and self.estimator._header.find(columns) is not None
        is_list = isinstance(columns, list | np.ndarray | set | tuple) and not is_label
        return list(columns) if is_list else [columns]

    def in_known_units(self) -> "Results":
        """Return the last step of a plain Pipeline, which does not know its raw units, or self."""
        return Results(self.estimator) if self._is_plain_pipeline else self

    def require_standard_errors(self, needer: str) -> None:
        self.estimator._require_standard_errors(needer)

    def refuse_plain_pipeline(self) -> None:
        if self._is_plain_pipeline:
            raise ValueError(
                "A plain Pipeline does not know its columns' raw units. Build it with "
                "skmeasure.make_pipeline, or pass its last step and use the transformed units."
            )

    def predictor(self, column: Column) -> Predictor:
        """Find a column among the predictors as the user gave them."""
        self.refuse_plain_pipeline()
        if self._has_steps:
            return self.model._translation.spec.predictor(self.model._header, column)
        name = self.written.predictor(column)
        if name is None or name == column:
            return self.spec.predictor(self.estimator._header, column)
        formula = self.spec.formula
        position = [predictor.name for predictor in self.spec.predictors].index(name)
        if position in formula.curves or name in self.written.quadratic:
            raise ValueError(
                f"{column} is a function of {name!r}, and this takes that column's own values. "
                f"Name {name!r}, and give any values in its units."
            )
        return self.spec.predictors[position]

    def owner(self, column: Column) -> Predictor:
        """Find the predictor of a column, or that of a formula's term such as "log(x)"."""
        return self.predictor(self.written.predictor(column) or column)

    def written_terms(self, name: Any) -> list[int]:
        """Find the terms that a formula's term gives, unless the name is that of a predictor."""
        is_predictor = isinstance(name, str) and name in self.written.effects
        return [] if is_predictor else self.written.positions(name, self.spec, self.terms)

    def variable(self, column: Column) -> Variable:
        """Find the variable of a numeric column, or a dummy by its name."""
        names = self.spec.variables
        name = name_in_model = str(column)
        intercept, slope = 0.0, 1.0
        if column not in names or isinstance(self.model, Pipeline):
            predictor = self.predictor(column)
            name = name_in_model = predictor.name
            if predictor.levels is not None:
                raise ValueError(f"{name!r} holds text. Compare its levels with odds_ratio.")
            if self._has_steps:
                name_in_model, intercept, slope = self.model.locate(column)
        position = names.index(name_in_model)
        owner = self.spec.predictors[self.spec.owners[position]]
        self.estimator._refuse_entangled(owner.name)
        return Variable(name, position, intercept, slope, self.estimator, self.terms, owner)

    def output(self, position: int) -> Variable:
        """Return a variable in the units in which it reached the estimator."""
        owner = self.spec.predictors[self.spec.owners[position]]
        name = self.spec.variables[position]
        return Variable(name, position, 0.0, 1.0, self.estimator, self.terms, owner)

    def logged_output(self, column: Column) -> tuple[Variable, float, float] | None:
        """Find the variable that a pipeline makes a + b log(column), if any, with a and b."""
        if not self._has_steps:
            return None
        translation = self.model._translation
        route = translation.routes.get(self.predictor(column).positions[0])
        name = translation.names[route.outputs[0]] if route and route.log_rescaling else None
        if name not in self.spec.variables:
            return None
        intercept, slope = route.log_rescaling
        return self.output(self.spec.variables.index(name)), intercept, slope

    def variables_of(self, column: Column) -> set[int]:
        """Return the positions of the variables that a column determines."""
        levels = self.predictor(column).levels
        return set(self.settings(column, 0.0 if levels is None else levels[0]))

    def settings(self, column: Column, value: Any) -> dict[int, float]:
        """Return the variables' values, by position, when a column has this value or level."""
        is_dummy = column in self.spec.variables and all(
            column != predictor.name for predictor in self.spec.predictors
        )
        if is_dummy or self.predictor(column).levels is None:
            variable = self.variable(column)
            return {variable.position: float(variable.to_model(value))}
        predictor = self.predictor(column)
        self.estimator._refuse_entangled(predictor.name)
        level = _level(predictor, value)
        # A pipeline's steps may have encoded the category as several columns.
        is_encoded = self._has_steps and predictor.error == EXACT
        outputs = (
            self.model.levels_[predictor.name][level] if is_encoded else {predictor.name: level}
        )
        settings: dict[int, float] = {}
        for j, output in enumerate(self.spec.predictors):
            if output.name in outputs:
                values = _coded(output, outputs[output.name])
                settings.update(zip(self.spec.variables_of(j), values, strict=True))
        return settings

    def points(self, column: Column, values: Any, at: Mapping[Column, Any] | None) -> Array:
        """Return a point for each value. Other columns are as in ``at``, or at their means."""
        points = np.tile(self.estimator.variable_means_, (len(values), 1))
        for other, value in (at or {}).items():
            assign(points, self.settings(other, value))
        for point, value in zip(points, values, strict=True):
            assign(point, self.settings(column, value))
        if not np.isfinite(points).all():
            raise ValueError("The values at which to compute an effect must be finite.")
        return points

    def distribution(self, variable: Variable) -> Distribution:
        """Return a variable's distribution in the sampled population, in the model's units."""
        own = self.layout.positions[:, self.terms.holding(variable.position)]
        is_left_out = self.has_lasso and not self._fit.coef[own].any()
        if is_left_out and variable.position not in self._distributions:
            raise ValueError(
                f"The L1 penalty left {variable.name!r} out, so it has no effect, and the fit did "
                "not keep its distribution. Ask about a column whose coefficient is not zero."
            )
        if variable.position not in self._distributions:
            raise ValueError(
                f"{variable.name!r} has no more than two values, so it has no quantiles. Take it "
                "out of quantiles; its row compares those values."
            )
        return self._distributions[variable.position]

    # New rows

    def design_of(self, X: Any, **design: Any) -> dict[str, Any]:
        """Add the design's columns that a formula's model names. Rows with gaps get no weight."""
        return self.estimator._new_design(X, **design)

    def weights_of(self, X: Any, sample_weight: Any) -> Any:
        return self.design_of(X, sample_weight=sample_weight)["sample_weight"]

    def outcome_and_weights(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any]:
        """Give new rows' y and weights, which a formula takes from X. Otherwise y may be None."""
        if self.estimator.formula is None:
            return y, sample_weight
        return self.estimator._outcome_and_weights(X, y, sample_weight)

    def read_rows(self, X: Any, sample_weight: Any) -> Table:
        """Read the user's rows as the estimator receives them."""
        if isinstance(self.model, MeasurementPipeline):
            X = self.model.restate(X, sample_weight)
        return self.estimator._new_rows(X, sample_weight)

    def readings(self, table: Table, variable: Variable, sample_weight: Any) -> tuple[Array, Array]:
        """Return a variable's readings and their weights, for the rows that have both."""
        weights = read_weights(table.shape[0], sample_weight)
        with without_stand_ins(weights):
            readings = self.estimator._readings(table)[:, variable.position]
        kept = np.isfinite(readings) & (weights > 0)
        return variable.to_user(readings[kept]), weights[kept]

    def true_density(
        self, table: Table, variable: Variable, values: Array, sample_weight: Any
    ) -> Array:
        """Return a variable's deconvolved density at these values, in the user's units."""
        name = self.spec.variables[variable.position]
        points = variable.to_model(values)
        return abs(variable.slope) * self.estimator._true_density(
            table, name, points, sample_weight
        )

    def intervention(self, table: Table, weights: Array, variables: set[int]) -> Intervention:
        """Prepare to predict these rows with some variables set to other true values."""
        for j in variables:
            owner = self.spec.predictors[self.spec.owners[j]]
            self.estimator._refuse_entangled(owner.name, across_strata=True)
        with without_stand_ins(weights):
            readings = self.estimator._read(table, self.estimator._takes_gaps)
        # A population's risk is that of the classes as they were sampled, whatever their weights.
        return Intervention(self._fit.unweighted, readings, weights, frozenset(variables))

    # Cox models

    @property
    def has_baseline(self) -> bool:
        return isinstance(self.estimator, CoxRegressor)

    @property
    def _cox(self) -> CoxRegressor:
        assert isinstance(self.estimator, CoxRegressor)
        return self.estimator

    @property
    def baseline(self) -> Baseline:
        return self._cox._baseline

    def baseline_groups(self, table: Table, weights: Array) -> Array:
        """Give each row's position among the baseline hazards. One without weight may lack it."""
        used = weights > 0
        groups = np.zeros(len(weights), int)
        groups[used] = self._cox._baseline_groups(table.take(used))
        return groups

    def entries(self, table: Table) -> Array:
        """Return each row's time of entry, which is NaN if the table lacks it."""
        entry = self.spec.entry
        return table.numbers(entry.positions[0], gaps=True) if entry else np.zeros(table.shape[0])

    def trends(self, X: Any, y: Any, design: dict[str, Any]) -> Trends:
        """Fit again, and score each term's trend in time."""
        if self._is_plain_pipeline:
            X = self.model[:-1].transform(X)
        if self.estimator.formula is not None:
            _, _, y, design = self.estimator._without_formula(X, y, design)
        return self._cox._trends(self.read_rows(X, design["sample_weight"]), y, design)

    # Sub-studies and units

    def substudy_rows(self, table: Table, y: Any, sample_weight: Any) -> Rows:
        """Return the rows with weight, then any external sample. Without y, all have its mean."""
        weights = read_weights(table.shape[0], sample_weight)
        used = weights > 0
        table = table.take(used)
        readings = self.estimator._read(table, gaps=True)
        if (labels := self.subjects_of(table)) is not None:
            subjects = read_labels("subjects", labels)[0]
            sampling = replace(read_sampling(len(subjects)), subjects=subjects)
            readings = with_copies(readings, Outcome(np.zeros(len(subjects))), sampling)
        outcomes = self.error_parameters.mean_outcome
        if y is not None:
            held_out = self.estimator._held_out_outcomes(y, weights)[used]
            outcomes = readings.outcome_of_readings(held_out / readings.trials)
        return Rows.of(readings.without_copies(), outcomes).with_external_samples()

    def subjects_of(self, table: Table) -> Array | None:
        """Return the labels of new rows' subjects, if the model has subjects and the rows do."""
        labels = table.labels.get(self.spec.subjects.positions[0]) if self.spec.subjects else None
        return None if labels is None or is_missing(labels).all() else labels

    def implied_clusters(self, X: Any, sample_weight: Any) -> Array | None:
        """Label the rows that belong together whatever the sampling design, if any do."""
        return self.estimator._implied_clusters(X, sample_weight)


def assign(points: Array, settings: dict[int, float]) -> None:
    """Set some variables of one point, or of several, in place."""
    points[..., list(settings)] = list(settings.values())


def _coded(predictor: Predictor, value: Any) -> list[float]:
    """Return the values of a predictor's variables: its dummies, or the number itself."""
    if not predictor.levels:
        return [float(value)]
    return [float(level == _level(predictor, value)) for level in predictor.levels[1:]]


def _level(predictor: Predictor, value: Any) -> str:
    """Find the level that a value stands for, where 1, 1.0 and True are the same."""
    levels = predictor.levels or ()
    if str(value) in levels:
        return str(value)
    by_key = {level_key(level): level for level in levels}
    if level_key(value) not in by_key:
        raise ValueError(
            f"{value!r} is not a level of {predictor.name!r} in the rows with weight, so its "
            f"effect is not estimable. Use {listing(levels, 20)}."
        )
    return by_key[level_key(value)]
