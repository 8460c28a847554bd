"""Marginal standardisation: each row's risk if some variables were set to other true values.

A *risk* is the mean of the outcome. It is averaged over the row's other true values, given what the
row recorded. A *setting* maps the positions of the variables that are set to their values. There is
one *output* for each time in a Cox model, or for each of several classes, and otherwise only one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from .._error_model.measurement import measure
from .._input.readings import Readings
from .._input.sampling import Sampling
from .._model.binomial import LINKS, Logit
from .._model.family import Family
from .._numerics.batched import Array, gram, sums_by
from .._numerics.chebyshev_line import ChebyshevLine
from .baseline_hazard import Horizon
from .confounders import Confounders, TrueNodes
from .fit import Fit
from .true_moments import fingerprint, latent_variables

_DIFFERENCE_STEP = 1e-6
#: The log hazard of a group that has had no event yet.
_NO_HAZARD = -500.0
#: The risks are regressed on the true moments only where X has this many rows for each regressor.
_ROWS_PER_REGRESSOR = 3
_ROUNDING = 1e-10

#: For each output: the risks, of shape (nodes, rows), and their slopes by linear predictor.
Outputs = Iterator[tuple[Array, dict[int, Array]]]


class MeanErrors(NamedTuple):
    """How the fit's error reaches some mean risks. Each array has a row for each of those."""

    #: In the standardised coefficients.
    gradients: Array
    #: The deviations that a baseline hazard adds, which are independent of the coefficients.
    of_baseline: Array
    #: Their covariance with the statistics in ``Sandwich.term_means``.
    with_term_means: Array


class Risks(NamedTuple):
    #: Shape (outputs, settings, rows).
    risks: Array
    #: Each array has the shape (outputs, settings, any).
    errors: MeanErrors
    #: Shape (2, latent confounders, rows): their means and mean squares, given each row.
    moments: Array


