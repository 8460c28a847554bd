"""Each method fits what it declares, and refuses the rest by name."""

import pytest

import skmeasure as sm
from benchmarks.common import designs
from benchmarks.common.harness import fit
from skmeasure._estimators.regressor import FAMILIES
from skmeasure._estimators.support import RISK_SET_METHODS
from skmeasure._methods import METHODS
from skmeasure._model.binomial import LINKS, Probit
from skmeasure._model.hazards import Hazards
from skmeasure._model.poisson import Poisson

from ..support import EVERY, REGRESSORS, Feature, method_of, sample, squares, takes, z_scores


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
    if not method_of(correcting).supports(Probit):
        with pytest.raises(ValueError, match=r"probit link.*Use LandweberFridman"):
            fit(correcting, study)
    else:
        naive = z_scores(fit(sm.NaiveClassifier, study), study.coef)[1]
        assert z_scores(fit(correcting, study), study.coef)[1] < 0.6 * naive


class Normit(Probit):
    name = "normit"


class Gamma(Poisson):
    name = "gamma"

    def score(self, y, eta):
        return y / self.mean(eta) - 1


@pytest.mark.parametrize("cls", [*EVERY, *REGRESSORS])
def test_a_new_family_is_refused_and_not_fitted_as_its_parent(cls, monkeypatch):
    monkeypatch.setitem(LINKS, "normit", Normit())
    monkeypatch.setitem(FAMILIES, "gamma", Gamma())
    parameter, name = ("link", "normit") if cls in EVERY else ("family", "gamma")
    X, y = sample()
    model = cls(error_variance={"w": sm.Validation("x")}, **{parameter: name})
    message = rf"{cls.__name__} does not take the {name} {parameter}.*No method does"
    with pytest.raises(ValueError, match=message):
        model.fit(X.assign(x=X.w.where(X.index < 200) + X.z / 2), y)


def test_a_method_that_lists_a_new_family_fits_it_and_is_recommended(monkeypatch):
    calibration = method_of(sm.RegressionCalibrationClassifier)
    monkeypatch.setitem(LINKS, "normit", Normit())
    monkeypatch.setattr(calibration, "families", (*calibration.families, Normit))
    params = {"error_variance": {"w": 0.25}, "link": "normit"}
    assert sm.RegressionCalibrationClassifier(**params).fit(*sample()).converged_
    with pytest.raises(ValueError, match=r"normit link.*Use RegressionCalibrationClassifier for"):
        sm.ConditionalScoreClassifier(**params).fit(*sample())


def test_every_method_for_risk_sets_can_be_chosen():
    assert set(RISK_SET_METHODS.values()) == {m for m in METHODS if m.supports(Hazards)}
