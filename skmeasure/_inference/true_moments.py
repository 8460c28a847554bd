"""The sampling error of the mean and the mean square of each variable that is not observed.

A marginal risk depends on the distribution of the noisy and misclassified confounders. That is
estimated from the same readings and the same error model as the coefficients, so the two errors are
correlated, and partly cancel. These two moments stand for the distribution in the sandwich.
"""

from dataclasses import dataclass

import numpy as np

from .._error_model.recorded import Recorded
from .._input.model_spec import OUTCOME
from .._input.readings import Readings
from .._model.problem import Problem
from .._numerics.batched import Array, sums_by
from .._study.design_builder import DesignBuilder
from .._study.study import Study
from .._study.two_phase import TwoPhaseStudy
from .error_slopes import weighted_sums

#: A larger error variance, in the readings' variances, is taken as this in a bounded moment.
_MAX_ERROR_RATIO = 2.0


def moment_functions(readings: Array, error: Array | float, n_moments: int = 4) -> Array:
    """Estimate x, x², and then sin x and cos x, without bias, from readings with a normal error."""
    functions = np.empty((n_moments, *readings.shape))
    functions[0] = readings
    np.square(readings, out=functions[1])
    functions[1] -= error
    if n_moments > 2:
        np.sin(readings, out=functions[2])
        np.cos(readings, out=functions[3])
        functions[2:] *= np.exp(np.minimum(error, _MAX_ERROR_RATIO) / 2)
    return functions


def row_moments(problem: Problem, n_moments: int = 4) -> Array:
    """Estimate each row's moments: (moments, noisy variables, rows).

    A Berkson error enters as a negative classical variance.
    """
    berkson = problem.model.measurement.berkson[:, None]
    by_group = [
        moment_functions(group.readings, group.error.diagonal(0, 1, 2).T - berkson, n_moments)
        for group in problem.covariate_sample.groups
    ]
    return np.concatenate(by_group, axis=2) if len(by_group) > 1 else by_group[0]


def reading_moments(problem: Problem, multipliers: Array | None) -> Array:
    """Average ``row_moments``, as ``error_slopes`` takes them."""
    sample = problem.covariate_sample
    return weighted_sums(row_moments(problem), sample.visit_weights, sample.rows, multipliers)


def latent_variables(builder: DesignBuilder) -> list[int]:
    """List the corrected variables in the methods' order, and then the validated ones."""
    spec = builder.spec
    validated = (j for p in spec.validated_predictors if p != OUTCOME for j in spec.variables_of(p))
    return list(dict.fromkeys([*builder.terms.noisy, *validated]))


def fingerprint(readings: Readings, weights: Array) -> Array:
    """Return the means of the predictors' first columns, which identify the training rows."""
    first_columns = (columns[0] for columns in readings.columns if len(columns))
    means = ((column @ weights, column) for column in first_columns)
    return np.array([m if np.isfinite(m) else np.nan_to_num(c) @ weights for m, c in means])


@dataclass(frozen=True)
class TrueMoments:
    """The error of each variable's two moments, in two parts.

    The first is their sampling error at a known error model, and the second is what estimating that
    model adds. So the statistics are in the order of the shape (2 parts, 2 moments, variables).
    """

    variables: list[int]
    covariance: Array
    fingerprint: Array


