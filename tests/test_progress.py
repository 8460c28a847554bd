"""Every estimator says what it is doing if asked, and nothing otherwise."""

import inspect

import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.preprocessing import StandardScaler

import skmeasure as sm

from .support import sample

CLASSES = [
    cls
    for _, cls in inspect.getmembers(sm, inspect.isclass)
    if issubclass(cls, BaseEstimator)
    and not inspect.isabstract(cls)
    and cls is not sm.MeasurementPipeline
]


def study(cls):
    X, y = sample(300)
    rng = np.random.default_rng(1)
    X["true"] = (0.8 * X.w + rng.normal(0, 0.45, 300)).where(np.arange(300) % 2 == 0)
    model = cls(error_variance={"w": sm.Validation("true")})
    if cls is sm.ConditionalLogit:
        return (
            model.set_params(sets="set"),
            X.assign(set=np.arange(300) // 3),
            np.arange(300) % 3 == 0,
        )
    if cls is sm.CoxRegressor:
        return model, X, np.column_stack([rng.exponential(size=300), y])
    return model, X, X.z + rng.normal(size=300) if "Regressor" in cls.__name__ else y


@pytest.mark.parametrize("cls", CLASSES)
def test_verbose_shows_the_stages_and_changes_nothing(cls, capsys):
    model, X, y = study(cls)
    quiet = clone(model).fit(X, y)
    assert capsys.readouterr() == ("", "")
    model.set_params(verbose=True).fit(X, y)
    out, err = capsys.readouterr()
    assert not out
    assert "Checking" in err
    assert err.rstrip().endswith("Done")
    assert ("Standard errors" in err) == (cls is not sm.Calibrator)
    for name in ("error_variance_", "standard_errors_"):
        np.testing.assert_equal(getattr(model, name, None), getattr(quiet, name, None))


def test_a_refusal_ends_the_line_and_the_next_fit_is_silent(capsys):
    X, y = sample()
    model = sm.LandweberFridmanClassifier(error_variance={"w": 9}, verbose=True)
    with pytest.raises(sm.NoSolutionError):
        sm.make_pipeline(StandardScaler(), model).fit(X, y)
    err = capsys.readouterr().err
    assert err.endswith("\n")
    assert "Done" not in err
    sm.NaiveClassifier().fit(X, y)
    assert not capsys.readouterr().err
