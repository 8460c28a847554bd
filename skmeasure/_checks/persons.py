"""Find rows that are one person's successive periods, in a table that does not name the people.

Those rows share a reading, and so its error. Taken as separate people, they give a Cox model
standard errors that are too small. They also count the survivors many times in the variance of the
readings, of which a ``Reliability`` is a share.
"""

import numpy as np
from scipy import special

from .._input.error_specs import EXACT, KnownReliability
from .._input.predictor import Predictor
from .._input.resolve import is_keyed, unscaled
from .._input.subjects import overlaps
from .._input.table import PipelineTable
from .._model.copies import is_source
from .._model.risk_sets import FollowUp
from .._numerics.batched import Array
from .._thresholds import MIN_COPIES, REPEATED_READINGS_SHARE
from .columns import new_label
from .context import CheckContext, ColumnFinding, Finding
from .materiality import variance_matters

#: Chance may explain this share of the evidence, as different people's readings can be equal.
_COINCIDENCE_SHARE = 0.15
#: A lack of second events is evidence if unrelated rows would give so few with this probability.
_SECOND_EVENTS_P = 1e-4


def find_unnamed_subjects(context: CheckContext) -> Finding | None:
    study = context.study
    copies = study.readings.copies
    follow_up = study.outcome.follow_up
    has_visits = copies is not None and not is_source(copies.visits).all()
    is_settled = has_visits or context.spec.subjects or study.sampling.counts is not None
    if is_settled or not study.builder.corrects:
        return None
    with_error = [p for p in context.spec.predictors if p.error != EXACT]
    if not with_error:
        return None
    if not follow_up:
        return _person_periods(context, with_error)
    if not context.spec.entry:
        return None
    # One reading may be copied while the others are taken anew.
    candidates = [with_error]
    if len(with_error) > 1:
        candidates += [[each] for each in with_error]
    follow_up = follow_up[context.has_weight]
    findings = (_continued_rows(context, follow_up, each) for each in candidates)
    return next(filter(None, findings), None)


def _continued_rows(
    context: CheckContext, follow_up: FollowUp, predictors: list[Predictor]
) -> Finding | None:
    """Find start-stop rows: one's entry is another's exit, and they have the same readings."""
    patterns = _patterns(context, predictors)
    entry, exit = follow_up.entry, follow_up.exit
    least = max(MIN_COPIES, REPEATED_READINGS_SHARE * len(entry))
    if len(entry) - patterns.max() <= least:
        return None

    def after_previous_row(order: Array) -> int:
        continues = entry[order][1:] == exit[order][:-1]
        return int(np.sum(continues & (np.diff(patterns[order]) == 0)))

    count = after_previous_row(np.arange(len(entry)))
    by_chance = after_previous_row(np.random.default_rng(0).permutation(len(entry)))
    if count >= least and by_chance < _COINCIDENCE_SHARE * count:
        assert context.spec.entry
        starts = context.first_column(context.spec.entry).numeric_code
        names = context.outcome.names
        ends = f"y[{names[0]!r}]" if names else "np.asarray(y)[:, 0]"
        labels = f"np.cumsum(~np.isclose({starts}, np.roll({ends}, 1)))"
    else:
        # In any other order, different people with one reading show by being at risk together.
        count = after_previous_row(np.lexsort((entry, patterns)))
        if count >= least and overlaps(patterns, follow_up).sum() < _COINCIDENCE_SHARE * count:
            labels = _by_readings(context, predictors, in_runs=False)
        else:
            # Rounded readings cannot label the people, but exact times can still show the rows.
            shuffled = np.random.default_rng(0).permutation(patterns)
            count, by_chance = (
                np.isin(p + 1j * entry, p + 1j * exit).sum() for p in (patterns, shuffled)
            )
            if count - by_chance < max(least, by_chance):
                return None
            labels = ""
    if not context.correction_matters:
        return None
    evidence = (
        f"{count:,} rows start where another with the same readings ends, as one subject's rows "
        "would. Each is taken as a new subject with an error of its own, so the standard errors "
        "would be too small."
    )
    return _finding(context, evidence, labels)


