"""Lawful studies drawn at random: the outcome's model is right, and the errors are as stated.

A study takes one option from each table of ``PARTS``. To add a feature, write a function and list
it there with its relative frequency. If it makes no sense beside another, say so in ``is_lawful``.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.utils import Bunch

import skmeasure as sm

from .designs import draw
from .subject_designs import split

KNOTS = np.array([-1.1, 0.0, 1.2])
#: The SD of log x, where its error is multiplicative. Otherwise x has mean 0 and variance 1.
LOG_SD = 0.5
N_CLUSTERS = 80
#: The correlation within a cluster, of the covariates and of the outcome's latent residual.
WITHIN_CLUSTERS = 0.1


@dataclass
class Draft:
    """A study under construction. Its arrays run over the population, until that is sampled."""

    rng: np.random.Generator
    #: The name of the option that was drawn from each table.
    options: dict[str, str]
    n: int
    clusters: np.ndarray | None = None
    #: By name, the true values of each predictor and of y, and each term with its coefficient.
    true: dict = field(default_factory=dict)
    terms: dict = field(default_factory=dict)
    #: The outcome as it is recorded.
    y: np.ndarray | None = None
    times: np.ndarray | None = None
    #: The columns of X, and the arguments of the estimator and of its ``fit``.
    columns: dict = field(default_factory=dict)
    params: dict = field(default_factory=dict)
    fit_params: dict = field(default_factory=dict)
    #: The rows that every internal sub-study measures, unless it chooses its own.
    substudy: np.ndarray | None = None

    def normal(self):
        """Standard normal values, correlated within any clusters."""
        own = self.rng.standard_normal(self.n)
        if self.clusters is None:
            return own
        shared = self.rng.standard_normal(N_CLUSTERS)[self.clusters]
        return np.sqrt(WITHIN_CLUSTERS) * shared + np.sqrt(1 - WITHIN_CLUSTERS) * own

    def chance(self, probability):
        return self.rng.random(self.n) < probability

    def add_term(self, name, values, largest):
        """Add a term whose coefficient has either sign, and up to this size."""
        self.terms[name] = values, largest * self.rng.uniform(0.3, 1) * self.rng.choice([-1, 1])

    def state(self, name, error):
        self.params.setdefault("error_variance", {})[name] = error

    def in_substudy(self, values):
        return np.where(self.substudy, values, np.nan)

    def spread(self, name):
        """The SD of a true value, on the scale on which its error is added."""
        return LOG_SD if name == "x" and self.is_multiplicative else 1.0

    @property
    def is_multiplicative(self):
        return "multiplicative" in self.options["recording of x"]

    @property
    def is_high(self):
        """Mark the events, or the larger outcomes."""
        return self.y > np.mean(self.y)


@dataclass(frozen=True)
class Option:
    #: Its frequency, relative to the others in its table.
    frequency: float
    apply: Callable | None = None
    #: For an error: how the true values follow from values of mean 0 and variance 1.
    truth: Callable | None = None


# Outcomes. Each is a quantile function of y given η, so that clusters keep the marginal model.


def binary(link, probability, draft, eta, u):
    draft.params["link"] = link
    return (u < probability(eta)).astype(int)


def continuous(residual, draft, eta, u):
    draft.params["family"] = "gaussian"
    return eta + residual.ppf(u)


def counts(dispersion, draft, eta, u):
    draft.params["family"] = "poisson"
    mean = np.exp(eta)
    if not dispersion:
        return stats.poisson.ppf(u, mean)
    return stats.nbinom.ppf(u, 1 / dispersion, 1 / (1 + dispersion * mean))


def survival(draft, eta, u):
    """Return the events, and keep the times. Follow-up ends at random between 0.5 and 2."""
    times = -np.log1p(-u) * np.exp(-eta)
    ends = draft.rng.uniform(0.5, 2, draft.n)
    draft.times = np.minimum(times, ends)
    return (times < ends).astype(int)


OUTCOMES = {
    "logit": Option(36, partial(binary, "logit", special.expit)),
    "probit": Option(7, partial(binary, "probit", special.ndtr)),
    "cloglog": Option(7, partial(binary, "cloglog", lambda eta: -np.expm1(-np.exp(eta)))),
    "normal": Option(24, partial(continuous, stats.norm())),
    "skewed": Option(5, partial(continuous, stats.gamma(4, loc=-2, scale=0.5))),
    "Poisson": Option(17, partial(counts, 0)),
    "overdispersed": Option(4, partial(counts, 0.3)),
    "survival": Option(10, survival),
    "survival, start-stop rows": Option(6, survival),
}
BINARY = ("logit", "probit", "cloglog")
COUNTS = ("Poisson", "overdispersed")
SURVIVAL = ("survival", "survival, start-stop rows")
#: The size of the effects, relative to those of a logit. They are then about equally strong.
EFFECT_SCALES = {"probit": 0.6, "cloglog": 0.6, "Poisson": 0.4, "overdispersed": 0.4}
EFFECT_SCALES |= dict.fromkeys(SURVIVAL, 0.6)


# Terms of x, beyond its slope.


def square(draft):
    draft.params["quadratic"] = ["x"]
    # A risk or a rate that rose with the square would be decided by a few extreme rows.
    draft.terms["x^2"] = draft.true["x"] ** 2, -draft.rng.uniform(0.1, 0.3)


def spline(draft):
    curve = sm.Spline(np.exp(LOG_SD * KNOTS) if draft.is_multiplicative else KNOTS)
    draft.params["curves"] = {"x": curve}
    draft.terms["x'"] = curve(draft.true["x"])[:, 1], -draft.rng.uniform(0.2, 0.8)


def product(other, draft):
    draft.params["interactions"] = [("x", other)]
    draft.add_term(f"x:{other}", draft.true["x"] * draft.true[other], 0.3)


TERMS = {
    "linear": Option(45),
    "square": Option(20, square),
    "spline": Option(13, spline),
    "by sex": Option(14, partial(product, "sex")),
    "two noisy multiplied": Option(8, partial(product, "v")),
}


# Errors of a numeric column. Each takes the column's name and the SD of its error.


def reading(draft, name, sd):
    return draft.rng.normal(draft.true[name], sd)


def biased_reading(draft, name, sd):
    return 0.5 + 0.8 * reading(draft, name, sd) + 0.3 * draft.true["sex"]


def known_variance(draft, name, sd):
    draft.columns[name] = reading(draft, name, sd)
    draft.state(name, sd**2)


def reliability(draft, name, sd):
    draft.columns[name] = reading(draft, name, sd)
    draft.state(name, sm.Reliability(1 / (1 + (sd / draft.spread(name)) ** 2)))


def error_bars(draft, name, sd):
    variances = sd**2 * draft.rng.uniform(0.4, 1.6, draft.n)
    draft.columns[name] = reading(draft, name, np.sqrt(variances))
    draft.columns[f"{name} variance"] = variances
    draft.state(name, sm.PerRow(f"{name} variance"))


def laplace(draft, name, sd):
    error = stats.laplace(scale=sd / np.sqrt(2))
    draft.columns[name] = draft.true[name] + error.rvs(draft.n, random_state=draft.rng)
    draft.state(name, error)


def berkson_truth(draft, name, sd, setting):
    draft.columns[name] = setting
    return draft.rng.normal(setting, sd)


def berkson(draft, name, sd):
    draft.state(name, sm.Berkson(sd**2))


def replicates(repeated, draft, name, sd):
    first = reading(draft, name, sd)
    draft.columns[name] = first
    again = reading(draft, name, sd)
    draft.columns[f"{name} again"] = np.where(repeated(draft, first), again, np.nan)
    draft.state(name, sm.Replicates([name, f"{name} again"]))


def validation(read, draft, name, sd):
    draft.columns[name] = read(draft, name, sd)
    draft.columns[f"{name} true"] = draft.in_substudy(draft.true[name])
    draft.state(name, sm.Validation(f"{name} true"))


def recalled_reading(draft, name, sd):
    y = draft.true["y"]
    return reading(draft, name, sd) + 0.25 * (y - y.mean()) / y.std()


def growing_reading(draft, name, sd):
    return reading(draft, name, sd * np.exp(0.25 * np.clip(draft.true[name], -3, 3)))


def external_validation(draft, name, sd):
    draft.columns[name] = 0.5 + 0.8 * reading(draft, name, sd)
    true = draft.rng.standard_normal(400)
    other = pd.DataFrame({name: 0.5 + 0.8 * draft.rng.normal(true, sd), "true": true})
    draft.state(name, sm.Validation("true", data=other))


def references(count, draft, name, sd):
    draft.columns[name] = biased_reading(draft, name, sd)
    names = [f"{name} marker {k}" for k in range(count)]
    for marker in names:
        draft.columns[marker] = draft.in_substudy(reading(draft, name, 0.5 * draft.spread(name)))
    draft.state(name, sm.Reference(names))


ERRORS = {
    "variance": Option(16, known_variance),
    "reliability": Option(8, reliability),
    "error bars": Option(8, error_bars),
    "Laplace": Option(4, laplace),
    "Berkson": Option(5, berkson, berkson_truth),
    "replicates": Option(8, partial(replicates, lambda draft, first: True)),
    "some replicates": Option(9, partial(replicates, lambda draft, first: draft.substudy)),
    "high readings retested": Option(4, partial(replicates, lambda draft, first: first > 0.2)),
    "validation": Option(11, partial(validation, biased_reading)),
    "validation, recall bias": Option(4, partial(validation, recalled_reading)),
    "validation, growing error": Option(4, partial(validation, growing_reading)),
    "external validation": Option(5, external_validation),
    "two references": Option(6, partial(references, 2)),
    "one reference": Option(3, partial(references, 1)),
}
SECOND_ERRORS = {
    "none": Option(70),
    **{name: ERRORS[name] for name in ("variance", "some replicates", "validation")},
}


# How x's readings are recorded, once its error has been drawn and stated.


def multiplicative(draft):
    """Exponentiate what was measured on the scale of the logarithm."""
    for name in draft.columns:
        if name.split()[0] == "x" and name != "x variance":
            draft.columns[name] = np.exp(draft.columns[name])
    draft.state("x", sm.Multiplicative(draft.params["error_variance"]["x"]))


def censored(side, draft):
    """Put the limit in place of the 10% to 30% of the readings that are beyond it."""
    share = draft.rng.uniform(0.1, 0.3)
    limit = float(np.quantile(draft.columns["x"], share if side == "below" else 1 - share))
    clip = np.maximum if side == "below" else np.minimum
    for name in {"x", "x again"} & draft.columns.keys():
        draft.columns[name] = clip(draft.columns[name], limit)
    draft.state("x", sm.Censored(draft.params["error_variance"]["x"], **{side: limit}))


def multiplicative_and_censored(draft):
    multiplicative(draft)
    censored("below", draft)


RECORDINGS = {
    "plain": Option(78),
    "censored below": Option(7, partial(censored, "below")),
    "censored above": Option(4, partial(censored, "above")),
    "multiplicative": Option(8, multiplicative),
    "multiplicative, censored": Option(3, multiplicative_and_censored),
}


# Misclassification


def misrecorded(draft, true):
    """Return what is recorded for a 0/1 variable, and the statement of its error."""
    sensitivity = draft.rng.uniform(0.8, 0.95)
    specificity = draft.rng.uniform(0.9, 0.98)
    recorded = draft.chance(np.where(true, sensitivity, 1 - specificity)).astype(int)
    return recorded, sm.Misclassified(sensitivity=sensitivity, specificity=specificity)


def misclassified_column(is_validated, draft):
    draft.columns["smoker"], error = misrecorded(draft, draft.true["smoker"])
    if is_validated:
        draft.columns["cotinine"] = draft.in_substudy(draft.true["smoker"])
        error = sm.Validation("cotinine")
    draft.state("smoker", error)


def misrecorded_outcome(draft):
    if draft.options["outcome"] in BINARY:
        draft.y, draft.params["outcome_error"] = misrecorded(draft, draft.true["y"])
    else:
        draft.y = draft.true["y"] + draft.chance(0.2 + 0.2 * draft.true["sex"])


CATEGORIES = {
    "none": Option(80),
    "stated": Option(10, partial(misclassified_column, False)),
    "validated": Option(10, partial(misclassified_column, True)),
}
OUTCOME_ERRORS = {
    "none": Option(82),
    "stated": Option(8, misrecorded_outcome),
    "validated": Option(10, misrecorded_outcome),
}


# Which rows are measured, and which are sampled


def gaps(draft):
    """Lose all of x's readings in some rows, more often where z is high."""
    is_lost = draft.chance(0.2 * special.expit(draft.true["z"]))
    for name in {"x", "x again"} & draft.columns.keys():
        draft.columns[name] = np.where(is_lost, np.nan, draft.columns[name])


