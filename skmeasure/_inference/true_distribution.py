"""Each variable's distribution in the sampled population, with its sampling error.

An estimator keeps these summaries in place of its rows, for effects within bands of a variable. A
corrected variable's distribution is deconvolved, and any other's is that of the weighted sample.

A quantity computed from a distribution has an *influence function*: the change in that quantity
for each unit of probability that is added at a true value. Its sampling error follows from that.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from .._error_model.measurement import measure
from .._input.sampling import Sampling
from .._model.block import BLOCK_VALUES, Block
from .._model.measurement_model import MISSING_READING_VARIANCE
from .._model.model import MAX_NOISY
from .._numerics.batched import Array, sums_by
from .._numerics.cells import CELL_ENDS, Cells
from .._study.study import Study
from .._study.two_phase import TwoPhaseStudy
from .exponentiated import Exponentiated
from .fit import Fit
from .solving import Solved
from .true_moments import moment_functions, row_moments

#: Rows are pooled if their means, in SDs, and the logarithms of their scales are this close.
_POOLING_WIDTH = 0.1
#: The distribution function is inverted on this many points, out to this many SDs of every part.
_GRID_POINTS = 1500
_GRID_SDS = 6
#: The true density over the fitted one is taken to vary by this much in each direction that the
#: readings do not constrain, and by a misfit of this chi-squared in each that they do. Both were
#: set by simulation, so that intervals cover where X is skewed, uniform or bimodal.
_SHAPE_SD = 0.2
_SHAPE_MISFIT = 10.0
#: The readings' distribution is tabulated in this many bins.
_READING_BINS = 100


@dataclass(frozen=True)
class Deconvolved:
    """The distribution of a noisy variable's true values, averaged over some rows' exact columns.

    In a row, the standardised value is location + scale × D, where D is a mixture of normals.
    """

    #: Shape (rows,), all three.
    weights: Array
    locations: Array
    scales: Array
    #: Shape (components,), all three: the mixture.
    proportions: Array
    means: Array
    sds: Array
    #: The variable is centre + unit × its standardised value.
    centre: float
    unit: float
    #: The standardised SD of an error that is added, to give the distribution of the readings.
    error_sd: float = 0.0

    @classmethod
    def of(cls, fit: Fit[Any], block: Block, weights: Array, j: int) -> Self:
        """Take the j-th of the block's variables from the fit's model for the true values."""
        assert fit.prediction_rule
        model = fit.prediction_rule.covariate_model
        mixture = model.components
        terms = fit.builder.terms
        variances = np.where(model.berkson[j], model.berkson[j], mixture.covariances[:, j, j])
        return cls(
            weights / weights.sum(),
            model.slopes[j] @ block.regressors,
            np.broadcast_to(model.scales(block)[j], len(block)),
            mixture.proportions,
            mixture.means[:, j],
            np.sqrt(variances),
            terms.reading_centre[terms.noisy[j]],
            terms.reading_scale[terms.noisy[j]],
        )

    def pooled(self) -> Self:
        """Replace the rows by a few hundred groups of nearly equal ones."""
        if not (np.ptp(self.locations) or np.ptp(self.scales)):
            return replace(
                self, weights=np.ones(1), locations=self.locations[[0]], scales=self.scales[[0]]
            )
        places = np.array([np.arcsinh(self.locations), np.log(self.scales)]) / _POOLING_WIDTH
        by_location, by_scale = (places - places.min(axis=1, keepdims=True)).astype(int)
        groups = by_location * (by_scale.max() + 1) + by_scale
        summands = self.weights, self.weights * self.locations, self.weights * self.scales
        sums = np.array([sums_by(groups, each) for each in summands])
        weights, locations, scales = sums[:, sums[0] > 0]
        return replace(
            self, weights=weights, locations=locations / weights, scales=scales / weights
        )

    def _normals(self) -> tuple[Array, Array, Array]:
        """Return the probability, standardised mean and SD of each component in each row."""
        return (
            np.outer(self.proportions, self.weights).ravel(),
            (self.locations + np.outer(self.means, self.scales)).ravel(),
            np.hypot(np.outer(self.sds, self.scales).ravel(), self.error_sd),
        )

    def standardised(self, values: Array) -> Array:
        return (values - self.centre) / self.unit

    def density(self, values: Array) -> Array:
        probabilities, means, sds = self._normals()
        n_batches = 1 + len(values) * len(means) // BLOCK_VALUES
        batches = np.array_split(self.standardised(values)[:, None], n_batches)
        heights = probabilities / (sds * self.unit * np.sqrt(2 * np.pi))
        return np.hstack([np.exp(-0.5 * ((x - means) / sds) ** 2) @ heights for x in batches])

    def cells(self, cuts: Array) -> Cells:
        """Divide the distribution into cells, of which some end at the probabilities ``cuts``."""
        probabilities, means, sds = self._normals()
        span = np.arcsinh([(means - _GRID_SDS * sds).min(), (means + _GRID_SDS * sds).max()])
        grid = np.sinh(np.linspace(span[0], span[1], _GRID_POINTS))
        cumulative = special.ndtr((grid[:, None] - means) / sds) @ probabilities
        ends = np.unique(np.append(CELL_ENDS, cuts).round(12))
        starts = np.append(0, ends[:-1])
        quantiles = np.interp([starts, (starts + ends) / 2, ends], cumulative, grid)
        lows, middles, highs = self.centre + self.unit * quantiles
        return Cells(lows, middles, highs, ends)


class SamplingError(NamedTuple):
    """What estimating a distribution adds to the error of some quantities."""

    #: Shape (quantities, quantities).
    covariance: Array
    #: Shape (quantities, estimated terms): the covariance with the standardised coefficients.
    with_coefficients: Array | None = None
    #: As in ``Wald``.
    shifts: Array | float = 0.0


@dataclass(frozen=True)
class SampleDistribution:
    """The weighted distribution of values that were observed."""

    summary: Cells
    #: The number of independent rows that would estimate its spread as well.
    effective_size: float

    @classmethod
    def of(cls, values: Array, weights: Array, rows: Array, sampling: Sampling) -> Self:
        """Summarise the values of these rows of the user's table."""
        weights = weights / weights.sum()
        size = 1 / (weights @ weights)
        if not sampling.is_plain or sampling.counts is not None:
            spread = np.abs(values - weights @ values)
            spread -= weights @ spread
            influence = sums_by(rows, weights * spread, len(sampling.weights))
            if variance := np.sum(sampling.deviations(influence[None]) ** 2):
                size = weights @ spread**2 / variance
        return cls(Cells.of_sample(values, weights), float(size))

    def cells(self, cuts: Array) -> Cells:
        return self.summary

    def sampling_error(self, influence: Array, values: Array, shares: Array) -> SamplingError:
        """Take influence functions of shape (quantities, values), at values with these shares."""
        centred = influence - (influence @ shares)[:, None]
        return SamplingError((centred * shares) @ centred.T / self.effective_size)