@dataclass(frozen=True)
class Intervention:
    fit: Fit[Any]
    readings: Readings
    weights: Array
    #: The positions of the variables that are set.
    variables: frozenset[int]

    @cached_property
    def _confounders(self) -> Confounders:
        return Confounders(self.fit, self.readings, self.variables)

    @cached_property
    def _latent(self) -> list[int]:
        """The confounders for whose moments the fit keeps a covariance."""
        moments = self.fit.sandwich.true_moments
        if not (moments and self._confounders.are_latent):
            return []
        # A copy for another instrument may read some of them without error.
        latent = set(latent_variables(self.fit.builder)) - self.variables
        return [j for j in moments.variables if j in latent]

    @property
    def _n_classes(self) -> int:
        """The number of outputs, outside a Cox model."""
        layout = self.fit.units.layout
        is_ordinal = not (layout.is_single or layout.has_reference)
        return len(layout.positions) + int(is_ordinal)

    def family(self, is_cox: bool) -> Family:
        """Return the risks' family. A Cox model's risk by a time has the cloglog link."""
        return LINKS["cloglog"] if is_cox else self.fit.builder.family

    def risks(
        self, settings: list[dict[int, float]], horizons: list[Horizon], groups: list[Array]
    ) -> Risks:
        """Average each row's risk at each setting.

        A Cox model has the baseline hazards at each time, and for each setting the rows' positions
        among them.
        """
        fit = self.fit
        positions = fit.units.layout.positions
        multipliers, targets = self._substitution(settings)
        # The set values are absorbed into these, of shape (settings, linear predictors, terms).
        coefs = sums_by(targets, multipliers[:, None] * fit.coef[positions], len(targets))
        sums = None
        # Each of many values costs far less to interpolate than to integrate.
        if all(each is groups[0] for each in groups) and (line := ChebyshevLine.through(coefs)):
            at_anchors, moments = self._sums(line.anchors, horizons, groups)
            if line.resolves(at_anchors[0] @ self.weights):
                sums = [line.interpolated(each) for each in at_anchors]
        if sums is None:
            sums, moments = self._sums(coefs, horizons, groups)
        risks, gradients, by_group = sums
        gradients = (gradients[..., targets] * multipliers[:, None]).reshape(*risks.shape[:2], -1)
        gradients = sums_by(positions.ravel(), gradients, len(fit.coef))
        return Risks(risks, self._errors(gradients, by_group, horizons), moments)

    def _sums(
        self, coefs: Array, horizons: list[Horizon], groups: list[Array]
    ) -> tuple[list[Array], Array]:
        """Return three arrays of shape (outputs, settings, ...), and the confounders' moments.

        They hold the rows' risks, and their mean's gradients in ``coefs`` and in each log Λ.
        """
        confounders = self._confounders
        model = confounders.model
        # Unordered classes depend only on the differences between their linear predictors.
        spanned = coefs - coefs[:, :1] if self.fit.units.layout.has_reference else coefs
        log_hazards = np.maximum([horizon.log_hazards for horizon in horizons], _NO_HAZARD)
        n_outputs = len(horizons) or self._n_classes
        risks = np.zeros((n_outputs, len(coefs), len(self.weights)))
        gradients = np.zeros((n_outputs, *coefs.shape))
        by_group = np.zeros((n_outputs, len(coefs), log_hazards.shape[-1]))
        moments = np.zeros((2, len(self._latent), len(self.weights)))
        for nodes in confounders.nodes(spanned.reshape(-1, coefs.shape[2])):
            rows = nodes.block.rows
            moments[..., rows] += confounders.moments(nodes, self._latent)
            weighted = nodes.functions * (nodes.weights * self.weights[rows])
            for k, by_predictor in enumerate(coefs):
                etas = np.array([self._eta(coef, nodes) for coef in by_predictor])
                if horizons:
                    outputs = _by_each_time(etas, log_hazards[:, groups[k][rows]])
                else:
                    outputs = self._outputs(etas, nodes)
                for output, (means, slopes) in enumerate(outputs):
                    risks[output, k, rows] += np.einsum("mn,mn->n", means, nodes.weights)
                    for predictor, slope in slopes.items():
                        sums = np.einsum("fmn,mn->fn", weighted, slope)
                        gradient = model.sums(sums, nodes.block.factors, nodes.block.weights)
                        gradients[output, k, predictor] += gradient
                    if horizons:
                        by_group[output, k] += np.bincount(
                            groups[k][rows], sums[0], len(by_group.T)
                        )
        return [risks, gradients, by_group], moments

    def _substitution(self, settings: list[dict[int, float]]) -> tuple[Array, Array]:
        """Split each term: its set factor (settings, terms), and the position of what is left."""
        terms = self.fit.builder.terms
        values = np.tile(terms.centre[: len(terms.variables), None], len(settings))
        for column, setting in zip(values.T, settings, strict=True):
            column[list(setting)] = list(setting.values())
        others = tuple(j for j in range(len(values)) if j not in self.variables)
        positions = {tuple(sorted(product)): j for j, product in enumerate(terms.products)}
        targets = [
            positions[tuple(f for f in product if terms.parents[f] not in self.variables)]
            for product in positions
        ]
        return terms.design(terms.standardised(values, others), others).T, np.array(targets)

    def _eta(self, coef: Array, nodes: TrueNodes) -> Array:
        """Return one linear predictor, with shape (nodes, rows)."""
        eta = self._confounders.model.eta(coef, nodes.block)
        pairs = zip([*eta.slopes, *eta.higher], nodes.functions[1:], strict=True)
        return sum((slope * function for slope, function in pairs), eta.level[None])

    def _outputs(self, etas: Array, nodes: TrueNodes) -> Outputs:
        """Yield each output's risks at the nodes, and their slopes in each linear predictor."""
        layout = self.fit.units.layout
        family = self.fit.builder.family
        if layout.has_reference:
            return _by_class(etas)
        if nodes.normal_scale:
            etas, derivatives = _refined(etas, nodes.weights, nodes.normal_scale)
        means = family.mean(etas)
        if isinstance(family, Logit):
            slopes = means * (1 - means)
        else:
            slopes = (family.mean(etas + _DIFFERENCE_STEP) - means) / _DIFFERENCE_STEP
        if nodes.normal_scale:
            slopes *= derivatives
        return iter([(means[0], {0: slopes[0]})]) if layout.is_single else _by_grade(means, slopes)

    def _errors(self, gradients: Array, by_group: Array, horizons: list[Horizon]) -> MeanErrors:
        """Allow for any baseline hazard. ``by_group`` has the gradients in the groups' log Λ."""
        if not horizons:
            # The zero broadcasts over the statistics.
            return MeanErrors(gradients, gradients[..., :0], np.zeros_like(gradients[..., :1]))
        slopes, variances, with_term_means = (
            np.array([getattr(horizon, name) for horizon in horizons])
            for name in ("slopes", "variances", "with_term_means")
        )
        in_baseline = gradients[..., :1]
        gradients = gradients + by_group @ slopes.mT
        gradients[..., 0] = 0
        of_baseline = by_group * np.sqrt(variances[:, None])
        return MeanErrors(gradients, of_baseline, in_baseline * with_term_means[:, None])

    def confounder_error(
        self, risks: Array, errors: MeanErrors, moments: Array, sampling: Sampling
    ) -> Array:
        """Return C, where C + Cᵀ is what the estimated distribution of the confounders adds.

        The covariance of the mean risks is otherwise the coefficients' part plus the rows'. But the
        rows' risks rest on a fitted distribution of the true values, and in the training rows they
        may be correlated with the coefficients. Both are allowed for by taking the risks as linear
        in some statistics, for whose means the fit keeps a covariance.
        """
        fit = self.fit
        result = np.zeros((len(risks), len(risks)))
        if fit.sandwich.term_means is None:
            return result
        term_means, covariance = fit.sandwich.term_means
        with_means = fit.units.scale * errors.gradients[:, fit.units.kept] @ covariance
        with_terms, with_moments = np.split(
            with_means + errors.with_term_means, [len(term_means)], 1
        )
        true_moments = fit.sandwich.true_moments
        n_regressors = len(self._exact_terms) + 2 * len(self._latent) if self._latent else np.inf
        if true_moments and np.count_nonzero(self.weights) >= _ROWS_PER_REGRESSOR * n_regressors:
            slopes, unread = self._on_moments(risks, moments)
            explained = np.tensordot(slopes, moments - (moments @ self.weights)[..., None])
            by_part = np.zeros((len(risks), 2, 2, len(true_moments.variables)))
            # The fitted distribution reaches other rows only as far as their readings leave room.
            is_training = np.allclose(
                fingerprint(self.readings, self.weights), true_moments.fingerprint, 1e-6, 1e-9
            )
            at_known_error = slopes if is_training else slopes * unread
            own = np.isin(true_moments.variables, self._latent)
            by_part[..., own] = np.stack([at_known_error, slopes], axis=1)
            loadings = by_part.reshape(len(risks), -1)
            result += (with_moments + loadings @ true_moments.covariance / 2) @ loadings.T
            if is_training:
                # The true moments' error includes that of the rows' own, which is counted already.
                deviations = sampling.deviations(explained * self.weights)
                result -= deviations @ deviations.T / 2
                risks = risks - explained
        if len(term_means) and (design := self._training_design) is not None:
            # A row's share of the variance goes as its squared weight, so this regression's does.
            slopes = np.linalg.lstsq((design * self.weights).T, (risks * self.weights).T)[0]
            result += with_terms @ slopes
        return result

    @cached_property
    def _exact_terms(self) -> Array:
        """Shape (terms, rows): those that hold neither a latent variable nor one that is set."""
        builder = self.fit.builder
        terms = builder.terms
        left_out = (*self.variables, *self._latent)
        values = measure(self.readings, builder.parameters).values
        is_exact = [all(terms.parents[f] not in left_out for f in term) for term in terms.products]
        return terms.design(terms.standardised(values, left_out), left_out)[is_exact]

    def _on_moments(self, risks: Array, moments: Array) -> tuple[Array, Array]:
        """Regress the risks on the moments given each row, beside the exact terms.

        Return the slopes, of shape (risks, 2, variables), and the share of each moment's variance
        given the exact terms that the readings leave unexplained.
        """
        weights = self.weights
        exact = self._exact_terms
        flat = moments.reshape(-1, len(weights))
        inverse = np.linalg.pinv(gram(exact, weights), _ROUNDING, hermitian=True)
        residuals = flat - (flat * weights) @ exact.T @ inverse @ exact
        covariance = gram(residuals, weights)
        variances, axes = np.linalg.eigh(covariance)
        # The moments are standardised, so one that varies less than this is constant.
        kept = variances > _ROUNDING
        slopes = risks @ (residuals * weights).T @ (axes[:, kept] / variances[kept]) @ axes.T[kept]
        between = np.diag(covariance)[: moments.shape[1]]
        within = (moments[1] - moments[0] ** 2) @ weights
        reliabilities = between / (between + np.maximum(within, _ROUNDING))
        unread = 1 - np.array([reliabilities, reliabilities**2])
        return slopes.reshape(len(risks), 2, -1), unread

    @cached_property
    def _training_design(self) -> Array | None:
        """The terms at the readings, if their means show that these are the training rows."""
        fit = self.fit
        assert fit.sandwich.term_means
        builder = fit.builder
        block = builder.prediction_block(measure(self.readings, builder.parameters))
        design = builder.model.per_term(builder.model.basis.expected(block.readings), block.factors)
        if not builder.comparisons:
            design = design[fit.units.kept]
        is_training = np.allclose(design @ self.weights, fit.sandwich.term_means[0], 0, 1e-6)
        return design if is_training else None