def unequal_probabilities(draft):
    """Sample rows by their outcome and their sex. Return their probabilities."""
    return np.where(draft.is_high, 0.9, 0.45) * np.where(draft.true["sex"], 1.0, 0.7)


SUBSTUDIES = {
    "at random": Option(80, lambda draft: 0.3),
    "by the outcome": Option(20, lambda draft: np.where(draft.is_high, 0.45, 0.2)),
}
GAPS = {"none": Option(90), "some": Option(10, gaps)}
DESIGNS = {
    "simple": Option(64),
    "weights": Option(12, unequal_probabilities),
    "clusters": Option(12),
    "weights, clusters, strata": Option(12, unequal_probabilities),
}

PARTS = {
    "outcome": OUTCOMES,
    "rows": {"500": Option(2), "1000": Option(3), "2000": Option(3), "5000": Option(2)},
    "shape of x": {
        "normal": Option(4),
        "skewed": Option(3),
        "uniform": Option(1),
        "bimodal": Option(1),
    },
    "terms": TERMS,
    "error of x": ERRORS,
    "recording of x": RECORDINGS,
    "error of v": SECOND_ERRORS,
    "sub-study": SUBSTUDIES,
    "category": CATEGORIES,
    "outcome error": OUTCOME_ERRORS,
    "missing readings": GAPS,
    "design": DESIGNS,
}