@dataclass(frozen=True)
class LatentDistribution:
    """A deconvolved distribution, whose error has a part from four moments and one from its shape.

    The moments are the means of x, x², sin x and cos x, for the standardised x. They span its
    location, spread, skewness and kurtosis, and unlike higher powers they are steady in a long
    tail. Each has an unbiased estimate from the readings, whose influences join the coefficients'.
    """

    deconvolved: Deconvolved
    #: The sampling error of the estimates of the four moments.
    moments: SamplingError
    #: The mean SD of the classical error, in standardised units. It is zero under Berkson error.
    error_sd: float
    #: The number of independent readings.
    effective_size: float

    @property
    def smooths_heaps(self) -> bool:
        """Whether the measurement model cannot give tied readings, as a Berkson error can."""
        return self.error_sd > 0

    def cells(self, cuts: Array) -> Cells:
        return self.deconvolved.cells(cuts)

    def sampling_error(self, influence: Array, values: Array, shares: Array) -> SamplingError:
        """Approximate each influence function by its regression on the moments' functions."""
        x = self.deconvolved.standardised(values)
        design = np.vstack([moment_functions(x, 0.0), np.ones(len(x))]) * np.sqrt(shares)
        weighted = influence * np.sqrt(shares)
        coefficients = np.linalg.lstsq(design.T, weighted.T)[0].T
        of_shape = self._shape_covariance(weighted - coefficients @ design, x, shares)
        slopes = coefficients[:, :-1]
        covariance, with_coefficients, shifts = self.moments
        return SamplingError(
            slopes @ covariance @ slopes.T + of_shape,
            slopes @ with_coefficients,
            slopes @ np.asarray(shifts),
        )

    def _shape_covariance(self, residuals: Array, x: Array, shares: Array) -> Array:
        """Allow for the detail that the error hides, such as a sharp lower end.

        Let the true density be the fitted one times 1 + h(x). The error damps each direction of h
        by a singular value s, so the readings have the information n s² about it. The result is
        the posterior covariance of ∫ residual × h, from independent normal priors on those
        directions. Unlike a sampling variance, it falls only slowly as n grows.
        """
        cumulative = np.cumsum(shares)
        limits = np.interp(np.arange(1, _READING_BINS) / _READING_BINS, cumulative, x)
        limits += self.error_sd * special.ndtri(np.arange(1, _READING_BINS) / _READING_BINS)
        below = special.ndtr((limits - x[:, None]) / (self.error_sd + 1e-9))
        kernel = np.diff(below, prepend=0, append=1)  # (values, bins): P(bin given the true value)
        operator = np.sqrt(shares)[:, None] * kernel / np.sqrt(shares @ kernel + 1e-300)
        directions, damping, _ = np.linalg.svd(operator, full_matrices=False)
        information = self.effective_size * damping**2 / _SHAPE_MISFIT
        resolved = information / (information + _SHAPE_SD**-2)
        along = residuals @ directions
        return _SHAPE_SD**2 * (residuals @ residuals.T - (along * resolved) @ along.T)


