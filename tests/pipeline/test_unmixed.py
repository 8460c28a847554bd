"""The checks see each reading, even where a step mixes it with other columns."""

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler

import skmeasure as sm

from ..checks.support import ERROR, LF, refused, survey


def mixing(*first, **params):
    return sm.make_pipeline(*first, StandardScaler(), PCA(), LF(error_variance=ERROR, **params))


def test_a_flag_of_the_reading():
    X, y = survey()
    X["obese"] = 1.0 * (X.bmi > 30)
    assert refused("derived", mixing(), X, y).mend == "X = X.drop(columns=['obese'])"
    assert mixing(waive=["derived"]).fit(X, y)[-1].converged_
    # It does no harm if it does not reach the model.
    assert mixing(make_column_transformer(("passthrough", [0, 1]))).fit(X, y)[-1].converged_


def test_filled_readings_beside_a_column_that_a_step_imputes():
    X, y = survey()
    X.loc[::7, "age"] = np.nan
    imputer = make_column_transformer((SimpleImputer(), ["age"]), remainder="passthrough")
    assert mixing(imputer).fit(X, y)[-1].converged_
    X.loc[::3, "bmi"] = X.bmi.mean()
    refused("filled", mixing(imputer), X, y, "Column 'bmi'")