def is_lawful(options):
    """Tell whether the options make sense together, and identify the coefficients."""
    error = options["error of x"]
    has_gaps = options["missing readings"] != "none"
    if options["terms"] == "two noisy multiplied" and options["error of v"] == "none":
        return False
    # A reading precedes a survival time, which is recorded without error.
    is_outcome_misread = options["outcome error"] != "none" or error == "validation, recall bias"
    if options["outcome"] in SURVIVAL and is_outcome_misread:
        return False
    if error == "Berkson" and has_gaps:  # A setting is never unknown.
        return False
    recording = options["recording of x"]
    if recording != "plain" and error in ("Berkson", "external validation", "one reference"):
        return False
    if "multiplicative" in recording and not _has_finite_moments(options):
        return False
    if error == "one reference":  # It shows only the true value's mean given the reading.
        others = (options[part] for part in ("category", "outcome error"))
        return options["terms"] == "linear" and set(others) == {"none"}
    if options["outcome error"] == "none":
        return True
    if options["outcome"] in BINARY and error != "validation, recall bias":
        return True
    # The outcome's error then has no model, so every true value must be known in the same rows.
    errors = (error, options["error of v"], options["category"], options["outcome error"])
    return not has_gaps and all(e == "none" or e.startswith("validat") for e in errors)