def _person_periods(context: CheckContext, predictors: list[Predictor]) -> Finding | None:
    """Find a reliability for rows that share their readings, and among them one event at most."""
    study = context.study
    stated = [j for j, p in enumerate(context.spec.noisy) if isinstance(p.error, KnownReliability)]
    y = study.outcome.y[context.has_weight]
    if not stated or y.min() != 0:
        return None
    patterns = _patterns(context, predictors)
    # Runs tell apart people with the same rounded reading, unless the rows have been reordered.
    runs = np.cumsum(np.diff(patterns, prepend=patterns[0]) != 0)
    for people in (runs, patterns):
        n_repeats = len(y) - 1 - people.max()
        # The event's label may sort first.
        if n_repeats < REPEATED_READINGS_SHARE * len(y) or not (
            _lacks_second_events(people, y > 0) or _lacks_second_events(people, y == 0)
        ):
            continue
        weights = study.sampling.weights[context.has_weight]
        once_each = weights / np.bincount(people)[people]
        for j in stated:
            reading = study.readings.noisy[j][1][0, context.has_weight]
            change = _variance(reading, once_each) / _variance(reading, weights) - 1
            if variance_matters(study, j, change):
                evidence = (
                    f"{n_repeats:,} rows repeat the readings of others, as a person's later "
                    "periods would. The Reliability is applied to the variance of the rows, and "
                    "not of the people."
                )
                labels = _by_readings(context, predictors, in_runs=people is runs)
                return _finding(context, evidence, labels)
    return None


def _patterns(context: CheckContext, predictors: list[Predictor]) -> Array:
    """Number the distinct readings of the rows with weight. A random projection sorts quickly."""
    readings = context.study.readings
    names = [predictor.name for predictor in predictors]
    pairs = zip(readings.spec.predictors, readings.columns, strict=True)
    columns = [values[:1] if p.noisy else values for p, values in pairs if p.name in names]
    values = np.nan_to_num(np.vstack(columns, dtype=float)[:, context.has_weight])
    direction = np.random.default_rng(0).uniform(1, 2, (len(values), 1))
    scales = np.abs(values).max(axis=1, keepdims=True, initial=1e-300)
    return np.unique((values * (direction / scales)).sum(axis=0), return_inverse=True)[1]


def _lacks_second_events(people: Array, events: Array) -> bool:
    """Whether far fewer of these groups have several events than unrelated rows would give."""
    sizes = np.bincount(people)
    counts = np.bincount(people, events)[sizes > 1]
    sizes = sizes[sizes > 1]
    expected = special.bdtrc(1, sizes, counts.sum() / sizes.sum()).sum()
    observed = np.sum(counts > 1)
    return bool(observed < expected / 2 and special.pdtr(observed, expected) < _SECOND_EVENTS_P)


def _variance(values: Array, weights: Array) -> float:
    known = np.isfinite(values)
    return float(np.cov(values[known], aweights=weights[known], ddof=0))


def _by_readings(context: CheckContext, predictors: list[Predictor], in_runs: bool) -> str:
    """Write the code that labels the rows by their readings, or by the runs of those."""
    columns = map(context.first_column, predictors)
    codes = (c.numeric_code if c.is_noisy else f"pd.factorize({c.code})[0]" for c in columns)
    values = f"np.nan_to_num(np.c_[{', '.join(codes)}])"
    if in_runs:
        return f"np.diff({values}, axis=0, prepend=np.inf).any(axis=1).cumsum()"
    return f"np.unique({values}, axis=0, return_inverse=True)[1]"


def _finding(context: CheckContext, evidence: str, labels: str) -> Finding:
    """Advise naming the subjects: in a new column of X, or as clusters if X cannot take one."""
    table = context.table
    header = table.raw.header if isinstance(table, PipelineTable) and table.raw else table.header
    stated = unscaled(context.parameters["error_variance"])[0]
    advice = "Put each row's subject in a column of X, and name that in subjects"
    # A list or a matrix of errors would need an entry for the new column.
    if not labels:
        return Finding(evidence, advice)
    if is_keyed(stated) or not np.ndim(np.array(stated, object)):
        key = repr(new_label(header, "subject") if header.labels else len(header))
        addition = f"X[{key}] = {labels}" if header.labels else f"X = np.c_[X, {labels}]"
        line = f"{addition}; {context.model_code}.set_params(subjects={key})"
    elif context.fit_arguments["clusters"] is None and not context.in_calibrator:
        passed = [name for name, value in context.fit_arguments.items() if value is not None]
        design = ", ".join(f"{name}={name}" for name in (*passed, "clusters") if name != "y")
        line = f"clusters = {labels}; model.fit(X, y, {design})"
    else:
        return Finding(evidence, advice)
    return ColumnFinding(
        evidence, f"{advice}. If you have no labels, take them from the rows", line
    )
