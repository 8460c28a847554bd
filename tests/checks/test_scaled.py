"""A fixed variance for a column that a scaler has changed."""

import numpy as np
import pytest
from sklearn import pipeline
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    PowerTransformer,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
)

import skmeasure as sm

from ..support import estimates
from .support import LF, mended, refused, survey

SCALERS = [
    StandardScaler(),
    StandardScaler(with_mean=False),
    RobustScaler(),
    RobustScaler(quantile_range=(10, 90)),
    RobustScaler(unit_variance=True),
    MinMaxScaler(),
    MinMaxScaler((-1, 1)),
    MinMaxScaler((1, 5)),
    MaxAbsScaler(),
    PowerTransformer(),
]


def small_units(dtype=float):
    """Return the survey in units so small that the raw error variance is possible after scaling."""
    X, y = survey()
    return X.assign(bmi=X.bmi / 60).astype(dtype), y


@pytest.mark.parametrize("scaler", SCALERS, ids=str)
@pytest.mark.parametrize("dtype", [float, "float32"])
def test_a_scaled_column_is_ambiguous(scaler, dtype):
    X, y = small_units(dtype)
    model = LF(error_variance={0: 7.5 / 3600})
    refused(
        "scaled", pipeline.make_pipeline(scaler, model), X, y, r"(?s)Reliability.*make_pipeline"
    )
    refused("scaled", model, clone(scaler).fit_transform(X), y)


def test_both_answers_in_the_message_are_right(correcting):
    X, y = small_units()
    model = correcting(error_variance={0: 7.5 / 3600})
    piped = mended("scaled", pipeline.make_pipeline(RobustScaler(), model), X, y)
    expected = clone(model).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(piped.predict_proba(X), expected, atol=1e-5)

    X, model = (X - X.mean()) / X.std(), correcting(error_variance={"bmi": 0.23})
    restated = mended("scaled", model, X, y)
    waived = model.set_params(waive=["scaled"]).fit(X, y)
    np.testing.assert_allclose(estimates(restated), estimates(waived), atol=1e-5)
    assert "Checks waived: 'scaled'." in str(waived.summary())


def test_centring_and_a_reliability_are_right_as_they_stand():
    X, y = small_units()
    for step, error in (
        (StandardScaler(with_std=False), 0.002),
        (MinMaxScaler(), sm.Reliability(0.8)),
    ):
        model = LF(error_variance={0: error})
        piped = pipeline.make_pipeline(step, clone(model)).fit(X, y)
        np.testing.assert_allclose(
            piped.predict_proba(X), model.fit(X, y).predict_proba(X), atol=1e-5
        )


@pytest.mark.parametrize(
    "step",
    [
        QuantileTransformer(output_distribution="normal"),
        PowerTransformer(standardize=False),
        pipeline.make_pipeline(Normalizer(), make_column_transformer(("passthrough", [0]))),
        pipeline.make_pipeline("passthrough", StandardScaler()),
        make_column_transformer((StandardScaler(), ["bmi"]), remainder="passthrough"),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_scaler_that_leaves_no_mark_on_a_fold(step):
    model = CalibratedClassifierCV(LF(error_variance={0: 7.5 / 3600}), cv=2)
    refused("scaled", pipeline.make_pipeline(step, model), *small_units(), "has been through")


def test_a_scaler_of_other_columns_and_a_proportion_pass():
    X, y = small_units()
    step = make_column_transformer(("passthrough", ["bmi"]), (StandardScaler(), ["age"]))
    model = LF(error_variance={0: 7.5 / 3600})
    piped = pipeline.make_pipeline(step, clone(model)).fit(X, y)
    np.testing.assert_allclose(piped.predict_proba(X), model.fit(X, y).predict_proba(X), atol=1e-5)
    X["bmi"] = (1.7 * X.bmi - 0.27).clip(0, 1).round(2)
    assert (X.bmi.min(), X.bmi.max()) == (0, 1)
    assert LF(error_variance={0: 0.006}).fit(X, y).converged_
