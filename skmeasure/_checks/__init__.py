"""Checks for inputs that would give a wrong answer that looks right. Each can be waived."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .._progress import counted
from .._text import listing
from ..exceptions import FailedCheckError
from . import levels, replicates, rows, text, validated_rows, wrappers
from .backward_cases import find_backward_cases
from .bands import find_slope_within_bands
from .codes import find_missing_value_codes, find_outliers
from .context import CheckContext, ColumnFinding, Finding
from .crowded import find_crowded_curve
from .cut_off import find_cut_offs
from .derived import find_derived_column
from .exposure import find_unlogged_exposure
from .filled import find_filled_gaps
from .grade_order import find_misordered_grades
from .growing import find_heteroscedasticity
from .persons import find_unnamed_subjects
from .sparse_levels import find_sparse_levels
from .tied_times import find_heavy_ties


@dataclass(frozen=True)
class Check:
    find: Callable[[CheckContext], Finding | None]
    #: For the manual: what it refuses, and what it lets through.
    refuses: str
    passes: str


#: By their names in ``waive``. Faults in the table come first, as they set off later checks too.
CHECKS = {
    "alignment": Check(
        rows.find_misaligned_rows,
        "y, weights, clusters or strata that have the table's index labels in another order.",
        "Arrays, and an index that is unrelated to the table's.",
    ),
    "positions": Check(
        wrappers.find_moved_columns,
        "Columns given by position, if an earlier step of a plain `Pipeline` has moved or mixed "
        "the columns. Also an error or a term for one particular column, inside a wrapper such "
        "as `RFE` that fits subsets of the columns.",
        "Columns given by name, if the names reach the model; and one error for all the columns.",
    ),
    "value_labels": Check(
        text.find_value_labels,
        "A categorical whose levels are mostly numbers, with a few words, as when a Stata file "
        'labels an age of 99 as "refused".',
        "Such a column if no row holds one of the words. It is read as numbers if it is ordered, "
        "and otherwise as dummies.",
    ),
    "formatted": Check(
        text.find_formatted_numbers,
        'Numbers or dates as text, such as "3,1", "31%" or "2020-01-05".',
        "Up to twelve such levels, and a categorical dtype.",
    ),
    "digit_codes": Check(
        text.find_digit_codes,
        'A few whole numbers as text, such as "01", "02" and "17".',
        "A categorical dtype.",
    ),
    "spelling": Check(
        text.find_spelling_variants,
        "Levels that differ only in case or in spaces.",
        "Genotypes such as AA, Aa and aa.",
    ),
    "event": Check(
        rows.find_ambiguous_event,
        "A categorical y with two classes that are declared in the reverse of their sorted "
        "order, so that either could be the event.",
        "Any other two labels.",
    ),
    "censored": Check(
        rows.find_censoring_indicator,
        'A survival y whose event column is named for censoring, such as "CNSR", "censored" or '
        '"alive".',
        'Any other name, among them "uncensored" and "cens", and an array.',
    ),
    "aggregated": Check(
        rows.find_aggregated_rows,
        "A table that seems to hold counts: the weights are whole numbers, and each combination "
        "of covariates has one row for each outcome. Such weights could be frequencies or "
        "sampling weights, whose standard errors differ.",
        'The same table if you say which they are, by a `cov_type` such as `"frequency"`, or by '
        "giving clusters or strata.",
    ),
    "persons": Check(
        find_unnamed_subjects,
        "Start-stop rows that continue each other with the same readings, and a `Reliability` for "
        "rows of `person_periods`, where nothing names the people.",
        "People named by `subjects` or `clusters`, a new reading in every row, and a Cox model "
        "whose correction is immaterial.",
    ),
    "positive": Check(
        levels.find_reversed_levels,
        "A sensitivity and a specificity that may be swapped. The sensitivity applies to the "
        'level that sorts last, and that level has a negative name, as "control" does after '
        '"case".',
        "A labelled matrix, and any other labels.",
    ),
    "derived": Check(
        find_derived_column,
        "A column computed from a noisy one: a flag, score, band, power, log, hinge or spline, "
        "or a product or ratio with another column of `X`.",
        "Proxies of the true value, however close, and a flag for a floor such as zero.",
    ),
    "scaled": Check(
        wrappers.find_scaled_columns,
        "A fixed variance for a column that has been scaled, replicates scaled one by one, and "
        "an offset or entry time that a scaler in a plain `Pipeline` has changed.",
        "A `Reliability`, and steps within `skmeasure.make_pipeline`.",
    ),
    "exposure": Check(
        find_unlogged_exposure,
        "A positive offset whose logarithm fits the outcome far better than it does.",
        "Any other offset, such as the logarithm of a follow-up that events have ended.",
    ),
    "codes": Check(
        find_missing_value_codes,
        "Values such as 99, 9999 or −9 that lie apart from the rest, or that are heaped among "
        "them in rows whose outcomes do not fit; and zeros far below all other readings.",
        "Ceilings, zeros that the readings come near, and zeros whose outcomes fit.",
    ),
    "wild": Check(
        find_outliers,
        "Values far beyond what the column's own tail explains, if they decide the fit.",
        "Long tails, second modes, spline bases, and exact values whose outcomes fit.",
    ),
    "filled": Check(
        find_filled_gaps,
        "A mean, a median or group means that a noisy column repeats more than its error allows, "
        "and a filler among validated values.",
        "Rounding, floors and ceilings, a heap off the centre or among other heaps, and spikes in "
        "exact columns.",
    ),
    "cut_off": Check(
        find_cut_offs,
        "A heap at a reading's least or greatest value, or an abrupt end, if the method cannot "
        "treat it as a limit. Waiving it also stops a method that can.",
        "A floor at zero, rows kept by their true value, and a scale of under ten values.",
    ),
    "copied": Check(
        replicates.find_copies,
        "Replicates or references that are equal in far more rows than rounding explains, and "
        "true values whose gaps were filled from the reading.",
        "Ties of rounded readings.",
    ),
    "stray": Check(
        validated_rows.find_stray_records,
        "Up to five validated true values that look mistyped: they are far from the other true "
        "values and from their own readings, and account for most of the squared error.",
        "Mistyped readings, which count as part of the measurement error.",
    ),
    "rescaled": Check(
        replicates.find_unequal_variances,
        "Replicates or references whose spreads differ as they would on different scales.",
        "Spreads within a fifth of each other; and a drift or unequal errors, which are corrected.",
    ),
    "growing": Check(
        find_heteroscedasticity,
        "Replicates whose difference depends on their mean, as with heteroscedastic or skewed "
        "error, and a reading whose error depends on its references.",
        "The same if it would hardly move a slope, or in validated rows, where it is corrected. "
        "Also replicates whose error is a small share of their value, if the method can fit them "
        "as `Multiplicative`.",
    ),
    "curved": Check(
        validated_rows.find_curved_reading,
        "A reading that is not linear in its true value or its references.",
        "Corrected least squares with a straight line, and the two-phase fit.",
    ),
    "linked": Check(
        validated_rows.find_dependent_errors,
        "Validated errors of one category, or of the outcome, that depend on another "
        "misclassified one.",
        "Errors that depend on exact columns, which are corrected.",
    ),
    "order": Check(
        find_misordered_grades,
        "Grades whose covariates clearly put them in another order, as when text was sorted.",
        "Grades that differ only in how far apart they lie, a wholly reversed order, intervals, "
        "and a declared order that is not the sorted one.",
    ),
    "bands": Check(
        find_slope_within_bands,
        "`Steps` of a noisy column whose risk has a slope within the bands.",
        "Bands within which the risk is level.",
    ),
    "cases": Check(
        find_backward_cases,
        "Matched sets with several cases and one control, as a y that is coded backwards gives.",
        'Sets that often have several controls too, and the labels "case" and "control".',
    ),
    "ties": Check(
        find_heavy_ties,
        "Event times so coarse that Efron's rule would bias a Cox model.",
        "Lighter ties.",
    ),
    "sparse_levels": Check(
        find_sparse_levels,
        "Many dummies with few rows each, as matched sets make, if they bias another coefficient.",
        "Any number of well-filled levels, a fit with `alpha`, a regressor that corrects nothing, "
        "and corrected least squares.",
    ),
    "two_phase": Check(
        validated_rows.find_distance_from_two_phases,
        "A consistent method's fit that is far from the two-phase fit to the same validated rows.",
        "Approximate methods, penalised fits, and studies that the two-phase estimator cannot fit.",
    ),
    "crowded": Check(
        find_crowded_curve,
        "A spline or other curve of a positive column whose lowest readings vary less than the "
        "stated error alone would make them, if the curve is also far from that of regression "
        "calibration. The error then probably grows with the value.",
        "Straight lines and squares, the approximate methods, and penalised fits.",
    ),
}
NAMES = tuple(CHECKS)
#: These need the raw readings, so a pipeline runs them before a step such as PCA mixes those.
READING_CHECKS = ("derived", "filled", "cut_off", "persons")
#: These run after the fit, which they examine.
FIT_CHECKS = ("linked", "two_phase", "crowded")
#: Earlier releases had these checks. Their names are still accepted, and waive nothing.
_RETIRED = ("unvalidated",)


def read_waived(waive: Any) -> tuple[str, ...]:
    if waive is None:
        return ()
    names = [waive] if isinstance(waive, str) else waive
    if not (isinstance(names, Iterable) and all(name in NAMES + _RETIRED for name in names)):
        raise ValueError(f"waive takes names of checks: {listing(NAMES, 40)}; got {waive!r}.")
    return tuple(name for name in dict.fromkeys(names) if name in NAMES)


def refusal(name: str, finding: Finding, to_waive: list[str]) -> FailedCheckError:
    return FailedCheckError(
        f"{finding}\nIf it is right as it stands, pass waive={to_waive}.",
        name,
        finding.mend,
    )


def _findings(context: CheckContext, names: tuple[str, ...]) -> Iterator[tuple[str, Finding]]:
    wanted = [name for name in CHECKS if name in names and name not in context.waived]
    for name in counted("Checking", wanted, "check"):
        if finding := CHECKS[name].find(context):
            if context.steps and isinstance(finding, ColumnFinding):
                finding = wrappers.behind_steps(context, finding)
            yield name, finding


def run_checks(context: CheckContext, names: tuple[str, ...] = NAMES) -> None:
    """Raise for the first finding. The waiver that it offers covers the later findings too."""
    findings = _findings(context, names)
    for name, finding in findings:
        to_waive = [*context.waived, name]
        # A later check may be unable to run on so faulty a table.
        with suppress(ValueError):
            to_waive.extend(later for later, _ in findings)
        raise refusal(name, finding, to_waive)
