"""Checks for inputs that would give a wrong answer that looks right. Each can be waived."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .._progress import counted
from .._text import listing
from ..exceptions import FailedCheckError
from . import errors, levels, rows, text, wrappers
from .bands import bands
from .codes import codes, wild
from .context import CheckContext, Finding
from .derived import derived
from .exposure import exposure
from .filled import filled
from .persons import persons
from .tied_times import ties


@dataclass(frozen=True)
class Check:
    look: Callable[[CheckContext], Finding | None]
    #: For the manual: what it refuses, and what it lets through.
    refuses: str
    passes: str

    @property
    def name(self) -> str:
        return self.look.__name__


#: In the order in which they run: a fault in the table would set off the later ones too.
CHECKS = (
    Check(
        rows.alignment,
        "y, weights, clusters or strata that have X's index labels in another order.",
        "Arrays, and an index that is unrelated to X's.",
    ),
    Check(
        wrappers.positions,
        "Positions behind steps of a plain `Pipeline` that move or mix columns, and any column "
        "singled out under a wrapper that fits subsets of them.",
        "Names that still arrive, and one error for every column.",
    ),
    Check(
        text.value_labels,
        "A categorical of many numbers and a few labels, as a Stata value label makes.",
        "The same with no label in use: numbers if it is ordered, and otherwise dummies.",
    ),
    Check(
        text.formatted,
        'Numbers or dates as text, such as "3,1", "31%" or "2020-01-05".',
        "Up to twelve such levels, and a categorical dtype.",
    ),
    Check(
        text.digit_codes,
        'A few whole numbers as text, such as "01", "02" and "17".',
        "A categorical dtype.",
    ),
    Check(
        text.spelling,
        "Levels that differ only in case or in spaces.",
        "Genotypes such as AA, Aa and aa.",
    ),
    Check(
        rows.event,
        "A categorical y whose declared order is not its sorted order.",
        "Any other two labels.",
    ),
    Check(
        rows.censored,
        'A survival y whose event column is named for censoring, such as "CNSR", "censored" or '
        '"alive".',
        'Any other name, among them "uncensored" and "cens", and an array.',
    ),
    Check(
        rows.aggregated,
        "Whole-number weights on a table that has each kind of row once with each outcome.",
        "Any `cov_type` but the default, and a design with clusters or strata.",
    ),
    Check(
        levels.positive,
        'A sensitivity for a later level that reads as the negative one, such as "control".',
        "A labelled matrix, and any other labels.",
    ),
    Check(
        levels.unvalidated,
        "True levels with no gaps, if most rows recorded otherwise hold the commonest, as after "
        "`fillna(0)`.",
        "A study whose every row was validated, if most records are right.",
    ),
    Check(
        derived,
        "A column computed from a noisy one: a flag, score, band, power, log, hinge or spline, "
        "or a product or ratio with another column of X.",
        "Proxies of the true value, however close.",
    ),
    Check(
        wrappers.scaled,
        "A fixed variance for a column that has been scaled, replicates scaled one by one, and an "
        "offset or entry time behind a plain `Pipeline`'s scaler.",
        "A `Reliability`, and steps within `skmeasure.make_pipeline`.",
    ),
    Check(
        exposure,
        "A positive offset whose logarithm fits the counts far better than it does.",
        "Any other offset.",
    ),
    Check(
        codes,
        "Values such as 99, 9999 or −9 that lie apart from the rest, or that are heaped among "
        "them in rows whose outcomes do not fit.",
        "Ceilings, codes that move no coefficient, and zeros whose outcomes fit.",
    ),
    Check(
        wild,
        "Values far beyond what the column's own tail explains, if they rule the fit.",
        "Long tails, and a spike at zero in an exact column.",
    ),
    Check(
        filled,
        "A value that a noisy column repeats more than its error allows, as after filling gaps "
        "with the mean or at a detection limit, and a filler among validated values.",
        "Rounded and heaped readings, and spikes in exact columns.",
    ),
    Check(
        errors.copied,
        "Replicates or references that are equal in far more rows than rounding explains, and "
        "true values whose gaps were filled from the reading.",
        "Ties of rounded readings, and copies too few to move a slope.",
    ),
    Check(
        errors.cut_off,
        "Readings that end more sharply than their error allows, as when rows are kept by them.",
        "Rows kept by their true value, and a small error.",
    ),
    Check(
        errors.rescaled,
        "Replicates or references of which one varies more than another.",
        "A shift between them, which is corrected.",
    ),
    Check(
        errors.growing,
        "Replicates whose gap follows their mean, as a growing or a skewed error makes it, and a "
        "reading whose error follows its references.",
        "The same in validated rows, where it is corrected.",
    ),
    Check(
        levels.linked,
        "Validated errors of one category, or of the outcome, that follow another misclassified "
        "one.",
        "Errors that follow exact columns, which are corrected.",
    ),
    Check(
        bands,
        "`Steps` of a noisy column whose risk has a slope within the bands.",
        "The same where the correction is under a standard error.",
    ),
    Check(
        ties,
        "Event times so coarse that Efron's rule would bias a Cox model.",
        "Lighter ties, and `method='naive'`.",
    ),
    Check(
        persons,
        "A `Reliability` for rows of `person_periods`, whose variance is not that of the people, "
        "with any link or as counts.",
        "Any other statement of the error.",
    ),
    Check(
        text.sparse_levels,
        "Many dummies with few rows each, as matched sets make, if they inflate a coefficient.",
        "Any number of well-filled levels, a fit with `alpha`, a regressor that corrects nothing, "
        "and corrected least squares.",
    ),
)
NAMES = tuple(check.name for check in CHECKS)
#: Those that need each reading by itself, which a step such as PCA does not leave.
READING_CHECKS = ("derived", "filled", "cut_off", "persons")


def read_waived(waive: Any) -> tuple[str, ...]:
    names = () if waive is None else [waive] if isinstance(waive, str) else waive
    if not (isinstance(names, Iterable) and all(name in NAMES for name in names)):
        raise ValueError(f"waive takes names of checks: {listing(NAMES, 40)}; got {waive!r}.")
    return tuple(dict.fromkeys(names))


def refusal(name: str, finding: Finding, to_waive: list[str]) -> FailedCheckError:
    return FailedCheckError(
        f"{finding.saw} {finding.advice}:\n    {finding.mend}\n"
        f"If it is right as it stands, pass waive={to_waive}.",
        name,
        finding.mend,
    )


def run_checks(context: CheckContext, names: tuple[str, ...] = NAMES) -> None:
    """Refuse with the first finding. The waiver that it offers covers the later ones too."""
    wanted = set(names) - set(context.waived)
    checks = counted("Checking", [check for check in CHECKS if check.name in wanted], "check")
    looks = ((check.name, check.look(context)) for check in checks)
    findings = ((name, finding) for name, finding in looks if finding)
    for name, finding in findings:
        to_waive = [*context.waived, name]
        with suppress(ValueError):
            to_waive.extend(later for later, _ in findings)
        raise refusal(name, finding, to_waive)
