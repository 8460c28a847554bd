"""Judge the bias that a departure from a normal, linear error would cause, and fit a mixture."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from ..._model.error_distribution import ErrorDistribution
from ..._numerics.batched import Array
from ..._numerics.forward_selection import Evidence
from ..._numerics.maximum import MaximumLikelihood
from ..._numerics.mixture import add_components
from ..._thresholds import ERROR_MIXTURE_GAINS
from ..bias_sensitivity import BiasSensitivity
from ..parameters import Entry, ErrorParameters
from ..stack import Stack
from .observed_errors import ObservedErrors

MAX_ERROR_COMPONENTS = 3
#: The labels of a component's logit, mean and root.
_LABELS = ("log of the share, over the first's share,", "mean, in SDs,", "spread, in SDs,")
#: No component is narrower than this many SDs of the error.
_MIN_SD = 0.05
#: Beyond this the rare errors are so far out that their size no longer adds to the bias.
_MAX_KURTOSIS = 30.0


def non_normal_bias(sensitivity: BiasSensitivity, skew: float, kurtosis: float) -> float:
    """Approximate a slope's bias, in SEs, if such an error is taken as normal.

    The constants were fitted to simulations.
    """
    steepness = max(1.0, sensitivity.slope)
    skew_factor = 0.6 if sensitivity.curved else 0.2 * steepness
    tail_factor = 0.3 if sensitivity.curved else 0.05 * steepness**2
    from_skew = skew_factor * sensitivity.unreliability**1.5 * abs(skew)
    from_tails = tail_factor * sensitivity.unreliability**2 * min(abs(kurtosis), _MAX_KURTOSIS)
    return (from_skew + from_tails) * sensitivity.z


def heteroscedastic_bias(sensitivity: BiasSensitivity, log_variance_slope: float) -> float:
    """Approximate a slope's bias, in SEs, if such an error's variance is taken as constant."""
    factor = 1.0 if sensitivity.curved else 0.25 * max(1.0, sensitivity.slope)
    return factor * sensitivity.unreliability * abs(log_variance_slope) * sensitivity.z


def curvature_bias(sensitivity: BiasSensitivity, curvature: float) -> float:
    """Approximate a slope's bias, in SEs, if a reading X + κ X², with X in SDs, is taken as linear.

    The reading's curvature passes into a square of X, whose SD is √2. A straight line in X is
    biased only through the curvature of the link.
    """
    factor = np.sqrt(2) if sensitivity.curved else 0.5 * sensitivity.slope
    return float(factor * abs(curvature) * sensitivity.z)


def fit_error_distribution(
    stack: Stack, variable: int, errors: ObservedErrors, max_components: int
) -> Evidence:
    """Add a mixture for the error to the stack, if it fits better than one normal.

    Return the gain in log-likelihood from a second component, with the gain required.
    """
    min_sd = max(_MIN_SD, errors.resolution / 2)
    weights = errors.members.rows.weights
    observed = errors.standardised(stack.parameters)
    # A point holds these rows of the logits, means and roots, without the first logit.
    # Differences do not identify the means, which stay at zero.
    free = [0, 2] if errors.paired else [0, 1, 2]

    def n_components(point: Array) -> int:
        return (len(point) + 1) // len(free)

    def log_densities(values: Array, point: Array) -> Array:
        table = np.zeros((3, n_components(point)))
        table[free] = np.append(0, point).reshape(len(free), -1)
        mixture = ErrorDistribution.univariate(table, min_sd)
        return errors.observed_distribution(mixture).log_density(values[None])

    def best_fit(size: int) -> MaximumLikelihood:
        starts = (table[free].ravel()[1:] for table in _starts(observed, weights, size))
        fits = (MaximumLikelihood.of(partial(log_densities, observed), weights, s) for s in starts)
        return max(fits, key=lambda fit: fit.log_likelihood)

    # References' errors blur the detail that would justify more components. The cumulants have
    # already shown that the error is not normal, and too few components understate a skew.
    required = (0.0, 0.0) if errors.reference_variance else ERROR_MIXTURE_GAINS
    best, gains = add_components(
        best_fit(1),
        lambda fit: best_fit(n_components(fit.point) + 1),
        required[: max_components - 1],
    )
    size = n_components(best.point)
    if size == 1:
        return gains[0]
    entries = []
    for row, c in list(product(free, range(size)))[1:]:
        label = f"{_LABELS[row]} of the error's component {c + 1}"
        entries.append(Entry(label, variable, "mixtures", (variable, row, c)))
    forms = stack.parameters.mixture_forms | {variable: (size, min_sd)}
    stack.parameters = replace(stack.parameters, mixture_forms=forms)
    # A root's sign is arbitrary, and it is reported as positive.
    best = replace(best, point=np.append(best.point[:-size], np.abs(best.point[-size:])))
    stack.assign(entries, best.point)

    def scores(parameters: ErrorParameters) -> Array:
        moved = partial(log_densities, errors.standardised(parameters))
        return replace(best, log_densities=moved).scores(best.point)

    bread = best.inverse_information() / weights.sum()
    stack.add(entries, scores, errors.members, {variable}, bread)
    return gains[0]


def _starts(errors: Array, weights: Array, n_components: int) -> Array:
    """Return starting logits, means and roots, with shape (starts, 3, components)."""
    robust_sd = float(np.median(np.abs(errors))) / 0.6745 + 0.05
    side = float(np.sign(weights @ errors**3))
    normal = [[0], [0], [1]]
    outliers = [[0, -2.5], [0, 0.5 * side], [robust_sd, 3]]
    skewed = [[0, -0.5], [-0.3 * side, 0.5 * side], [0.5, 1.3]]
    both = [[0, -0.7, -3.5], [-0.2 * side, 0.2 * side, 0.5 * side], [0.6 * robust_sd, 1.2, 3.5]]
    return np.array([[normal], [outliers, skewed], [both]][n_components - 1])
