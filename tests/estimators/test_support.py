"""Each method fits what it declares, and refuses the rest by name."""

import pytest

import skmeasure as sm
from benchmarks.common import designs
from benchmarks.common.harness import fit

from ..support import Feature, sample, squares, takes, z_scores


def test_conditional_score_refuses_a_noisy_square_but_takes_an_exact_one():
    X, y = sample()
    model = sm.ConditionalScoreClassifier(error_variance={"w": 0.25}, quadratic=["z"])
    assert model.fit(X, y).converged_
    with pytest.raises(ValueError, match=r"'w\^2'.*LandweberFridmanClassifier"):
        model.set_params(quadratic=True).fit(X, y)


def test_berkson_is_refused_by_name_where_it_does_not_apply(correcting):
    model = correcting(error_variance={"w": sm.Berkson(0.25)})
    if takes(correcting, Feature.BERKSON):
        assert "Berkson (truth" in str(model.fit(*sample()).summary())
    else:
        with pytest.raises(ValueError, match=r"Berkson error.*'w'\. Use LikelihoodClassifier"):
            model.fit(*sample())


def test_probit_is_fitted_or_refused(correcting):
    study = designs.quadratic(10_000, 0, "normal", variance=0.1, link="probit")
    study.params["quadratic"] = squares(correcting, "x")
    if not takes(correcting, Feature.PROBIT):
        with pytest.raises(ValueError, match=r"probit link.*Use LandweberFridman"):
            fit(correcting, study)
    else:
        naive = z_scores(fit(sm.NaiveClassifier, study), study.coef)[1]
        assert z_scores(fit(correcting, study), study.coef)[1] < 0.6 * naive