def _has_finite_moments(options):
    """Tell whether exp(x) has the variance that a sandwich needs, and a count its mean."""
    has_falling_rate = options["outcome"] not in COUNTS or options["terms"] == "square"
    return options["shape of x"] != "skewed" and has_falling_rate


def may_need_approximation(options):
    """Tell whether it may be that no consistent method exists for the study.

    Only calibration takes one reference. A y that is neither normal nor Poisson leaves the
    corrected score, which takes a narrow range of studies. Survival times have no likelihood.
    """
    if options["error of x"] == "one reference":
        return True
    if options["outcome"] in SURVIVAL:
        has_gaps = options["missing readings"] != "none"
        return has_gaps or options["error of x"] in ("Berkson", "high readings retested")
    needs_more = ("Laplace", "Berkson", "high readings retested", "validation, growing error")
    is_beyond_corrected_score = (
        options["terms"] == "spline"
        or options["missing readings"] != "none"
        or options["recording of x"] != "plain"
        or options["error of x"] in needs_more
    )
    return options["outcome"] in ("skewed", "overdispersed") and is_beyond_corrected_score


def draw_options(rng, fixed):
    while True:
        options = {}
        for part, table in PARTS.items():
            frequencies = np.array([option.frequency for option in table.values()])
            options[part] = str(rng.choice(list(table), p=frequencies / frequencies.sum()))
        if is_lawful(options | fixed):
            return options | fixed