Distribution = SampleDistribution | LatentDistribution | Exponentiated


@dataclass(frozen=True)
class Distributions:
    """By position, the distributions of the variables that have more than two values."""

    true: dict[int, Distribution]
    #: The distributions of the readings, which the naive fit takes as true.
    naive: dict[int, Distribution]

    @classmethod
    def of(cls, solved: Solved[Any]) -> Self:
        study = solved.study
        variables = study.variables
        rows = np.flatnonzero(study.sampling.weights)
        is_kept = _kept_variables(solved)
        naive = _readings(study, is_kept)
        latent = _latent(solved, is_kept) if solved.fit.prediction_rule else {}
        for j in latent.keys() & study.builder.terms.multiplicative.keys():
            latent[j] = _exponentiated(study, j, latent[j])
        true: dict[int, Distribution] = {
            j: latent.get(j)
            or SampleDistribution.of(variables.values[j], variables.weights, rows, study.sampling)
            for j in np.flatnonzero(variables.many_valued & is_kept).tolist()
        }
        return cls(true, true | naive)


def _kept_variables(solved: Solved[Any]) -> Array:
    """Mark every variable or, if the lasso chose among very many, those that it chose."""
    terms = solved.study.builder.terms
    n_variables = len(terms.variables)
    if not solved.fit.has_lasso or n_variables <= MAX_NOISY:
        return np.ones(n_variables, bool)
    active = solved.fit.units.layout.term_of[solved.fit.coef != 0]
    chosen = [terms.parents[f] for j in active for f in terms.products[j]]
    return np.isin(np.arange(n_variables), chosen)


def _readings(study: Study, is_kept: Array) -> dict[int, Distribution]:
    """Summarise the values in the naive fit, of the variables where they are not the true ones."""
    problem = study.naive_problem or study.problem
    terms = study.builder.terms
    variables = terms.noisy
    if isinstance(study, TwoPhaseStudy):
        measured = measure(study.readings, study.builder.parameters)
        variables = np.flatnonzero(study.variables.many_valued).tolist()
        values = study.first_phase.rescaling(measured.values)[variables][:, problem.rows]
    else:
        readings = np.hstack([group.readings for group in problem.groups])
        if study.naive_problem and not variables:
            # A fit that ignores the error still removes a reading's bias, unlike its naive fit.
            variables = [j for j in study.builder.spec.noisy_variables if (j,) in terms.products]
            readings = problem.merged().factors[[terms.products.index((j,)) for j in variables]]
        values = terms.centre[variables, None] + terms.scale[variables, None] * readings
        for j in terms.multiplicative.keys() & terms.noisy:
            zeros = study.readings.zeros.get(study.builder.spec.noisy_variables.index(j))
            logs = readings[variables.index(j)]
            logs = logs if zeros is None else np.where(zeros[problem.rows], -np.inf, logs)
            values[variables.index(j)] = terms.from_method(j, logs)
    weights = problem.visit_weights
    return {
        j: SampleDistribution.of(row, weights, problem.rows, study.full_sampling)
        for j, row in zip(variables, values, strict=True)
        if is_kept[j]
    }


