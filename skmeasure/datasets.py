"""Simulated data sets, two of them from published designs, and a small real one."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import special
from sklearn.datasets import load_breast_cancer
from sklearn.utils import Bunch, check_scalar

from ._docstrings import documented
from ._numerics.batched import Array

__all__ = [
    "load_breast_cancer_errors",
    "make_cohort",
    "make_curved",
    "make_matched",
    "make_stoklosa",
    "make_survey",
    "make_tsiatis",
]


@documented
def make_tsiatis(
    n_samples: int = 500, *, error_variance: float = 0.16, random_state: Any = None
) -> Bunch:
    """Simulate Tsiatis's example: logit P(Y = 1) = −1 + 0.7 X₁ + 0.5 X₂ + 0.7 X₁².

    X is bivariate normal with means (−1, 0), variances 1 and correlation 0.71.

    Parameters
    ----------
    n_samples : int, default=500
        The number of rows.
    error_variance : float, default=0.16
        The variance of each column's normal error.

    Returns
    -------
    Bunch
        ``data`` (the readings), ``target``, ``exact`` (the true values), ``coef`` (intercept
        first, in the order of a fit), and the ``error_variance`` and ``quadratic`` to fit with.

    References
    ----------
    {Tsiatis}

    Examples
    --------
    >>> from skmeasure.datasets import make_tsiatis
    >>> make_tsiatis(random_state=0).data.shape
    (500, 2)
    """
    generator = np.random.default_rng(random_state)
    first, noise = generator.standard_normal((2, n_samples))
    exact = np.column_stack([first - 1, 0.71 * first + np.sqrt(1 - 0.71**2) * noise])
    return _observe(exact, np.array([-1.0, 0.7, 0.5, 0.7]), error_variance, generator)


@documented
def make_stoklosa(
    n_samples: int = 1000,
    *,
    distribution: str = "normal",
    error_variance: float = 0.3,
    random_state: Any = None,
) -> Bunch:
    """Simulate the design of Stoklosa and colleagues: logit P(Y = 1) = 0.5 + X − 0.3 X².

    Parameters
    ----------
    n_samples : int, default=1000
        The number of rows.
    distribution : {"normal", "skewed", "heavy"}, default="normal"
        The distribution of X, which has mean 0 and variance 1. "skewed" is χ² on 3 degrees of
        freedom, as in their second scenario, and "heavy" is Student's t on 5.
    error_variance : float, default=0.3
        The variance of the normal error.

    Returns
    -------
    Bunch
        ``data`` (the readings), ``target``, ``exact`` (the true values), ``coef`` (intercept
        first), and the ``error_variance`` and ``quadratic`` to fit with.

    References
    ----------
    {Stoklosa}

    Examples
    --------
    >>> from skmeasure.datasets import make_stoklosa
    >>> make_stoklosa(random_state=0).coef
    array([ 0.5,  1. , -0.3])
    """
    generator = np.random.default_rng(random_state)
    if distribution == "normal":
        exact = generator.standard_normal(n_samples)
    elif distribution == "skewed":
        exact = (generator.chisquare(3, n_samples) - 3) / np.sqrt(6)
    elif distribution == "heavy":
        exact = generator.standard_t(5, n_samples) * np.sqrt(0.6)
    else:
        raise ValueError(f"distribution is 'normal', 'skewed' or 'heavy'; got {distribution!r}.")
    return _observe(exact[:, None], np.array([0.5, 1.0, -0.3]), error_variance, generator)


def _observe(exact: Array, coef: Array, variance: float, generator: np.random.Generator) -> Bunch:
    """Draw a binary outcome whose last coefficient is that of X₁², and then the readings."""
    if not variance >= 0:
        raise ValueError(f"error_variance must be zero or more; got {variance!r}.")
    eta = coef[0] + exact @ coef[1:-1] + coef[-1] * exact[:, 0] ** 2
    return Bunch(
        target=(generator.random(len(eta)) < special.expit(eta)).astype(int),
        data=exact + np.sqrt(variance) * generator.standard_normal(exact.shape),
        exact=exact,
        coef=coef,
        error_variance=variance,
        quadratic=[0],
    )


@documented
def load_breast_cancer_errors(features: tuple[str, ...] = ("radius", "texture")) -> Bunch:
    """Load means of cell-nucleus features with their squared standard errors, for 569 tumours.

    Parameters
    ----------
    features : tuple of str, default=("radius", "texture")
        Any of radius, texture, perimeter, area, smoothness, compactness, concavity, concave
        points, symmetry and fractal dimension.

    Returns
    -------
    Bunch
        ``data`` holds each feature and then each feature's variance, named in ``feature_names``.
        ``target`` is 1 for a malignant tumour.

    References
    ----------
    The Wisconsin Diagnostic Breast Cancer data of W. H. Wolberg, W. N. Street and O. L.
    Mangasarian, from scikit-learn's copy.

    Examples
    --------
    >>> from skmeasure.datasets import load_breast_cancer_errors
    >>> load_breast_cancer_errors(("texture",)).feature_names
    ['texture', 'texture variance']
    """
    table = load_breast_cancer()
    column = dict(zip(table.feature_names, table.data.T, strict=True))
    known = [name.removeprefix("mean ") for name in table.feature_names[:10]]
    if not set(features) <= set(known):
        raise ValueError(f"features must be among {known}; got {features!r}.")
    means = [column[f"mean {name}"] for name in features]
    variances = [column[f"{name} error"] ** 2 for name in features]
    return Bunch(
        data=np.column_stack(means + variances),
        target=1 - table.target,
        feature_names=[*features, *(f"{name} variance" for name in features)],
    )


@documented
def make_survey(n_samples: int = 6000, *, random_state: Any = None) -> Bunch:
    """Simulate a health survey with strata, sampling units, weights and repeated readings.

    The log-odds of the outcome rise with the true systolic pressure, and more steeply above 130.
    Each of its two readings has an error with SD 10, and the second is missing in half of the rows.

    Parameters
    ----------
    n_samples : int, default=6000
        The number of people, in 30 strata of two units.
    random_state : int, Generator or None, default=None
        The seed.

    Returns
    -------
    Bunch
        Its columns, ready for a data frame: stroke, sbp1, sbp2, age, sex, region, weight, unit and
        stratum.

    Examples
    --------
    >>> import skmeasure as sm
    >>> sm.datasets.make_survey(100, random_state=0).sbp1.shape
    (100,)
    """
    rng = np.random.default_rng(random_state)
    units = np.arange(n_samples) * 60 // n_samples
    age = rng.uniform(20, 80, n_samples).round()
    sex = rng.choice(["female", "male"], n_samples)
    region = rng.choice(["east", "north", "south"], n_samples)
    sbp = 80 + 0.4 * age + rng.gamma(4, 7, n_samples) + rng.normal(0, 3, 60)[units]
    eta = 0.012 * (sbp - 130) + 0.035 * np.maximum(sbp - 130, 0) + 0.03 * (age - 50) - 2.2
    eta = eta + 0.3 * (sex == "male") + 0.4 * (region == "south")
    first, second = rng.normal(sbp, 10, (2, n_samples)).round()
    return Bunch(
        stroke=(rng.logistic(size=n_samples) < eta).astype(int),
        sbp1=first,
        sbp2=np.where(rng.random(n_samples) < 0.5, second, np.nan),
        age=age,
        sex=sex,
        region=region,
        weight=1000 * np.exp(rng.normal(rng.normal(0, 0.3, 60)[units], 0.3)),
        unit=1 + units % 2,
        stratum=1 + units // 2,
    )


@documented
def make_curved(
    n_samples: int = 1000,
    *,
    family: str = "gaussian",
    distribution: str = "skewed",
    error_variance: float = 0.3,
    random_state: Any = None,
) -> Bunch:
    """Simulate a continuous outcome or counts, with the covariate of :func:`make_stoklosa`.

    The linear predictor is 0.5 + X − 0.3 X². A continuous outcome has a residual SD of 1.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of rows.
    distribution : {"normal", "skewed"}, default="skewed"
        The distribution of X, which has mean 0 and variance 1.
    error_variance : float, default=0.3
        The variance of the readings' normal error.
    random_state : int, Generator or None, default=None
        The seed.

    Returns
    -------
    Bunch
        As :func:`make_stoklosa` gives.

    Examples
    --------
    >>> import skmeasure as sm
    >>> sm.datasets.make_curved(100, family="poisson", random_state=0).target.shape
    (100,)
    """
    if family not in ("gaussian", "poisson"):
        raise ValueError(f"family must be 'gaussian' or 'poisson'; got {family!r}.")
    generator = np.random.default_rng(random_state)
    data = make_stoklosa(
        n_samples, distribution=distribution, error_variance=error_variance, random_state=generator
    )
    eta = np.polynomial.polynomial.polyval(data.exact[:, 0], data.coef)
    data.target = generator.poisson(np.exp(eta)) if family == "poisson" else generator.normal(eta)
    return data


@documented
def make_cohort(
    n_samples: int = 1000,
    *,
    distribution: str = "skewed",
    error_variance: float = 0.3,
    random_state: Any = None,
) -> Bunch:
    """Simulate times to an event, whose log hazard is X + 0.5 Z. X is noisy, and depends on Z.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of rows.
    distribution : {"normal", "skewed"}, default="skewed"
        The distribution of X given the rest, as in :func:`make_stoklosa`.
    error_variance : float, default=0.3
        The variance of the readings' normal error.
    random_state : int, Generator or None, default=None
        The seed.

    Returns
    -------
    Bunch
        ``data`` has the reading and Z, ``exact`` their true values, ``target`` the time and the
        event, and ``coef`` the two slopes. The baseline hazard is 0.1, and follow-up ends by 10.

    Examples
    --------
    >>> import skmeasure as sm
    >>> sm.datasets.make_cohort(100, random_state=0).data.shape
    (100, 2)
    """
    generator = np.random.default_rng(random_state)
    data = _confounded(n_samples, distribution, error_variance, generator)
    times = generator.exponential(10 * np.exp(-data.exact @ data.coef))
    censoring = generator.uniform(0, 10, n_samples)
    data.target = np.column_stack([np.minimum(times, censoring), times <= censoring])
    return data


@documented
def make_matched(
    n_sets: int = 1000,
    *,
    n_cases: int = 1,
    distribution: str = "skewed",
    error_variance: float = 0.3,
    random_state: Any = None,
) -> Bunch:
    """Simulate matched sets with two controls for each case, and the log odds X + 0.5 Z.

    Parameters
    ----------
    n_sets : int, default=1000
        The number of sets. The values of X within a set are correlated.
    n_cases : int, default=1
        The number of cases in each set.
    distribution : {"normal", "skewed"}, default="skewed"
        The distribution of X given the rest, as in :func:`make_stoklosa`.
    error_variance : float, default=0.3
        The variance of the readings' normal error.
    random_state : int, Generator or None, default=None
        The seed.

    Returns
    -------
    Bunch
        ``data`` has the reading, Z and the set, ``exact`` the true values of the first two,
        ``target`` the cases, and ``coef`` the two slopes.

    Examples
    --------
    >>> import skmeasure as sm
    >>> sm.datasets.make_matched(100, random_state=0).data.shape
    (300, 3)
    """
    check_scalar(n_cases, "n_cases", Integral, min_val=1)
    generator = np.random.default_rng(random_state)
    size = 3 * n_cases
    sets = np.arange(size * n_sets) // size
    data = _confounded(len(sets), distribution, error_variance, generator)
    set_effects = np.outer(generator.standard_normal(n_sets)[sets], [1, 0])
    data.exact = data.exact + set_effects
    data.data = np.column_stack([data.data + set_effects, sets])
    log_odds = (data.exact @ data.coef).reshape(-1, size)
    data.target = _draw_cases(log_odds, n_cases, generator).ravel()
    return data


def _draw_cases(log_odds: Array, n_cases: int, generator: np.random.Generator) -> Array:
    """Draw the cases of sets, of shape (sets, rows), with the conditional logit's probabilities."""
    if n_cases == 1:
        # The largest of the Gumbel draws has those probabilities, but the largest few do not.
        draws = generator.gumbel(log_odds)
        return draws == draws.max(axis=1, keepdims=True)
    # Draw independent outcomes until a set has its number of cases. Any intercept gives the
    # same distribution, so each is moved towards the one that needs the fewest draws.
    intercepts = -np.sort(log_odds, axis=1)[:, [-n_cases]]
    cases = np.zeros(log_odds.shape, bool)
    while (left := np.flatnonzero(cases.sum(axis=1) != n_cases)).size:
        probabilities = special.expit(log_odds[left] + intercepts[left])
        cases[left] = generator.random(probabilities.shape) < probabilities
        excess = probabilities.sum(axis=1, keepdims=True) - n_cases
        intercepts[left] -= 4 * excess / log_odds.shape[1]
    return cases


def _confounded(
    n_samples: int, distribution: str, variance: float, generator: np.random.Generator
) -> Bunch:
    """Draw an exact Z, and a noisy X that is Stoklosa's covariate plus 0.3 Z."""
    base = make_stoklosa(
        n_samples, distribution=distribution, error_variance=variance, random_state=generator
    )
    z = generator.standard_normal(n_samples)
    return Bunch(
        data=np.column_stack([base.data[:, 0] + 0.3 * z, z]),
        exact=np.column_stack([base.exact[:, 0] + 0.3 * z, z]),
        coef=np.array([1.0, 0.5]),
    )
