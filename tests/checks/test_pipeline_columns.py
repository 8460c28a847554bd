"""The traced origins of columns are compared with what the steps do to marked columns."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

import skmeasure as sm
from skmeasure._checks.pipeline_columns import trace_columns

from .support import LF, refused, survey


def picking(key, part="passthrough"):
    return make_column_transformer((part, key), remainder="passthrough")


@pytest.mark.parametrize(
    "steps",
    [
        [picking(["c", "a"])],
        [picking([2], FunctionTransformer(np.abs))],
        [picking(slice("b", "c")), picking(slice(1, 3))],
        [picking([False, True, False, True]), FunctionTransformer(np.asarray)],
        [picking(make_column_selector("[bd]")), SimpleImputer()],
        [picking(["b"], "drop"), picking([])],
        [make_pipeline(picking([-1]), picking([1], make_pipeline(SimpleImputer())))],
        [make_union(picking(["d"]), "drop", FunctionTransformer(np.abs))],
    ],
)
def test_origins(steps):
    out = np.asarray(
        make_pipeline(*steps).fit_transform(pd.DataFrame([range(4)], columns=[*"abcd"]))
    )
    assert [column.origin for column in trace_columns(steps, out.shape[1])] == out[0].tolist()


@pytest.mark.parametrize(
    "steps",
    [
        [picking(["age"], FunctionTransformer(np.log))],
        [picking(["age"]), FunctionTransformer(np.asarray)],
        [FunctionTransformer(lambda X: X[["age"]].to_numpy())],
    ],
)
def test_a_step_without_names_does_not_hide_a_move(steps):
    model = make_pipeline(*steps, LF(error_variance={0: sm.Reliability(0.77)}))
    refused("positions", model, *survey(), "position 0 now holds")
