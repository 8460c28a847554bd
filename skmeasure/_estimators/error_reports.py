"""The reports on the error model: its estimates, its matrices and the reliabilities it implies."""

from dataclasses import replace

import numpy as np

from .._error_model.measurement import measure
from .._error_model.recorded import Recorded
from .._model.measurement_model import MISSING_READING_VARIANCE
from .._model.problem import Problem
from .._numerics import batched
from .._numerics.batched import Array
from .._study.study import Study
from ..report import Report


def error_model(study: Study, standard_errors: Array) -> Report:
    """Tabulate the estimated parameters of the error model, grouped by variable."""
    noisy = study.builder.spec.noisy
    validated = study.builder.spec.validated_predictors
    rows = []
    for estimated, se in zip(study.estimation.estimated, standard_errors, strict=True):
        entry = estimated.entry
        n_rows = len(estimated.rows)
        if estimated.value is not None:
            rows.append((validated[entry.variable].name, entry.name, estimated.value, se, n_rows))
        elif entry.name:
            value = (entry.value(study.builder.parameters) - entry.zero) * entry.factor
            # The derivative of the reported value carries the standard error, by the delta method.
            derivative = entry.factor
            if entry.is_logarithm:
                value = float(np.exp(value))
                derivative = value
            name = noisy[entry.variable].name
            rows.append((name, entry.name, value, float(derivative * se), n_rows))
    order = [predictor.name for predictor in (*noisy, *validated.values())]
    rows.sort(key=lambda row: order.index(row[0]))
    names = ("variable", "part", "estimate", "se", "rows")
    columns = {name: [row[j] for row in rows] for j, name in enumerate(names)}
    title = "The estimated parts of the error model."
    if not rows:
        title = "No part of the error model was estimated."
    return Report([title], columns, n_labels=2)


def misclassification(study: Study) -> dict[str, Report]:
    """Tabulate P(recorded level | true level), averaged over the rows, for each such variable."""
    spec = study.builder.spec
    parameters = study.builder.parameters
    reports = {}
    for matrix in parameters.matrices:
        recorded = Recorded.as_taken(study.readings, study.outcome.whole, matrix.owner)
        by_row = matrix.probabilities(parameters.logits, recorded, spec.factor)
        probabilities = batched.average(by_row, study.visit_weights)
        name = spec.validated_predictors[matrix.owner].name
        labels = spec.misclassified[matrix.owner].labels
        columns = {"true level": list(labels), **dict(zip(labels, probabilities.T, strict=True))}
        reports[name] = Report([f"The probability of each recorded level of {name}."], columns)
    return reports


def conditional_reliabilities(study: Study) -> dict[str, float]:
    """Return the diagonal of the attenuation matrix I − Var(W | Z)⁻¹ Var(U), by variable.

    With independent errors an entry is 1 − Var(U) / Var(W given Z and the other readings). A
    Berkson error does not attenuate, and has none.
    """
    if study.problem.is_wide and study.problem.penalty.has_lasso:
        return {}  # In such a sample the other columns fit every reading exactly.
    builder = study.builder
    problem = study.problem.covariate_sample.at_visits
    if builder.spec.noisy and not builder.terms.corrected:
        builder = replace(builder.correcting_all(), has_states=False)
        measured = measure(study.readings, builder.parameters, study.outcome.whole)
        rows = np.flatnonzero(study.visit_weights)
        block = builder.block(measured, rows, study.visit_weights[rows])
        # A true zero has no logarithm, and so no reading on the error's scale.
        has_readings = block.error.max(axis=(1, 2)) < MISSING_READING_VARIANCE
        block = block[np.broadcast_to(has_readings, len(block))]
        if not len(block):
            return {}
        block = replace(block, weights=block.weights / block.weights.sum())
        problem = Problem(builder.model, (block,), problem.penalty)
    classical = problem.model.measurement.classical
    if not len(classical):
        return {}
    error = problem.mean_error[np.ix_(classical, classical)]
    # The readings are standardised. A reading that the other columns determine has no reliability.
    variances = problem.regression.residual_covariance + 1e-12 * np.eye(len(error))
    reliabilities = np.maximum(1 - np.diag(np.linalg.solve(variances, error)), 0)
    indices = builder.noisy_indices[classical]
    return {
        builder.spec.noisy[indices[j]].name: float(reliabilities[j]) for j in np.argsort(indices)
    }
