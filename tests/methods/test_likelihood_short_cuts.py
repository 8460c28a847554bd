"""The likelihood's short cuts against its general evaluation."""

import numpy as np
import pandas as pd
import pytest

import skmeasure as sm
from benchmarks.common.designs import draw
from skmeasure._methods.likelihood import method, objective, partition


def _table(n, gaps):
    """Two correlated, skewed and noisy columns, an exact one, and η."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=n)
    x = draw(rng, "skewed", (n, 2)) @ [[1, 0.3], [0, 1]] + 0.3 * z[:, None]
    w = np.where(rng.random((n, 2)) < gaps, np.nan, rng.normal(x, 0.5))
    return pd.DataFrame({"a": w[:, 0], "b": w[:, 1], "z": z}), x @ [0.5, -0.3] + 0.2 * z, rng


@pytest.mark.parametrize(
    ("columns", "gaps", "params"),
    [
        ("ab", 0, {}),
        ("az", 0.2, {"link": "probit"}),
        ("abz", 0.2, {"link": "cloglog"}),
        ("abz", 0.2, {"family": "gaussian"}),
        ("az", 0.2, {"family": "poisson"}),
    ],
    ids=str,
)
def test_a_linear_model_has_the_general_value_and_gradient(columns, gaps, params, monkeypatch):
    X, eta, rng = _table(300, gaps)
    outcomes = {"gaussian": rng.normal(eta), "poisson": rng.poisson(np.exp(eta / 2))}
    y = outcomes.get(params.get("family"), rng.logistic(eta) > 0)
    estimator = sm.LikelihoodRegressor if "family" in params else sm.LikelihoodClassifier
    errors = dict.fromkeys(columns.strip("z"), 0.25)
    seen, search = [], method._search
    monkeypatch.setattr(method, "_search", lambda *given: seen.append(given[0]) or search(*given))
    model = estimator(error_variance=errors, n_components=2, **params)
    model.fit(X[list(columns)], y, sample_weight=rng.uniform(1, 2, 300))
    tested = seen[0]
    assert tested._linear
    point = tested.start.flat() + rng.normal(0, 0.1, len(tested.free))
    # A null model holds slopes at zero, and then η has no spread.
    level = np.where(np.arange(len(point)) < len(tested.start.coef), 0, point)
    for at in (point, level):
        value, scores = tested.scores(at)
        quick_value, gradient = tested._linear.evaluate(tested.parameters(at))
        assert quick_value == pytest.approx(value, abs=1e-9)
        np.testing.assert_allclose(gradient, np.hstack(scores).sum(axis=1), atol=1e-9)


def test_rows_that_are_set_apart_keep_their_clusters(monkeypatch):
    X, eta, rng = _table(400, gaps=0.1)
    X["a"] = X.a.clip(lower=-1)
    y = rng.logistic(eta) > 0
    errors = {"a": sm.Censored(0.25, below=-1), "b": 0.25}
    model = sm.LikelihoodClassifier(error_variance=errors, n_components=1)
    clusters = np.arange(400) // 10
    monkeypatch.setattr(partition, "_MATRICES_PER_BLOCK", 10)
    counts = []

    def counted(group):
        parts = list(partition.partition(group))
        counts.append(len(parts))
        return parts

    monkeypatch.setattr(objective, "partition", counted)
    apart = model.fit(X, y, clusters=clusters).covariance_
    assert max(counts) > 2
    monkeypatch.setattr(objective, "partition", lambda group: [(np.arange(len(group)), group)])
    np.testing.assert_allclose(apart, model.fit(X, y, clusters=clusters).covariance_, atol=1e-6)
