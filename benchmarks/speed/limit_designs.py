"""For each size limit: a job of any size, the size just under the limit, and one just past it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.feature_selection import VarianceThreshold

import skmeasure as sm

from ..common.designs import draw, outcomes
from ..common.survival_designs import by_periods, cohort, several_cases

ROWS = 10_000
LF, LIKELIHOOD = sm.LandweberFridmanClassifier, sm.LikelihoodClassifier


class Limit(NamedTuple):
    #: A description, with a placeholder for the size.
    job: str
    #: A function of the size and the number of rows, which returns the job as a callable.
    build: Callable
    under: int
    past: int
    #: A pattern that only this limit's refusal matches.
    refusal: str
    rows: int = ROWS


def table(n, noisy, exact=0, variance=0.2, again=None):
    """Skewed true values x0, x1…, whose effects add up to an SD of 1. A quarter are read again."""
    generator = np.random.default_rng(0)
    x, z = draw(generator, "skewed", (n, noisy)), generator.standard_normal((n, exact))
    y = outcomes(
        generator, np.hstack([x, z]) @ (-1.0) ** np.arange(noisy + exact) / (noisy + exact) ** 0.5
    )
    blocks = {"x": generator.normal(x, variance**0.5), "z": z}
    if again is not None:
        blocks["again"] = np.where(
            np.arange(n)[:, None] % 4, np.nan, generator.normal(x, again**0.5)
        )
    frames = [pd.DataFrame(values).add_prefix(name) for name, values in blocks.items()]
    return pd.concat(frames, axis=1), y


def job(method, n, noisy, exact=0, variance=0.2, error=None, again=None, **columns):
    """``columns`` are parameters, or new columns if they are arrays."""
    X, y = table(n, noisy, exact, variance, again)
    X = X.assign(**{name: v for name, v in columns.items() if isinstance(v, np.ndarray)})
    params = {name: v for name, v in columns.items() if name not in X}
    stated = {f"x{j}": error(j) if error else variance for j in range(noisy)}
    return partial(method(error_variance=stated, **params).fit, X, y)


def curves(method, curve, count, n, linear=0, variance=0.2):
    stated = {f"x{j}": curve for j in range(count)}
    return job(method, n, count + linear, variance=variance, curves=stated)


def products(count, n):
    pairs = [(f"x{a}", f"x{b}") for b in range(30) for a in range(b)][:count]
    return job(sm.WeightedCorrectedScoreClassifier, n, 30, variance=0.05, interactions=pairs)


def misclassified(count, n):
    X, y = table(n, 1)
    flags = pd.DataFrame(np.random.default_rng(1).integers(0, 2, (n, count))).add_prefix("flag")
    stated = dict.fromkeys(flags, sm.Misclassified(sensitivity=0.9, specificity=0.9))
    return partial(LIKELIHOOD(error_variance={"x0": 0.2, **stated}).fit, X.join(flags), y)


def many_states(terms, n):
    X, y = table(n, 0, terms - 6)
    flags = pd.DataFrame(np.random.default_rng(1).integers(0, 2, (n, 5))).add_prefix("flag")
    stated = dict.fromkeys(flags, sm.Misclassified(sensitivity=0.9, specificity=0.9))
    return partial(LF(error_variance=stated).fit, X.join(flags), y)


def cox_simex(count, n):
    X, y = table(n, count)
    times = np.random.default_rng(1).exponential(np.where(y, 0.7, 1.0))
    model = sm.CoxRegressor(error_variance=0.2, method="simex")
    return partial(model.fit, X, np.column_stack([times, times < 1]))


def periods(count, n):
    study = cohort("normal", n, 0)
    study.y = pd.DataFrame({"time": 1 + np.arange(n) % count, "event": np.arange(n) // count % 2})
    return partial(by_periods, study)


def large_sets(size, n):
    """Frequency-matched sets, half of whose rows are cases."""
    study = several_cases("skewed", n // size * size, 0, size=size, n_cases=size // 2)
    return partial(sm.ConditionalLogit(**study.params).fit, study.X, study.y)


def survival_curves(count, n):
    study = cohort("normal", n, 0)
    model = sm.CoxRegressor(**study.params).fit(study.X, study.y)
    return partial(model.predict_survival_function, study.X.iloc[np.arange(count) % n], True)


def skewed_errors(count, n):
    distribution = stats.expon(scale=0.6)
    X, y = table(n, count, variance=0)
    X += distribution.rvs(X.shape, random_state=1)
    model = LIKELIHOOD(
        error_variance=dict.fromkeys(X, distribution), quadratic=True, n_components=2
    )
    return partial(model.fit, X, y)


def lasso(count, n):
    X, y = table(n, count)
    return partial(LF(error_variance=0.2, alpha=1 / n**0.5, l1_ratio=1).fit, X, y)


def sparse_rows(count, _):
    """Predict for a sparse table of a thousand columns."""
    X, y = table(400, 1, 999)
    model = LF(error_variance={0: 0.2}, alpha=0.05, l1_ratio=1).fit(X.to_numpy(), y)
    return partial(model.predict, sparse.eye_array(count, 1000, format="csr"))


def sparse_columns(count, n):
    """A pipeline's step selects ten of them."""
    X, y = table(n, 0, 10)
    X = sparse.hstack([sparse.csr_array(X), sparse.csr_array((n, count - 10))])
    pipeline = sm.make_pipeline(VarianceThreshold(), LF(error_variance={0: 0.2}))
    return partial(pipeline.fit, X, y)


