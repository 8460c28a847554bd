"""Aliased terms and separated rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

import skmeasure as sm

from ..support import estimates, sample

ERROR = {"w": 0.25}


def test_separation_by_a_rare_dummy_spares_the_other_terms(estimator):
    X, y = sample()
    rare = np.isin(np.arange(len(y)), np.flatnonzero(y)[:5])
    with pytest.warns(ConvergenceWarning, match="'rare' separates"):
        model = estimator(error_variance=ERROR).fit(X.assign(rare=rare), y)
    rest = estimator(error_variance=ERROR).fit(X[~rare], y[~rare])
    assert not model.converged_
    assert model.standard_errors_[-1] == np.inf
    np.testing.assert_allclose(estimates(model)[:3], estimates(rest), atol=1e-4)
    np.testing.assert_allclose(model.standard_errors_[:3], rest.standard_errors_, rtol=1e-3)
    assert (model.predict_proba(X.assign(rare=rare))[rare, 1] > 0.999).all()


@pytest.mark.parametrize("column", ["w", "z"])
def test_complete_separation(estimator, column):
    X, _ = sample()
    y = X[column] > 0
    with pytest.warns(ConvergenceWarning, match=f"'{column}' separates"):
        model = estimator(error_variance=ERROR).fit(X, y)
    assert not np.isfinite(model.standard_errors_).any()
    assert model.score(X, y) == 1


def test_redundant_terms_are_marked(estimator):
    X, y = sample()
    dummies = pd.get_dummies(pd.Series(list("abc") * 200))
    full = pd.concat([X, dummies], axis=1).assign(constant=7.3, again=2 * X.z + 1)
    model = estimator(error_variance=ERROR).fit(full, y)
    plain = estimator(error_variance=ERROR).fit(full.iloc[:, :4], y)
    np.testing.assert_allclose(estimates(model), [*estimates(plain), 0, 0, 0], atol=1e-4)
    np.testing.assert_allclose(
        model.standard_errors_, [*plain.standard_errors_, *[np.nan] * 3], 1e-3
    )
    assert model.summary()["note"].tolist() == [""] * 5 + ["redundant"] * 3
    np.testing.assert_allclose(
        model.predict_proba(full), plain.predict_proba(full.iloc[:, :4]), atol=1e-4
    )


@pytest.mark.parametrize("stray", ["North.", "**North**"])
@pytest.mark.parametrize("sites", [["North"], ["North", "South", "West"]])
def test_a_stray_level_is_named_wherever_it_sorts(sites, stray):
    X, y = sample()
    X["site"] = [stray, *np.resize(sites, len(X) - 1)]
    with pytest.warns(ConvergenceWarning) as caught:
        sm.ConditionalScoreClassifier(error_variance={"w": 0.25}).fit(X, y)
    assert str(caught[0].message).startswith(f"Not converged: 'site[{stray}]' separates")