def random_study(seed, fixed=None):
    """Draw a study. ``fixed`` holds any options that are not to be drawn, by their tables."""
    rng = np.random.default_rng(seed)
    options = draw_options(rng, fixed or {})
    chosen = {part: PARTS[part][name] for part, name in options.items()}
    # A little over half of a population is sampled.
    n = int(int(options["rows"]) * (1.8 if chosen["design"].apply else 1))
    draft = Draft(rng, options, n)
    if "clusters" in options["design"]:
        draft.clusters = draft.fit_params["clusters"] = rng.integers(N_CLUSTERS, size=n)
    if "strata" in options["design"]:
        draft.fit_params["strata"] = draft.clusters % 8

    errors = {name: chosen[f"error of {name}"] for name in "xv"}
    errors = {name: error for name, error in errors.items() if error.apply}
    # The reliabilities run from 0.6 to 0.9.
    sds = {name: draft.spread(name) * np.sqrt(1 / rng.uniform(0.6, 0.9) - 1) for name in errors}
    _draw_predictors(draft, errors, sds)
    if chosen["terms"].apply:
        chosen["terms"].apply(draft)
    coef = _draw_outcome(draft, chosen["outcome"])

    if chosen["outcome error"].apply:
        chosen["outcome error"].apply(draft)
    draft.substudy = draft.chance(chosen["sub-study"].apply(draft))
    if options["outcome error"] == "validated":
        draft.columns["chart"] = draft.in_substudy(draft.true["y"])
        draft.params["outcome_error"] = sm.Validation("chart")
    if draft.is_multiplicative:
        draft.true["x"] = np.log(draft.true["x"])
    for name, error in errors.items():
        error.apply(draft, name, sds[name])
    for part in ("recording of x", "category", "missing readings"):
        if chosen[part].apply:
            chosen[part].apply(draft)

    kept = np.ones(n, bool)
    if chosen["design"].apply:
        probabilities = chosen["design"].apply(draft)
        draft.fit_params["sample_weight"] = 1 / probabilities
        kept = draft.chance(probabilities)
    is_binary = options["outcome"] in BINARY
    study = Bunch(
        X=pd.DataFrame(draft.columns)[kept].reset_index(drop=True),
        y=draft.y[kept],
        coef=coef,
        params=draft.params,
        fit_params={name: values[kept] for name, values in draft.fit_params.items()},
        options=options,
        kind="Classifier" if is_binary else "Regressor",
    )
    if draft.times is not None:
        study.update(y=np.column_stack([draft.times[kept], study.y]), kind="Cox")
    return _in_start_stop_rows(study) if "start-stop" in options["outcome"] else study


def _in_start_stop_rows(study):
    rows = split(study, step=0.4)
    persons = rows.X["id"].to_numpy()
    fit_params = {name: values[persons] for name, values in study.fit_params.items()}
    return Bunch(
        **study | {"X": rows.X, "y": rows.y, "params": rows.params, "fit_params": fit_params}
    )


def _draw_predictors(draft, errors, sds):
    """Draw the exact z and sex, the noisy x and any v, and any smoker, with their slopes."""
    true = draft.true
    true["z"] = draft.columns["z"] = draft.normal()
    true["sex"] = draft.columns["sex"] = draft.chance(0.5).astype(int)
    own = draw(draft.rng, draft.options["shape of x"], draft.n)
    standard = {"x": 0.4 * true["z"] + np.sqrt(0.84) * own}
    standard["v"] = 0.3 * standard["x"] + np.sqrt(0.91) * draft.normal()
    for name, error in errors.items():
        true[name] = standard[name]
        if error.truth:
            true[name] = error.truth(draft, name, sds[name], standard[name])
    if draft.is_multiplicative:
        true["x"] = np.exp(LOG_SD * true["x"])
    if draft.options["category"] != "none":
        true["smoker"] = draft.chance(special.expit(0.4 * true["z"] - 0.6)).astype(int)
    for name, values in true.items():
        draft.add_term(name, values, 1.0 if name == "x" else 0.6)


def _draw_outcome(draft, outcome):
    """Draw y, and return the coefficients by their terms' names."""
    scale = EFFECT_SCALES.get(draft.options["outcome"], 1.0)
    coef = {name: scale * value for name, (_, value) in draft.terms.items()}
    eta = sum(coef[name] * values for name, (values, _) in draft.terms.items())
    level = (
        draft.rng.uniform(-1, 0) * scale if draft.options["outcome"] in BINARY + SURVIVAL else 0.7
    )
    coef["intercept"] = level
    draft.y = draft.true["y"] = outcome.apply(draft, level + eta, special.ndtr(draft.normal()))
    return coef
