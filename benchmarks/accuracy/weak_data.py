"""The stabilising penalty: failed fits, errors and coverage where the data say little."""

import warnings
from functools import partial

import numpy as np
from joblib import Parallel, delayed

import skmeasure as sm

from ..common.harness import estimates, fit, option
from ..common.tables import markdown, publish
from ..common.weak_designs import columns, confounded, spline, square

LOGIT = sm.LandweberFridmanClassifier
MEAN = sm.CorrectedScoreRegressor


def many(n, count, reliability, strong=(0.7,), rest=0.1, **options):
    slopes = [*strong, *[rest] * (count - len(strong))]
    return partial(columns, n, 1 / reliability - 1, slopes, **options)


#: Each has its estimator, its design, and the share of the runs that it gets.
DESIGNS = {
    "n = 100, variance 0.3": (LOGIT, partial(columns, 100, 0.3, [1]), 1),
    "n = 100, variance 0.67, confounder": (LOGIT, partial(confounded, 100, 0.67), 1),
    "n = 100, variance 1": (LOGIT, partial(columns, 100, 1, [1]), 1),
    "n = 200, variance 1": (LOGIT, partial(columns, 200, 1, [1]), 1),
    "n = 200, 5 columns at 0.6": (LOGIT, many(200, 5, 0.6), 1),
    "n = 300, 20 columns at 0.7": (LOGIT, many(300, 20, 0.7), 0.5),
    "n = 500, 50 columns at 0.8": (LOGIT, many(500, 50, 0.8), 0.5),
    "n = 500, 50 columns at 0.6": (LOGIT, many(500, 50, 0.6), 0.2),
    "n = 150, square": (LOGIT, partial(square, 150, 0.5), 1),
    "n = 500, square": (LOGIT, partial(square, 500, 0.5), 0.5),
    "n = 150, spline": (LOGIT, partial(spline, 150, 0.5), 0.5),
    "n = 500, spline": (LOGIT, partial(spline, 500, 0.5), 0.5),
    "n = 300, 50 columns at 0.8, 3 strong": (LOGIT, many(300, 50, 0.8, [1] * 3, 0), 0.1),
    "n = 300, 50 columns at 0.8, 10 strong": (LOGIT, many(300, 50, 0.8, [1] * 10, 0), 0.1),
    "n = 300, 50 columns at 0.8, all strong": (LOGIT, many(300, 50, 0.8, [1] * 50), 0.05),
    "n = 20,000, 200 columns at 0.6, 10 strong": (
        LOGIT,
        many(20_000, 200, 0.6, [0.7] * 10, 0),
        0.02,
    ),
    "Likelihood, n = 100, variance 1": (
        sm.LikelihoodClassifier,
        partial(columns, 100, 1, [1]),
        0.5,
    ),
    "Linear, n = 100, variance 0.67, confounder": (
        MEAN,
        partial(confounded, 100, 0.67, family="gaussian"),
        1,
    ),
    "Linear, n = 150, square": (MEAN, partial(square, 150, 0.5, family="gaussian"), 1),
    "Poisson, n = 100, variance 1": (MEAN, partial(columns, 100, 1, [0.7], family="poisson"), 0.5),
    "Poisson, n = 150, square": (MEAN, partial(square, 150, 0.5, family="poisson"), 0.5),
    "Cox, n = 100, variance 1": (sm.CoxRegressor, partial(columns, 100, 1, [1], family="cox"), 0.5),
    "Cox, n = 500, variance 1.5, confounder": (
        sm.CoxRegressor,
        partial(confounded, 500, 1.5, family="cox"),
        0.5,
    ),
    "Cox, n = 300, variance 0.5": (
        sm.CoxRegressor,
        partial(columns, 300, 0.5, [1], family="cox"),
        0.5,
    ),
}
SHIFTED = {"logit": LOGIT, "gaussian": MEAN, "poisson": MEAN, "cox": sm.CoxRegressor}


def attempt(method, study, **params):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            model = fit(method, study, **params)
        except ValueError:
            return None
    return model if model.converged_ else None


def one_run(method, design, seed):
    """Return the watched estimates without the penalty, and those with it beside their limits."""
    study = design(seed)
    plain = attempt(method, study, stabilize=False)
    model = attempt(method, study)
    return (
        None if plain is None else estimates(plain)[study.watched],
        None
        if model is None
        else np.column_stack([estimates(model), model.naive_estimates_, model.conf_int()])[
            study.watched
        ],
    )


def design_row(name, runs):
    method, design, share = DESIGNS[name]
    runs = max(2, round(share * runs))
    results = Parallel(-1)(delayed(one_run)(method, design, seed) for seed in range(runs))
    plain, stabilized = ([r for r in each if r is not None] for each in zip(*results, strict=True))
    study = design(0)
    truth = float(study.coef[study.watched[0]])
    values, naive, lower, upper = np.vstack(stabilized).T

    def rmse(values):
        return float(np.sqrt(np.mean((np.ravel(values) - truth) ** 2))) if len(values) else np.nan

    return {
        "design": name,
        "runs": runs,
        "truth": f"{truth:g}",
        "failed": 1 - len(stabilized) / runs,
        "mean": values.mean(),
        "RMSE": rmse(values),
        "naive RMSE": rmse(naive),
        "coverage": np.mean((lower < truth) & (truth < upper)),
        "unbounded": np.isinf(upper - lower).mean(),
        "median width": np.median(upper - lower),
        "plain: failed": 1 - len(plain) / runs,
        "plain: RMSE": rmse(plain),
    }


def largest_shift(family, n, count, seed):
    """Return how far the penalty moves an estimate, and the same in SEs of the plain fit."""
    study = many(n, count, 0.6, [0.5] * count, family=family)(seed)
    plain = fit(SHIFTED[family], study, stabilize=False)
    shifts = np.abs(estimates(fit(SHIFTED[family], study)) - estimates(plain))
    return shifts.max(), (shifts / plain.standard_errors_).max()


def shift_row(family, count, runs):
    small, large = (
        np.array([largest_shift(family, n, count, seed) for seed in range(runs)])
        for n in (5000, 20_000)
    )
    return {
        "outcome": family,
        "noisy columns": count,
        "largest shift at 5,000 rows, in SEs": small[:, 1].max(),
        "median shift × n at 5,000": f"{5000 * np.median(small[:, 0]):.1f}",
        "at 20,000": f"{20_000 * np.median(large[:, 0]):.1f}",
    }


def main():
    runs = option(__doc__, "runs", 1000)
    few = max(2, runs // 50)
    shifts = [shift_row(family, count, few) for family in SHIFTED for count in (1, 5)]
    publish(
        "weak_data",
        markdown("", [design_row(name, runs) for name in DESIGNS]),
        markdown(f"Slopes of 0.5 at a reliability of 0.6, in {few} runs.", shifts),
    )


if __name__ == "__main__":
    main()
