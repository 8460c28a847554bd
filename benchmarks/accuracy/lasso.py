"""The tuned lasso beside scikit-learn's, on 400 rows of 1,000 columns with five true effects."""

import time
import warnings

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

import skmeasure as sm
from skmeasure._checks import NAMES

from ..common.harness import option, seconds
from ..common.tables import markdown, publish, two_digits

ROWS = 400
FOLDS = 3
TRUTH = np.zeros(1000)
TRUTH[100::200] = [1, -1, 1, -1, 1]
#: The true values have a variance of 1, so this is a reliability of 0.7.
ERROR = 3 / 7
ALPHAS = {"logit": np.geomspace(0.08, 0.014, 6), "linear": np.geomspace(0.4, 0.1, 5)}
PREDICTIVE = {"logit": "neg_log_loss", "linear": "neg_mean_squared_error"}
#: Those of neighbouring columns' true values.
CORRELATIONS = (0.0, 0.7)


def draw(family, correlation, seed):
    generator = np.random.default_rng(seed)
    innovations = generator.standard_normal((ROWS, len(TRUTH)))
    innovations[:, 1:] *= (1 - correlation**2) ** 0.5
    x = lfilter([1], [1, -correlation], innovations)
    eta = x @ TRUTH
    y = generator.logistic(size=ROWS) < eta if family == "logit" else generator.normal(eta)
    return generator.normal(x, ERROR**0.5), y


def ordinary(family, alpha, n_rows):
    if family == "linear":
        return Lasso(alpha)
    C = 1 / (alpha * n_rows)
    return LogisticRegression(C=C, l1_ratio=1, solver="saga", max_iter=2000, random_state=0)


def tuned_ordinary(family, X, y):
    """Return the best alpha for standardised columns."""
    rows = ROWS * (FOLDS - 1) / FOLDS
    name = "alpha" if family == "linear" else "C"
    grid = [ordinary(family, alpha, rows).get_params()[name] for alpha in ALPHAS[family]]
    search = GridSearchCV(
        ordinary(family, 1, rows), {name: grid}, scoring=PREDICTIVE[family], cv=FOLDS, refit=False
    )
    return ALPHAS[family][search.fit(X, y).best_index_]


def run(family, correlation, seed):
    W, y = draw(family, correlation, seed)
    sds = W.std(axis=0)
    standardised = (W - W.mean(axis=0)) / sds
    kind = sm.MeasurementErrorClassifier if family == "logit" else sm.MeasurementErrorRegressor
    model = kind(error_variance=ERROR, l1_ratio=1)
    scorers = {"predictive": PREDICTIVE[family], "corrected": sm.corrected_loss_scorer}
    # The checks do not change a fit, and the timed one below makes them.
    unchecked = clone(model).set_params(waive=list(NAMES))
    search = GridSearchCV(
        unchecked, {"alpha": ALPHAS[family]}, scoring=scorers, cv=FOLDS, refit=False
    )
    results = search.fit(W, y).cv_results_
    best = {name: ALPHAS[family][np.nanargmax(results[f"mean_test_{name}"])] for name in scorers}

    theirs = ordinary(family, tuned_ordinary(family, standardised, y), ROWS)
    model.set_params(alpha=best["predictive"])
    own_time, their_time = seconds(
        lambda: model.fit(W, y),
        lambda: theirs.fit(standardised, y),
        repeats=3,
        clock=time.process_time,
    )
    coefs = {"scikit-learn": theirs.coef_ / sds, "predictive": model.coef_}
    is_same = best["corrected"] == best["predictive"]
    other = model if is_same else unchecked.set_params(alpha=best["corrected"]).fit(W, y)
    coefs["corrected"] = other.coef_
    return {
        **{name: np.linalg.norm(coef - TRUTH) for name, coef in coefs.items()},
        "failed": np.isnan([results[f"split{j}_test_predictive"] for j in range(FOLDS)]).sum(),
        "own time": own_time,
        "their time": their_time,
    }


def row(family, correlation, runs):
    table = pd.DataFrame([run(family, correlation, seed) for seed in range(runs)])
    print(f"{family}, correlation {correlation:g}\n{table.round(2)}", flush=True)

    def distance(name):
        wins = (table[name] < table["scikit-learn"]).sum()
        return f"{table[name].mean():.2f} ({wins} of {runs})"

    ratios = table["own time"] / table["their time"]
    return {
        "model": family,
        "correlation": f"{correlation:g}",
        "scikit-learn": f"{table['scikit-learn'].mean():.2f}",
        "tuned by prediction": distance("predictive"),
        "tuned by corrected loss": distance("corrected"),
        "failed fits": f"{table['failed'].sum()} of {runs * FOLDS * len(ALPHAS[family])}",
        "seconds a fit": two_digits(table["own time"].median()),
        "times scikit-learn's": f"{two_digits(ratios.median())} "
        f"({two_digits(ratios.min())} to {two_digits(ratios.max())})",
    }


def main():
    runs = option(__doc__, "runs", 4)
    warnings.simplefilter("ignore", sm.MeasurementWarning)
    with threadpool_limits(1):
        rows = [row(family, each, runs) for family in ALPHAS for each in CORRELATIONS]
    publish("lasso", markdown("", rows))


if __name__ == "__main__":
    main()
