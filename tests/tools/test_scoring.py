"""The corrected loss as a scorer."""

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

import skmeasure as sm
from skmeasure.datasets import make_stoklosa, make_tsiatis

from ..support import estimates, sample

LF = sm.LandweberFridmanClassifier


def test_the_scorer_estimates_the_loss_on_true_values(curved):
    train, test = make_tsiatis(1000, random_state=0), make_tsiatis(400_000, random_state=1)
    model = curved(error_variance=0.16, quadratic=[0]).fit(train.data, train.target)
    x = test.exact
    losses = np.exp(-(test.target - 0.5) * (estimates(model) @ [x[:, 0] ** 0, *x.T, x[:, 0] ** 2]))
    parts = [
        -sm.corrected_loss_scorer(model, test.data[j::20], test.target[j::20])
        - losses[j::20].mean()
        for j in range(20)
    ]
    assert abs(np.mean(parts)) < 4 * np.std(parts) / np.sqrt(20) < 0.003


def test_the_scorer_chooses_among_methods():
    data = make_stoklosa(40_000, distribution="skewed", random_state=0)
    params = {"error_variance": 0.3, "quadratic": True}
    model = sm.MeasurementPipeline([("scale", StandardScaler()), ("model", LF(**params))])
    grid = {"model": [sm.NaiveClassifier(**params), LF(**params)]}
    search = GridSearchCV(model, grid, scoring=sm.corrected_loss_scorer, cv=2)
    assert search.fit(data.data, data.target).best_index_ == 1


def test_the_scorer_where_the_loss_does_not_exist():
    X, y = sample()
    model = LF(error_variance={"w": sm.PerRow("v")}, quadratic=["w"]).fit(X.assign(v=0.25), y)
    assert sm.corrected_loss_scorer(model, X.assign(v=1e4), y) == -np.inf
    with pytest.raises(ValueError, match="Give NaiveClassifier the same error_variance"):
        sm.corrected_loss_scorer(sm.NaiveClassifier().fit(X, y), X, y)
    with pytest.raises(ValueError, match="only for the logit link"):
        sm.corrected_loss_scorer(
            sm.SimexClassifier(error_variance=0, link="probit").fit(X, y), X, y
        )
