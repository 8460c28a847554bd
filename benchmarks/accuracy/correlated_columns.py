"""Prediction from scikit-learn's tables, with noise added to every one of their columns."""

import numpy as np
from joblib import Parallel, delayed
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skmeasure as sm

from ..common.harness import option
from ..common.tables import markdown, publish

#: Each table, and the classes that count as events.
TABLES = {
    "breast cancer": (datasets.load_breast_cancer, [1]),
    "wine": (datasets.load_wine, [1]),
    "digits": (datasets.load_digits, [5, 6, 7, 8, 9]),
}
ALPHAS = (0.001, 0.01, 0.1)


def fold_losses(name, reliability, seed):
    """Return the log losses of scikit-learn and skmeasure: (folds, alphas, 2). NaN is a failure."""
    load, events = TABLES[name]
    true, target = load(return_X_y=True)
    true = true[:, true.std(axis=0) > 0]
    y = np.isin(target, events)
    variances = true.var(axis=0) * (1 / reliability - 1)
    X = np.random.default_rng(seed).normal(true, np.sqrt(variances))
    # Some pixels are blank in all but a few images, which the check takes for outliers.
    waive = ["wild"] if name == "digits" else None
    folds = list(StratifiedKFold(5, shuffle=True, random_state=seed).split(X, y))
    losses = np.full((len(folds), len(ALPHAS), 2), np.nan)
    for fold, j, side in np.ndindex(losses.shape):
        train, test = folds[fold]
        if side:
            model = sm.LandweberFridmanClassifier(
                error_variance=variances, alpha=ALPHAS[j], waive=waive
            )
        else:
            ordinary = LogisticRegression(C=1 / (ALPHAS[j] * len(train)), max_iter=1000)
            model = make_pipeline(StandardScaler(), ordinary)
        try:
            model.fit(X[train], y[train])
        except ValueError:
            continue
        losses[fold, j, side] = log_loss(y[test], model.predict_proba(X[test]))
    return losses


def row(name, reliability, runs):
    tasks = (delayed(fold_losses)(name, reliability, seed) for seed in range(runs))
    losses = np.vstack(Parallel(-1)(tasks))
    theirs, ours = np.nanmean(losses, axis=0).T
    pairs = {f"alpha={alpha:g}": pair for alpha, *pair in zip(ALPHAS, theirs, ours, strict=True)}
    pairs["best alpha of each"] = [theirs.min(), ours.min()]
    return {
        "table": name,
        "reliability": f"{reliability:g}",
        "failed fits": f"{np.isnan(losses[..., 1]).sum()} of {losses[..., 1].size}",
        **{title: f"{b:.3f} ({b / a - 1:+.0%})" for title, (a, b) in pairs.items()},
    }


def main():
    runs = option(__doc__, "runs", 4)
    rows = [row(name, reliability, runs) for name in TABLES for reliability in (0.9, 0.7)]
    publish("correlated_columns", markdown(f"Five folds for each of {runs} draws of noise.", rows))


if __name__ == "__main__":
    main()