def classes(count, n, terms=3):
    X, _ = table(n, 1, terms - 2)
    generator = np.random.default_rng(1)
    etas = np.outer(X["x0"], np.linspace(-1, 1, count))
    y = (etas + generator.gumbel(size=etas.shape)).argmax(axis=1)
    return partial(LF(error_variance={"x0": 0.2}).fit, X, y)


def crossed(count, n, power):
    """Cross some exact columns in a formula, beside a noisy one."""
    X, y = table(n, 1, count)
    formula = f"y ~ x0 + ({' + '.join(X.columns[1:])})^{power}"
    return partial(sm.regress, formula, X.assign(y=y), {"x0": 0.2}, family="gaussian")


def censored(method, count, n):
    X, y = table(n, count)
    stated = dict.fromkeys(X, sm.Censored(0.2, above=2.5))
    return partial(method(error_variance=stated).fit, X.clip(upper=2.5), y)


LIMITS = [
    Limit("{:,} terms", lambda k, n: job(LF, n, 1, k - 2), 2000, 2001, r"2,001 terms.* 2,000"),
    Limit("{} linear noisy columns", lambda k, n: job(LF, n, k), 300, 301, r"301 .*noisy.* 300"),
    Limit(
        "{} of them, each with a `Reliability`",
        lambda k, n: job(LF, n, k, error=lambda _: sm.Reliability(0.85)),
        300,
        301,
        r"301 .*noisy.* 300",
    ),
    Limit("{:,} of them, with the lasso", lasso, 1500, 1501, r"1,501 .*noisy.* 1,500", 400),
    Limit("{} of them, Cox SIMEX", cox_simex, 300, 301, r"301 .*noisy.* 300"),
    Limit(
        "{} of them, with error bars",
        lambda k, n: job(LF, n, k, error=lambda _: sm.PerRow("bar"), bar=np.linspace(0.1, 0.3, n)),
        115,
        116,
        r"116 noisy columns.* 1 GB",
    ),
    Limit(
        "{} validated columns",
        lambda k, n: job(LF, n, k, error=lambda j: sm.Validation(f"again{j}"), again=0),
        20,
        21,
        r"21 noisy columns.*sub-study.* 20\b",
    ),
    Limit(
        "{} squares",
        lambda k, n: job(LF, n, k, variance=0.1, quadratic=True, random_state=0),
        30,
        31,
        r"31 noisy columns.*squared.* 30\b",
    ),
    Limit("{} products, WCS", products, 200, 201, r"201 squares.* 200"),
    Limit(
        "{} splines, RC",
        partial(curves, sm.RegressionCalibrationClassifier, sm.Spline(5)),
        6,
        7,
        r"7 noisy columns.*curve.* 6\b",
    ),
    Limit(
        "{} knots",
        lambda k, n: curves(LF, sm.Spline(k), 1, n, variance=0.01),
        12,
        13,
        r"3 to 12 knots; got 13",
    ),
    Limit(
        "{} jumps, RC",
        lambda k, n: curves(
            sm.RegressionCalibrationClassifier, sm.Steps(np.linspace(-1, 2, k)), 1, n, variance=0.01
        ),
        20,
        21,
        r"cuts of Steps.* 1 to 20 ",
    ),
    Limit(
        "{} levels",
        lambda k, n: job(LF, n, 1, site=np.char.add("s", (np.arange(n) % k).astype(str))),
        200,
        201,
        r"201 levels.* 200",
    ),
    Limit("{:,} sparse rows of 1,000 columns", sparse_rows, 50_000, 50_001, r"50001.* 50,000,000"),
    Limit("{:,} sparse columns", sparse_columns, 20_000, 20_001, r"20001.* 20,000 columns", 200),
    Limit("{} periods", periods, 200, 201, r"201 periods.* 200", 1000),
    Limit(
        "{:,} survival curves as an array", survival_curves, 26_843, 26_844, r"26,844 rows.* 2 GB"
    ),
    Limit("{} misclassified flags, likelihood", misclassified, 5, 6, r"64 ways.* 32\b"),
    Limit("five such flags in {} terms", many_states, 96, 97, r"97 terms.* 3,000"),
    Limit(
        "five such flags in {:,} rows",
        lambda k, _: many_states(7, k),
        599_186,
        599_187,
        r"32 combinations.* 2 GB",
    ),
    Limit(
        "200 noisy and {} exact columns, RC",
        lambda k, n: job(sm.RegressionCalibrationClassifier, n, 200, k),
        186,
        187,
        r"388 terms.* 30,000,000",
    ),
    Limit(
        "{} linear noisy columns, likelihood",
        lambda k, n: job(LIKELIHOOD, n, k),
        32,
        33,
        r"628 parameters.* 600",
    ),
    Limit(
        "{} squares, likelihood",
        lambda k, n: job(LIKELIHOOD, n, k, quadratic=True),
        10,
        11,
        r"integral.* 3.1e\+09.* 3e\+09",
    ),
    Limit(
        "{} squares, SIMEX",
        lambda k, n: job(sm.SimexClassifier, n, k, quadratic=True, random_state=0),
        10,
        11,
        r"integral.* 3.1e\+09.* 3e\+09",
    ),
    Limit(
        "two splines of {} knots and a linear column, likelihood",
        lambda k, n: curves(LIKELIHOOD, sm.Spline(k), 2, n, 1, 0.1),
        6,
        7,
        r"integral.* 3.6e\+09.* 3e\+09",
    ),
    Limit("{} squares with skewed errors, likelihood", skewed_errors, 2, 3, r"125 ways.* 100"),
    Limit(
        "a grid of three axes at t = {}",
        lambda k, n: job(LF, n, 3, quadratic=["x0", "x1"], t=k, solver="quadrature"),
        16,
        17,
        r"grid.*operations.* 4e\+10",
    ),
    Limit(
        "chains to a Monte-Carlo error of 1/{} SE",
        lambda k, n: job(
            LF,
            n,
            1,
            quadratic=True,
            t=4,
            solver="monte_carlo",
            monte_carlo_tol=1 / k,
            random_state=0,
        ),
        125,
        170,
        r"chains.* 2e\+09",
    ),
    Limit("{} unordered classes", classes, 30, 31, r"31 distinct values.* 30 classes"),
    Limit(
        "three classes and {} terms",
        lambda k, n: classes(3, n, k),
        500,
        501,
        r"1,503 coefficients.* 1,500",
    ),
    Limit(
        "ten classes and {} terms",
        lambda k, n: classes(10, n, k),
        66,
        67,
        r"6.03e\+07 entries.* 6e\+07",
    ),
    Limit(
        "matched sets of {:,} rows, half cases", large_sets, 2000, 2001, r"2,001 rows.* 2,000,000"
    ),
    Limit("{} censored columns", partial(censored, LF), 16, 17, r"17 .*censored.* 16\b"),
    Limit("{} of them, likelihood", partial(censored, LIKELIHOOD), 3, 4, r"4 .*censored.* 3\b"),
    Limit(
        "a formula with all pairs of {} columns",
        partial(crossed, power=2),
        62,
        63,
        r"2,018 terms.* 2,000",
    ),
    Limit(
        "a bracket of 5 columns to the power {}",
        lambda k, n: crossed(5, n, k),
        6,
        7,
        r"78,126 products.* 20,000",
    ),
]
