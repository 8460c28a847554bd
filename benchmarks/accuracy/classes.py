"""Bias, coverage and predictions for several classes, grades and trials. It uses one core."""

import warnings
from itertools import product

import numpy as np
import statsmodels.api as statsmodels
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.miscmodels.ordinal_model import OrderedModel

import skmeasure as sm

from ..common.class_designs import KINDS, class_study, reported
from ..common.harness import option
from ..common.tables import markdown, publish

#: The variance of the noise that is added to the real tables, whose columns have a variance of 1.
NOISE = 0.25
HALF_DECADES = 10.0 ** np.arange(-1, 5, 0.5)
#: Each table's folds, and the values of C that ours and scikit-learn's try.
TABLES = {
    "iris": (5, HALF_DECADES, HALF_DECADES),
    "wine": (5, HALF_DECADES, HALF_DECADES),
    "digits": (3, [30.0, 300.0], [0.03, 0.1, 0.3]),
}


def coverage_row(kind, shape, spline, runs, error="classical"):
    large = class_study(kind, shape, 40_000, 0, spline, error=error)
    model = large.model.fit(large.X, large.y)
    worst = np.abs((reported(model) - large.coef) / model.standard_errors_).max()
    covered = []
    for seed in range(1, runs + 1):
        study = class_study(kind, shape, 2000, seed, spline, error=error)
        try:
            lower, upper = study.model.fit(study.X, study.y).conf_int().T
        except ValueError:
            continue
        if study.model.converged_:
            covered.append((lower < study.coef) & (study.coef < upper))
    coverage = np.mean(covered, axis=0)
    return {
        "outcome": kind,
        "X": shape,
        "term": "spline" if spline else "line",
        "z at 40,000": f"{worst:.1f}",
        "runs": runs,
        "mean coverage": coverage.mean(),
        "least": coverage.min(),
        "greatest": coverage.max(),
        "failed": 1 - len(covered) / runs,
    }


def coverage_table(runs):
    designs = product(KINDS, ("normal", "skewed"), (False, True))
    rows = [coverage_row(*design, runs // 3 if design[2] else runs) for design in designs]
    title = "The worst z-score in one sample of 40,000 rows, then coverage in runs of 2,000 rows."
    return markdown(title, rows)


def maximum_likelihood(kind, X, y):
    """Give statsmodels' estimates, in the order of ``conf_int``."""
    design = statsmodels.add_constant(X[["x", "z"]]).to_numpy()
    if kind == "binomial":
        counts = np.column_stack([y, X["n"] - y])
        return statsmodels.GLM(counts, design, statsmodels.families.Binomial()).fit().params
    if kind == "multinomial":
        return statsmodels.MNLogit(y, design).fit(disp=False).params.T.ravel()
    model = OrderedModel(y, design[:, 1:], distr="logit")
    params = model.fit(method="newton", disp=False).params
    return np.append(-model.transform_threshold_params(params)[1:-1], params[:2])


def agreement_table(runs):
    rows = []
    for kind in KINDS:
        naive, corrected = [], []
        for seed in range(runs):
            study = class_study(kind, "normal", 2000, seed, variance=1e-6)
            model = study.model.fit(study.X, study.y)
            theirs = maximum_likelihood(kind, study.X, study.y)
            naive.append((model.naive_estimates_ - theirs) / model.standard_errors_)
            corrected.append((reported(model) - theirs) / model.standard_errors_)
        distances = np.sqrt(np.mean(np.square([naive, corrected]), axis=(1, 2)))
        rows.append({"outcome": kind, "naive fit": distances[0], "corrected fit": distances[1]})
    title = (
        "The distance from statsmodels at an error variance of 10⁻⁶, in SEs: the root mean square "
        f"over {runs} samples."
    )
    return markdown(title, rows)


def real_row(name):
    n_folds, our_grid, their_grid = TABLES[name]
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    # Some pixels are always blank, so the digits share one scale.
    X = X / X.std() if name == "digits" else StandardScaler().fit_transform(X)
    X = np.random.default_rng(0).normal(X, NOISE**0.5)
    folds = StratifiedKFold(n_folds, shuffle=True, random_state=0)
    n_train = len(y) * (1 - 1 / n_folds)

    def loss(model):
        try:
            scores = cross_val_score(
                model, X, y, cv=folds, scoring="neg_log_loss", error_score="raise"
            )
        except sm.NoSolutionError:
            return np.inf
        return -scores.mean()

    ours = [
        loss(sm.MeasurementErrorClassifier(error_variance=NOISE, alpha=1 / (C * n_train)))
        for C in our_grid
    ]
    theirs = [
        loss(make_pipeline(StandardScaler(), LogisticRegression(C=C, max_iter=2000)))
        for C in their_grid
    ]
    return {
        "table": name,
        "folds": n_folds,
        "ours": min(ours),
        "at C": f"{our_grid[np.argmin(ours)]:,.1f}",
        "values of C refused": f"{np.isinf(ours).sum()} of {len(ours)}",
        "`LogisticRegression`": min(theirs),
        "at its C": f"{their_grid[np.argmin(theirs)]:,.1f}",
        "ratio": min(ours) / min(theirs),
    }


def real_table():
    title = "The cross-validated log loss at the best penalty of each, where `alpha` is 1 / (C n)."
    return markdown(title, [real_row(name) for name in TABLES])


def main():
    runs = option(__doc__, "runs", 600)
    warnings.simplefilter("ignore")
    publish("classes", coverage_table(runs), agreement_table(runs // 20), real_table())


if __name__ == "__main__":
    main()