def _latent(solved: Solved[Any], is_kept: Array) -> dict[int, Distribution]:
    study = solved.study
    noisy = study.builder.terms.noisy
    if not noisy:
        return {}
    block = study.problem.at_visits.merged()
    sample = study.problem.covariate_sample
    size = (sample.total_count or sample.effective_size) / sample.design_effect
    zeros = study.readings.zeros
    # A logarithm is distributed only over the rows that are not true zeros.
    weights = [
        block.weights * ~zeros[i][block.rows] if i in zeros else block.weights
        for i in study.builder.noisy_indices
    ]
    moment_errors = _moment_errors(solved)
    return {
        variable: LatentDistribution(
            Deconvolved.of(solved.fit, block, weights[j], j).pooled(),
            moment_errors[j],
            float(np.sqrt(sample.mean_error[j, j])),
            size,
        )
        for j, variable in enumerate(noisy)
        if is_kept[variable]
    }


def _exponentiated(study: Study, variable: int, logarithms: Distribution) -> Exponentiated:
    assert isinstance(logarithms, LatentDistribution)
    weights = study.visit_weights
    zeros = study.readings.zeros.get(study.builder.spec.noisy_variables.index(variable), 0.0)
    share = float(np.sum(weights * zeros))
    variance = np.sum(study.sampling.deviations((weights * (zeros - share))[None]) ** 2)
    terms = study.builder.terms
    j = terms.noisy.index(variable)
    rows = study.problem.at_visits.merged()
    is_read = np.broadcast_to(rows.error[:, j, j] < MISSING_READING_VARIANCE, len(rows))
    logs = terms.reading_centre[variable] + terms.reading_scale[variable] * rows.readings[j]
    readings = Cells.of_sample(logs[is_read], rows.weights[is_read])
    is_classical = not study.problem.model.measurement.berkson[j]
    return Exponentiated(
        logarithms,
        terms.multiplicative[variable],
        share,
        variance,
        readings if is_classical else None,
    )


def _moment_errors(solved: Solved[Any]) -> list[SamplingError]:
    """Stack each noisy variable's moments on the error model, as the coefficients are.

    A larger error variance raises a slope but narrows the true values, so the two partly cancel in
    a contrast between bands. An external sample's part in that is known only for its variances.
    For its other parameters, the coefficients' error stands uncancelled.
    """
    study = solved.study
    sampling = study.sampling
    sandwich = solved.fit.sandwich
    variables = study.builder.noisy_indices.tolist()
    if solved.fit.has_lasso:  # No interval will need it.
        shapes = (4, 4), (4, len(sandwich.covariance)), (4, len(sandwich.degrees))
        return [SamplingError(*map(np.zeros, shapes))] * len(variables)
    sample = study.problem.covariate_sample
    weights = sample.visit_weights
    n_rows = len(sampling.weights)
    by_row = row_moments(study.problem)
    by_row -= (by_row @ weights)[..., None]
    by_row *= weights
    influence = sums_by(sample.rows, by_row, n_rows)  # (moments, variables, rows)
    shifts = np.zeros((len(variables), len(influence), len(sandwich.degrees)))
    external_shares = np.zeros((len(variables), 1, len(sandwich.degrees)))
    for position, slopes in sandwich.reading_slopes.items():
        estimated = study.estimation.estimated[position]
        if estimated.entry.variable not in variables:
            continue
        j = variables.index(estimated.entry.variable)
        se = sandwich.error_model_ses[position]
        influence[:, j] += np.outer(slopes[:, j], estimated.influence[:n_rows])
        # The sandwich lists its chi-squared variances by their degrees of freedom.
        for k in np.flatnonzero(sandwich.degrees == 2 / se**2)[:1]:
            shifts[j, :, k] = slopes[:, j] * se
            external_shares[j, :, k] = min(np.sum(estimated.influence[n_rows:] ** 2) / se**2, 1)

    def by_variable(stacked: Array) -> Array:
        return stacked.reshape(len(influence), len(variables), -1).swapaxes(0, 1)

    deviations = sampling.deviations(influence.reshape(-1, n_rows))
    external = shifts * external_shares
    covariances = by_variable(deviations) @ by_variable(deviations).mT + external @ shifts.mT
    with_coefficients = by_variable(deviations @ solved.deviations.T) + external @ sandwich.shifts.T
    return list(map(SamplingError, covariances, with_coefficients, shifts))
