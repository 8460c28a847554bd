"""Check the raw readings, where steps mix them before the model sees them."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._checks import READING_CHECKS, run_checks
from .._estimators.base import MeasurementErrorEstimator
from .._input.column import Text
from .._input.formula import Formula
from .._input.predictor import Predictor
from .._input.table import Table
from ..exceptions import FailedCheckError
from .translation import Translation


def check_unmixed(
    model: MeasurementErrorEstimator, translation: Translation, raw: Table, y: Any, **design: Any
) -> None:
    """As if the raw columns that reach the model, and need no step, went to it straight."""

    def serves(predictor: Predictor) -> bool:
        route, column = translation.routes.get(p := predictor.positions[0]), raw.columns[p]
        if isinstance(column, Text):
            whole = not column.is_placeholder and column.codes.min() >= 0
        else:
            whole = bool(np.isfinite(column).all())
        return predictor.noisy or bool(route and route.outputs and whole)

    stated = translation.spec
    spec = replace(stated, predictors=tuple(filter(serves, stated.predictors)), formula=Formula())
    try:
        with model._reading(raw, spec, y, **design) as context:
            run_checks(context, READING_CHECKS)
    except FailedCheckError:
        raise
    except ValueError:
        # The steps may be what makes the table fit. If not, the model refuses it itself.
        return
