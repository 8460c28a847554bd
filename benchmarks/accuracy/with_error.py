"""Predictions after the instrument changes: `with_error`, beside retraining and doing nothing."""

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import skmeasure as sm
from skmeasure._estimators.messages import quietly

from ..common.harness import option
from ..common.tables import markdown, publish

#: The error variances in training and in use, as multiples of each true column's variance.
CHANGES = [(0, 1), (0.1, 2), (0.3, 0)]


def skewed(seed):
    """True values and outcomes to train on and to test on, and the model's terms."""
    data = sm.datasets.make_stoklosa(6000, distribution="skewed", random_state=seed)
    X, y = data.exact, data.target
    return X[:3000], y[:3000], X[3000:], y[3000:], {"quadratic": True}


def breast_cancer(seed):
    data = load_breast_cancer(as_frame=True)
    X = data.data[["mean radius", "mean texture", "mean smoothness"]].to_numpy()
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    train, test, y, outcomes = train_test_split(X, data.target.to_numpy(), random_state=seed)
    return train, y, test, outcomes, {}


def one_run(design, before, after, seed):
    """By model, the log loss and the calibration slope. None if a fit is refused."""
    train, y, test, outcomes, settings = design(seed)
    rng = np.random.default_rng([seed, 1])
    variances = train.var(axis=0)

    def read(X, ratio):
        return X + rng.normal(0, np.sqrt(ratio * variances), X.shape)

    def ours(ratio):
        error = ratio * variances if ratio else sm.Reliability(0.999999)
        model = sm.MeasurementErrorClassifier(error_variance=error, **settings)
        return model.fit(read(train, ratio), y)

    try:
        model = ours(before)
        retrained = sm.NaiveClassifier(**settings).fit(read(train, after), y)
    except ValueError:
        return None
    models = {"unchanged": model, "`with_error`": model.with_error(after * variances)}
    readings = read(test, after)
    results = {}
    for name, each in (models | {"retrained": retrained}).items():
        risks = np.clip(each.predict_proba(readings)[:, 1], 1e-12, 1 - 1e-12)
        slope = LogisticRegression(C=1e6).fit(logit(risks)[:, None], outcomes).coef_[0, 0]
        results[name] = log_loss(outcomes, risks), slope
    return results


def main():
    runs = option(__doc__, "runs", 20)
    rows = []
    for label, design in {
        "skewed X, with a square": skewed,
        "breast cancer": breast_cancer,
    }.items():
        for before, after in CHANGES:
            with quietly():
                results = [one_run(design, before, after, seed) for seed in range(runs)]
            succeeded = [result for result in results if result]
            row = {"data": label, "error in training, in use": f"{before:g}, {after:g}"}
            for name in succeeded[0]:
                loss, slope = np.mean([result[name] for result in succeeded], axis=0)
                row[name] = f"{loss:.3f} ({slope:.2f})"
            rows.append(row | {"refused": runs - len(succeeded)})
    title = f"Mean log loss, with the calibration slope in brackets, over {runs} runs"
    publish("with error", markdown(title, pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
