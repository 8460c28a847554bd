"""Coverage and width where few rows, clusters or validated rows decide a coefficient."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats
from sklearn.utils import Bunch

import skmeasure as sm

from ..common.harness import estimates, fit, option
from ..common.tables import markdown, publish

DESIGNS = (
    "lognormal weights",
    "ten heavy rows",
    "40 unequal clusters",
    "30 weighted clusters",
    "15 strata of two",
    "ten validated rows",
    "plain, 500 rows",
)


def study(kind, seed):
    """``term`` is the coefficient in question: the slope, or that of a clusters' covariate."""
    generator, design, error = np.random.default_rng(seed), {}, {"x": 0.3}
    n = 500 if "500" in kind else 1800 if kind in DESIGNS[3:5] else 1000
    x, luck, columns = generator.standard_normal(n), generator.standard_normal(n), {}
    if kind == "lognormal weights":
        design["sample_weight"] = generator.lognormal(0, 2, n)
    elif kind == "ten heavy rows":
        design["sample_weight"] = np.where(np.arange(n) < 10, 500.0, 1.0)
    elif kind == "40 unequal clusters":
        sizes = np.arange(1, 41) ** -1.2
        design["clusters"] = units = generator.choice(40, n, p=sizes / sizes.sum())
        x = (x + generator.standard_normal(40)[units]) / 2**0.5
    elif kind == "ten validated rows":
        columns["gold"], error = (
            np.where(np.arange(n) < 10, x, np.nan),
            {"x": sm.Validation("gold")},
        )
    elif kind in DESIGNS[3:5]:
        design["clusters"] = units = np.arange(n) // 60
        columns["z"] = generator.standard_normal(30)[units]
        design["sample_weight"] = np.exp(generator.normal(generator.normal(0, 0.6, 30)[units], 0.3))
        design |= {"strata": units // 2} if "strata" in kind else {}
    if "clusters" in design:
        # The shared part leaves each row's own distribution logistic.
        luck = 0.5 * generator.standard_normal(40)[design["clusters"]] + 0.75**0.5 * luck
    y = stats.logistic.ppf(stats.norm.cdf(luck)) < x
    X = pd.DataFrame({"x": generator.normal(x, 0.3**0.5), **columns})
    term, truth = (2, 0.0) if "z" in columns else (1, 1.0)
    params = {"error_variance": error}
    return Bunch(X=X, y=y, term=term, truth=truth, params=params, fit_params=design)


def one_run(kind, cov_type, seed):
    """The error of the estimate, and of its two limits."""
    own = study(kind, seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            model = fit(sm.LandweberFridmanClassifier, own, cov_type=cov_type)
        except ValueError:
            return np.full(3, np.nan)
    found = np.append(estimates(model)[own.term], model.conf_int()[own.term])
    return found - own.truth if model.converged_ else np.full(3, np.nan)


def main():
    runs, rows = option(__doc__, "runs", 1000), []
    for kind in DESIGNS:
        row = {"design": kind}
        for cov_type in ("linearized", "auto"):
            found = np.array(
                Parallel(-1)(map(delayed(partial(one_run, kind, cov_type)), range(runs)))
            )
            errors, lower, upper = found[np.isfinite(found[:, 0])].T
            row[f"{cov_type}: coverage"] = np.mean((lower < 0) & (upper > 0))
            row[f"{cov_type}: median width"] = np.median(upper - lower)
        row["range of the middle 95% of the estimates"] = np.ptp(
            np.quantile(errors, [0.025, 0.975])
        )
        rows.append(row | {"failed": 1 - len(errors) / runs})
    publish("few_units", markdown(f"Landweber-Fridman, {runs:,} runs a row.", rows))


if __name__ == "__main__":
    main()