def _by_each_time(etas: Array, log_hazards: Array) -> Outputs:
    """Take a Cox model's η, and the rows' log Λ at each time."""
    relative_risks = np.exp(np.minimum(etas[0], -_NO_HAZARD))
    for baseline in np.exp(log_hazards):
        hazards = baseline * relative_risks
        risks = -np.expm1(-hazards)
        yield risks, {0: hazards * (1 - risks)}


def _by_class(etas: Array) -> Outputs:
    """Take a multinomial logit's linear predictors."""
    probabilities = special.softmax(etas, axis=0)
    for k, own in enumerate(probabilities):
        slopes = -own * probabilities
        slopes[k] += own
        yield own, dict(enumerate(slopes))


def _by_grade(above: Array, slopes: Array) -> Outputs:
    """Take the probabilities of a y above each cut, and their slopes."""
    yield 1 - above[0], {0: -slopes[0]}
    for k in range(1, len(above)):
        yield above[k - 1] - above[k], {k - 1: slopes[k - 1], k: -slopes[k]}
    yield above[-1], {len(above) - 1: slopes[-1]}


def _refined(etas: Array, weights: Array, scale: float) -> tuple[Array, Array]:
    """Return E[η] / √(1 + Var(η) / scale²), and its derivative in each node's η per unit weight."""
    weights = weights / (weights.sum(axis=0) + 1e-300)
    means = np.sum(weights * etas, axis=1, keepdims=True)
    centred = (etas - means) / scale
    divisors = np.sqrt(1 + np.sum(weights * centred**2, axis=1, keepdims=True))
    derivatives = 1 / divisors - means * centred / (scale * divisors**3)
    return np.broadcast_to(means / divisors, etas.shape), derivatives
