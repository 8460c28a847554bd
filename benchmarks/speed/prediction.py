"""Time predictions for noisy rows against scikit-learn's, which plug the readings in."""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import special
from sklearn import pipeline
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.preprocessing import StandardScaler

import skmeasure as sm

from ..common.designs import draw
from ..common.harness import option, seconds
from ..common.tables import markdown, publish, two_digits

DESIGNS = {
    "linear": {},
    "a square": {"quadratic": [0]},
    "a spline": {"curves": {0: sm.Spline(4)}},
    "`Replicates`": {"error_variance": {0: sm.Replicates([0, -1])}},
    "three noisy columns": {"n_noisy": 3},
    "in a pipeline": {"scaled": True},
    "normal outcome, a square": {"family": "gaussian", "quadratic": [0]},
    "Poisson outcome": {"family": "poisson"},
}
ERROR_SD = 0.55
TRAINING_ROWS = 5000
NEW_ROWS = 100_000


def study(n_noisy, n_exact, has_replicate, family):
    """The first columns are readings of skewed values, and any replicate is the last."""
    rng = np.random.default_rng(0)
    exact = rng.normal(size=(NEW_ROWS, n_exact))
    x = 0.3 * exact[:, :1].sum(axis=1) + 0.9 * draw(rng, "skewed", NEW_ROWS)
    others = (0.3 * x + 0.9 * draw(rng, "skewed", NEW_ROWS) for _ in range(n_noisy - 1))
    columns = [*(rng.normal(true, ERROR_SD) for true in (x, *others)), exact]
    if has_replicate:
        columns.append(np.where(rng.random(NEW_ROWS) < 0.2, rng.normal(x, ERROR_SD), np.nan))
    eta = -1 + 0.6 * x + 0.3 * exact[:, :2].sum(axis=1)
    y = {
        None: rng.random(NEW_ROWS) < special.expit(eta),
        "gaussian": rng.normal(eta),
        "poisson": rng.poisson(np.exp(eta / 2)),
    }[family]
    return np.column_stack(columns), y


def predictors(n_exact, form, scaled=False, n_noisy=1, **params):
    """Give our method and scikit-learn's, each with its rows. Theirs have a column a term."""
    family = params.get("family")
    X, y = study(n_noisy, n_exact, "error_variance" in params, family)
    estimator = sm.MeasurementErrorRegressor if family else sm.MeasurementErrorClassifier
    ours = estimator(**{"error_variance": dict.fromkeys(range(n_noisy), ERROR_SD**2)} | params)
    theirs = {None: LogisticRegression, "gaussian": LinearRegression, "poisson": PoissonRegressor}
    theirs = theirs[family]()
    if scaled:
        ours = sm.make_pipeline(StandardScaler(), ours)
        theirs = pipeline.make_pipeline(StandardScaler(), theirs)
    X = form(X)
    ours.fit(X[:TRAINING_ROWS], y[:TRAINING_ROWS])
    n_terms = len((ours[-1] if scaled else ours).term_names_)
    terms = form(np.random.default_rng(1).normal(size=(NEW_ROWS, n_terms)))
    theirs.fit(terms[:TRAINING_ROWS], y[:TRAINING_ROWS])
    method = "predict" if family else "predict_proba"
    return (getattr(ours, method), X), (getattr(theirs, method), terms)


def as_frame(array):
    return pd.DataFrame(array).add_prefix("x")


def main():
    repeats = option(__doc__, "repeats", 15)
    warnings.simplefilter("ignore")
    rows = []
    for name, design in DESIGNS.items():
        for n_exact in (0, 20):
            rows.append({"model": name, "exact columns": n_exact})
            for kind, form in (("array", np.asarray), ("frame", as_frame)):
                pairs = predictors(n_exact, form, **design)
                for n, label, count in ((NEW_ROWS, f"{NEW_ROWS:,} rows", 1), (1, "one row", 10)):
                    tasks = (partial(predict, X[:n]) for predict, X in pairs)
                    times = seconds(*tasks, repeats=repeats * count, clock=time.process_time)
                    cell = f"{two_digits(times[0] / times[1])} ({two_digits(1e3 * times[0])} ms)"
                    rows[-1][f"{kind}, {label}"] = cell
    publish("prediction", markdown("A prediction's CPU time over scikit-learn's.", rows))


if __name__ == "__main__":
    main()