class MomentEstimator:
    """Unbiased estimates of the moments from the training rows, and their units' deviations."""

    def __init__(self, study: Study, is_wanted: bool = True) -> None:
        self.study = study
        builder = study.builder
        terms = builder.terms
        is_corrected = builder.corrects or isinstance(study, TwoPhaseStudy)
        has_confounder = len(builder.spec.predictors) > 1
        is_needed = is_wanted and is_corrected and has_confounder
        is_needed = is_needed and not study.problem.penalty.has_lasso
        self.variables = [
            j
            for j in (latent_variables(builder) if is_needed else [])
            if j in terms.noisy or (j,) in terms.products
        ]
        #: Shape (moments, sampling units): their deviations at a known error model.
        self._deviations = self._at_known_error()
        #: What an estimated error model adds: in those units, and in any independent ones, such as
        #: an external sample's.
        self._added: tuple[Array, Array] | None = None

    def _at_known_error(self) -> Array:
        study = self.study
        sampling = study.full_sampling
        if not self.variables:
            return np.zeros((0, 1))
        if isinstance(study, TwoPhaseStudy):
            influence = self._in_two_phases(study)
        else:
            parts = []
            for values, weights, rows in self._by_row(study.problem):
                values -= (values @ weights)[..., None]
                values *= weights
                parts.append(sums_by(rows, values, len(sampling.weights)))
            influence = np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
        return sampling.deviations(influence.reshape(2 * len(self.variables), -1))

    def means(self, problem: Problem, multipliers: Array | None) -> Array:
        """Return the moments in a rebuilt problem, as ``error_slopes`` takes them."""
        shape = 2 * len(self.variables), 1 if multipliers is None else len(multipliers)
        if not self.variables or isinstance(self.study, TwoPhaseStudy):
            return np.zeros(shape)
        parts = [weighted_sums(*part, multipliers) for part in self._by_row(problem)]
        return np.concatenate(parts, axis=1).reshape(shape)

    def add(self, slopes: Array, deviations: Array, independent: Array) -> None:
        """Take the slopes of ``means`` in the error parameters, and their deviations."""
        self._added = slopes @ deviations, slopes @ independent

    def covariance_with(self, deviations: Array, independent: Array | None = None) -> Array:
        """Return some estimates' covariance with both parts of the moments' error."""
        if not self.variables:
            return np.zeros((len(deviations), 0))
        at_known_error = deviations @ self._deviations.T
        added = np.zeros_like(at_known_error)
        if self._added:
            added += deviations @ self._added[0].T
        if self._added and independent is not None:
            added += independent @ self._added[1].T
        return np.hstack([at_known_error, added])

    def result(self) -> TrueMoments | None:
        if not self.variables:
            return None
        first = self.covariance_with(self._deviations)
        second = self.covariance_with(*self._added) if self._added else np.zeros_like(first)
        covariance = np.vstack([first, second])
        weights = self.study.full_sampling.weights
        return TrueMoments(self.variables, covariance, fingerprint(self.study.readings, weights))

    def _by_row(self, problem: Problem) -> list[tuple[Array, Array, Array]]:
        """List estimates of shape (2, variables, rows), with those rows' weights and positions."""
        terms = self.study.builder.terms
        parts = []
        if terms.noisy:
            sample = problem.covariate_sample
            parts.append((row_moments(problem, n_moments=2), sample.visit_weights, sample.rows))
        if dummies := [terms.products.index((j,)) for j in self.variables[len(terms.noisy) :]]:
            values = []
            for group in problem.groups:
                assert group.states
                at_levels = group.states.factors[:, dummies]
                indicators = group.states.indicators.sum(axis=1, keepdims=True)
                values.append(np.sum(indicators * np.array([at_levels, at_levels**2]), axis=1))
            parts.append((np.concatenate(values, axis=2), problem.visit_weights, problem.rows))
        return parts

    def _in_two_phases(self, study: TwoPhaseStudy) -> Array:
        """Return the influences on the mean imputation plus the validated rows' mean residual."""
        terms = study.builder.terms
        weights = study.full_sampling.weights
        rows = np.flatnonzero(study.sampling.weights)

        def powers(values: Array) -> Array:
            centred = values[self.variables] - terms.centre[self.variables, None]
            standardised = centred / terms.scale[self.variables, None]
            return np.array([standardised, standardised**2])

        blank = np.zeros((len(terms.variables), len(weights)))
        nodes = study.imputation.quadrature(Recorded.of(study.readings, None), blank)
        imputed = np.sum([probability * powers(node) for probability, node in nodes], axis=0)
        influence = (imputed - (imputed @ weights)[..., None]) * weights
        residuals = powers(study.variables.values) - imputed[..., rows]
        influence[..., rows] += residuals * study.sampling.weights[rows]
        return influence
