"""The corrected loss as a scorer."""

import pickle

import numpy as np
import pytest
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, cross_val_score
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
    with pytest.raises(ValueError, match="Give this model the same error_variance"):
        sm.corrected_loss_scorer(sm.NaiveClassifier().fit(X, y), X, y)
    with pytest.raises(ValueError, match="only for the logit link"):
        sm.corrected_loss_scorer(
            sm.SimexClassifier(error_variance=0, link="probit").fit(X, y), X, y
        )


def test_the_scorer_takes_weights_as_a_built_in_one_does():
    X, y = sample()
    weights, scorer = np.where(y, 1.0, 10.0), sm.corrected_loss_scorer
    folds = [(np.arange(300), np.arange(300, 600))]
    model = LF(error_variance={"w": 0.25})
    fitted = LF(error_variance={"w": 0.25}).fit(X[:300], y[:300], sample_weight=weights[:300])
    weighted, plain = (-fitted.corrected_loss(X[300:], y[300:], w) for w in (weights[300:], None))
    assert weighted != pytest.approx(plain)

    def score(scoring, **params):
        search = GridSearchCV(model, {}, cv=folds, scoring=scoring, refit=False)
        results = search.fit(X, y, **params).cv_results_
        return pytest.approx(results["mean_test_score"][0])

    assert score(scorer, sample_weight=weights) == weighted
    assert score({"score": scorer, "auc": "roc_auc"}, sample_weight=weights) == weighted
    with config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True)
        assert score(scorer, sample_weight=weights) == weighted
        assert score({"score": scorer}, sample_weight=weights) == weighted
        declining = pickle.loads(pickle.dumps(scorer.set_score_request(sample_weight=False)))
        assert score(declining, sample_weight=weights) == plain
        renamed = scorer.set_score_request(sample_weight="other")
        assert score(renamed, sample_weight=weights, other=np.ones(600)) == plain


def test_the_scorer_in_nested_cross_validation():
    X, y = sample()
    model, options = LF(error_variance={"w": 0.25}), {"scoring": sm.corrected_loss_scorer, "cv": 2}
    nested = cross_val_score(GridSearchCV(model, {}, **options), X, y, **options)
    np.testing.assert_allclose(nested, cross_val_score(model, X, y, **options))
