"""Run the checks of readings on the raw columns, where a step such as PCA mixes them."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from .._checks import READING_CHECKS, run_checks
from .._estimators.base import MeasurementErrorEstimator
from .._input.column import Text
from .._input.formula import Formula
from .._input.predictor import Predictor
from .._input.table import PipelineTable
from ..exceptions import FailedCheckError
from .translation import Translation


def check_unmixed(
    model: MeasurementErrorEstimator,
    translation: Translation,
    table: PipelineTable,
    y: Any,
    **design: Any,
) -> None:
    """Check the raw columns as if the model received them directly."""
    raw = table.raw
    assert raw

    def is_usable_raw(predictor: Predictor) -> bool:
        """Keep a noisy predictor, or an exact one that is not dropped and needs no imputation."""
        if predictor.noisy:
            return True
        route = translation.routes.get(predictor.positions[0])
        column = raw.columns[predictor.positions[0]]
        if route is None or not route.outputs:
            return False
        if isinstance(column, Text):
            return not column.is_placeholder and column.codes.min() >= 0
        return bool(np.isfinite(column).all())

    predictors = tuple(filter(is_usable_raw, translation.spec.predictors))
    spec = replace(translation.spec, predictors=predictors, formula=Formula())
    unmixed = PipelineTable(
        **{f.name: getattr(raw, f.name) for f in fields(raw)}, steps=table.steps
    )
    try:
        with model._checking(model._input(unmixed, spec, y, **design)) as context:
            run_checks(context, READING_CHECKS)
    except FailedCheckError:
        raise
    except ValueError:
        # The steps may repair what was refused here. If they do not, the model's fit refuses it.
        return
