"""A health survey, and helpers that expect a refusal and run the code that it offers."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import skmeasure as sm

LF = sm.LandweberFridmanClassifier
ERROR = {"bmi": 7.5}
#: The intercept, and the slopes of bmi and age.
TRUTH = [-7.9, 0.2, 0.05]


def survey(n=2000, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    age = (50 + 5 * x + 10 * rng.normal(size=n)).round().clip(18, 85)
    y = rng.logistic(size=n) < x + 0.05 * (age - 50)
    return pd.DataFrame({"bmi": 27 + 5 * rng.normal(x, 0.3**0.5), "age": age}), y


def read_again(bmi, seed=1):
    """Draw a second reading of the survey's true values, conditionally on the first."""
    return np.random.default_rng(seed).normal(27 + (bmi - 27) / 1.3, np.sqrt(7.5 + 7.5 / 1.3))


def refused(check, model, X, y, says=None, **design):
    """Return the refusal, which must leave the table as it was."""
    before = X.copy()
    with pytest.raises(sm.FailedCheckError, match=says) as caught:
        clone(model).fit(X, y, **design)
    assert caught.value.check == check
    assert repr(check) in str(caught.value).partition("pass waive=")[2]
    pd.testing.assert_frame_equal(pd.DataFrame(X), pd.DataFrame(before))
    return caught.value


def run_line(error, **names):
    """Run a refusal's line as a user would, and return the names that it leaves."""
    assert error.mend
    names |= {"np": np, "pd": pd, "skmeasure": sm}
    exec(error.mend, names)
    return names


def mended(check, model, X, y, says=None, **design):
    """Run the refusal's line of code, and then fit again."""
    error = refused(check, model, X, y, says, **design)
    names = run_line(error, model=clone(model), X=X.copy(), y=y, **design)
    return names["model"].fit(names["X"], names["y"], **{name: names[name] for name in design})
