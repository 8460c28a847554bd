"""Take the predictors' numbers out of a table, which is not needed after that."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from .._decision import Decision
from .._model.copies import Copies, is_source, pooled
from .._numerics.batched import Array
from .._numerics.censored_regression import sides
from .._text import listing, refuse_rows
from .._thresholds import CATEGORY_VALUES, SHARED_LEVELS
from .column import MOST_ORDINAL_LEVELS, Text
from .error_specs import Role, Substudy
from .header import Header
from .model_spec import OUTCOME, ModelSpec
from .predictor import Predictor
from .recording import RecordedValues
from .table import Table
from .validated import Misclassification, Validated

#: The words by which a refusal of such rows is known.
NO_READING = "has no reading, only NaN"


@dataclass(frozen=True)
class Readings:
    """The numbers of each predictor. Those of a noisy one are on the scale of its error."""

    spec: ModelSpec
    n_rows: int
    #: For each predictor, its columns or its dummies, with shape (columns, rows).
    columns: tuple[Array, ...]
    #: The same for the auxiliary columns.
    auxiliary: tuple[Array, ...] = ()
    #: For each of ``spec.validated_predictors``: the recorded values, and the true ones or NaN.
    pairs: dict[int, Array] = field(default_factory=dict)
    #: Each row's stated probability of validation.
    probability: Array | None = None
    #: By position among the noisy predictors, those that are censored or multiplicative.
    recorded: dict[int, RecordedValues] = field(default_factory=dict)
    #: Which rows hold copies of another's readings, if any of the training rows do.
    copies: Copies | None = None
    #: Shape (1 + noisy predictors, rows): the variance of y's error, and its covariances.
    outcome_bars: Array | None = None

    def __len__(self) -> int:
        return self.n_rows

    @cached_property
    def noisy(self) -> list[tuple[Predictor, Array]]:
        """Each noisy predictor, with its columns."""
        pairs = zip(self.spec.predictors, self.columns, strict=True)
        return [(predictor, columns) for predictor, columns in pairs if predictor.noisy]

    @property
    def limits(self) -> dict[int, Array]:
        """By position among the noisy predictors, the limits of those that are censored."""
        return {j: each.limits for j, each in self.recorded.items() if each.limits is not None}

    @property
    def zeros(self) -> dict[int, Array]:
        """By the same position, the rows in which a multiplicative predictor is zero."""
        return {j: each.zeros for j, each in self.recorded.items() if each.zeros is not None}

    def seen(self, j: int) -> Array:
        """Mark the j-th noisy predictor's values that are neither missing, censored nor zero."""
        predictor, columns = self.noisy[j]
        is_seen = np.isfinite(columns)
        if j in self.limits:
            limited = slice(predictor.error.n_limited_columns)
            is_seen[limited] &= sides(columns[limited], self.limits[j]) == 0
        return is_seen

    def as_seen(self, j: int) -> Array:
        """Return the j-th noisy predictor's columns, with NaN for the censored readings."""
        columns = self.noisy[j][1]
        return np.where(self.seen(j), columns, np.nan) if j in self.limits else columns

    def without_copies(self) -> "Readings":
        """Put NaN in place of each copy of a noisy predictor's reading."""
        if self.copies is None:
            return self
        columns = list(self.columns)
        for variable, sources in zip(self.spec.noisy_variables, self.copies.noisy, strict=True):
            owner = self.spec.owners[variable]
            columns[owner] = np.where(is_source(sources), columns[owner], np.nan)
        return replace(self, columns=tuple(columns))

    def per_reading(self, summarise: Callable[[Array], Array]) -> Array:
        """Summarise the rows that share each reading, by a function of their sources.

        The sub-studies share one table. Where readings were taken at the same row, that table
        has the summary of the one that serves the most rows.
        """
        assert self.copies
        studied = [j for j, predictor in enumerate(self.spec.noisy) if predictor.error.has_substudy]
        if not studied:
            return summarise(self.copies.visits)
        summaries = np.array([summarise(self.copies.noisy[j]) for j in studied])
        sizes = [np.bincount(self.copies.noisy[j], minlength=len(self)) for j in studied]
        return np.take_along_axis(summaries, np.argmax(sizes, axis=0)[None], 0)[0]

    def outcome_of_readings(self, y: Array | float) -> Array:
        """Return y as the error model sees it, with the shape (its columns, rows or 1).

        It is that of all the rows that share a reading.
        """
        columns = self.spec.outcome_coding.columns(y)
        if self.copies is None or not np.ndim(y):
            return columns
        return np.array([self.per_reading(partial(pooled, column)) for column in columns])

    @property
    def offset(self) -> Array | None:
        return None if self.spec.offset is None else self.auxiliary[self.spec.offset][0]

    @property
    def trials(self) -> Array | float:
        """A binomial y's numbers of trials. Any other y has one."""
        return 1.0 if self.spec.trials is None else self.auxiliary[self.spec.trials][0]

    def as_validated(self) -> "Readings":
        """Put the true values in place of the recorded ones, where they are known."""
        columns = list(self.columns)
        for j, predictor in self.spec.validated_predictors.items():
            if j != OUTCOME:
                columns[j] = _true_where_known(predictor, self.pairs[j])
        return replace(self, columns=tuple(columns))

    def refuse_gaps(
        self, used: Array | bool, remedy: Callable[[Predictor], str], of_method: bool = False
    ) -> None:
        """Refuse the used rows that have no reading of some noisy predictor."""
        for j, (predictor, columns) in enumerate(self.noisy):
            gaps = np.asarray(np.isnan(columns[: len(predictor.readings)]).all(axis=0) & used)
            if j in self.zeros:
                gaps &= ~self.zeros[j]
            if gaps.any():
                problem = f"{predictor.name!r} {NO_READING},"
                refuse_rows(gaps, problem, remedy(predictor), of_method)


def read_predictors(table: Table, spec: ModelSpec, used: Array | bool = True) -> Readings:
    """Read every column that has a role. Rows that are not ``used`` may hold unknown levels."""
    pairs = dict[int, Array]()
    columns = list[Array]()
    recorded = dict[int, RecordedValues]()
    for j, predictor in enumerate(spec.predictors):
        if isinstance(predictor.error, Validated):
            pairs[j] = predictor.error.pair(table, predictor.positions, used)
            columns.append(predictor.error.variables(pairs[j][0]))
        elif predictor.noisy and not predictor.recording.is_plain:
            finite = predictor.recording.without_infinities(table, predictor.readings)
            values = predictor.error.read(finite, predictor.positions)
            measuring, bars = np.split(values, [len(predictor.readings)])
            n_limited = predictor.error.n_limited_columns
            read = predictor.recording.read(predictor.name, measuring, n_limited, table, used)
            recorded[spec.places[predictor.name]] = read
            columns.append(np.vstack([read.values, bars]))
        else:
            columns.append(_read(table, predictor, predictor.positions, used))
    if spec.outcome:
        # The recorded outcome is y, which is not in the table.
        pairs[OUTCOME] = np.full((2, table.shape[0]), np.nan)
        for position in spec.outcome.positions:
            if OUTCOME in spec.misclassified:
                pairs[OUTCOME][1] = spec.misclassified[OUTCOME].codes(table, position, used)
            else:
                pairs[OUTCOME][1] = table.numbers(position, gaps=True)
    stated = spec.probability
    probability = table.numbers(stated.positions[0], gaps=True) if stated else None
    auxiliary = tuple(_read(table, column, column.positions, used) for column in spec.auxiliary)
    of_y = spec.outcome_bars.read(table, spec.noisy) if spec.outcome_bars else None
    return Readings(
        spec,
        table.shape[0],
        tuple(columns),
        auxiliary,
        pairs,
        probability,
        recorded,
        outcome_bars=of_y,
    )


def _true_where_known(predictor: Predictor, pair: Array) -> Array:
    assert isinstance(predictor.error, Validated)
    recorded, true = pair
    return predictor.error.variables(np.where(np.isnan(true), recorded, true))


def read_if_there(table: Table, predictor: Predictor) -> Array:
    """Read an exact predictor's variables in an external sample, with NaN where it lacks them."""
    result = np.full((len(predictor.variables), table.shape[0]), np.nan)
    if (position := table.header.find(predictor.name)) is None:
        return result
    if predictor.levels is None:
        return table.numbers(position, gaps=True)[None]
    column = _as_text(table, predictor, position)
    codes = _level_codes(column, predictor.levels)
    known = codes >= 0
    if known.sum() < SHARED_LEVELS * np.sum(column.codes >= 0):
        raise ValueError(
            f"In data, {predictor.name!r} holds {listing(column.levels)}, but in X it holds "
            f"{listing(predictor.levels)}. Code it alike in both."
        )
    result[:, known] = codes[known] == np.arange(1, len(predictor.levels))[:, None]
    return result


def read_true_values(table: Table, spec: ModelSpec, trained: Header) -> Array:
    """Read the variables, of shape (variables, rows), from a table of true values.

    It has the training columns, or one column for each predictor.
    """
    variables = [np.empty((0, table.shape[0]))]
    located = _true_columns(table.header, spec, trained)
    for predictor, positions in zip(spec.predictors, located, strict=True):
        if isinstance(predictor.error, Validated):
            # A single column serves as both the recorded and the true one.
            pair = predictor.error.pair(table, (positions[0], positions[-1]), True)
            variables.append(_true_where_known(predictor, pair))
            continue
        values = _read(table, predictor, positions, True)
        if len(positions) > 1:
            values = predictor.error.best(values)[None]
        missing = np.asarray(np.isnan(values).any(axis=0))
        refuse_rows(missing, f"{predictor.name!r} is NaN", "Give every row its true value.")
        variables.append(values)
    return np.vstack(variables, dtype=float)


def find_special_column(table: Table, predictor: Predictor, trained: Header) -> int | None:
    """Find a column with no coefficient in a table of true values. None if it is absent."""
    if table.header.labels is not None:
        return table.names.index(predictor.name) if predictor.name in table.names else None
    return predictor.positions[0] if len(table.header) == len(trained) else None


def read_offset(table: Table, spec: ModelSpec, trained: Header) -> Array | float:
    """Read the offset from a table of true values, which must hold it if the fit had one."""
    if spec.offset is None:
        return 0.0
    predictor = spec.auxiliary[spec.offset]
    if (position := find_special_column(table, predictor, trained)) is not None:
        return table.numbers(position)
    raise ValueError(
        f"X lacks the offset, {predictor.name!r}. Add it; zeros give a rate for one unit."
    )


def _true_columns(header: Header, spec: ModelSpec, trained: Header) -> list[tuple[int, ...]]:
    """Give the positions of each predictor's columns in a table of true values."""
    predictors = spec.predictors
    names = [predictor.name for predictor in predictors]
    if header.labels is not None and set(trained.names) <= set(header.names):
        return [tuple(header.names.index(trained.names[j]) for j in p.readings) for p in predictors]
    if header.labels is not None and set(names) <= set(header.names):
        return [(header.names.index(name),) for name in names]
    if header.labels is None and len(header) == len(trained):
        return [predictor.readings for predictor in predictors]
    if header.labels is None and len(header) == len(predictors):
        return [(j,) for j in range(len(predictors))]
    raise ValueError(
        f"X has the columns {listing(header.names, 40)}. True values need the training "
        f"columns, or one column for each predictor: {listing(names, 40)}."
    )


def _read(
    table: Table, predictor: Predictor, positions: tuple[int, ...], used: Array | bool
) -> Array:
    if predictor.levels is not None:
        return _dummies(table, predictor, positions[0], used)
    return predictor.error.read(table, positions)


def _as_text(table: Table, predictor: Predictor, position: int) -> Text:
    if isinstance(column := table.columns[position], Text):
        return column
    # Categories such as 1, 2 and 3 may come back as plain numbers.
    values, codes = np.unique(table.numbers(position), return_inverse=True)
    known = predictor.levels or ()
    return Text(codes, tuple(str(v) if str(v) in known else f"{v:.15g}" for v in values.tolist()))


def _level_codes(column: Text, levels: tuple[str, ...]) -> Array:
    """Give each row's position among these levels, or −1 if it is missing or holds another."""
    known = {level: j for j, level in enumerate(levels)}
    return np.array([*(known.get(level, -1) for level in column.levels), -1])[column.codes]


def _dummies(table: Table, predictor: Predictor, position: int, used: Array | bool) -> Array:
    assert predictor.levels is not None
    column = _as_text(table, predictor, position)
    refuse_rows(
        column.codes < 0,
        f"Text column {predictor.name!r} is missing (NaN)",
        "Drop those rows, or give them a level such as 'unknown'.",
    )
    codes = _level_codes(column, predictor.levels)
    if len(unseen := np.unique(column.codes[(codes < 0) & used])):
        raise ValueError(
            f"Column {predictor.name!r} holds {listing(column.levels[j] for j in unseen)}, which "
            "the fit did not see in a row with weight. Its levels are "
            f"{listing(predictor.levels, 20)}. Leave out the other rows."
        )
    return codes == np.arange(1, len(predictor.levels))[:, None]


def category_decisions(readings: Readings) -> list[Decision]:
    """Record how ``as_category`` took each validated column that holds a few numbers."""
    question = "Is it a misclassified category, or a quantity with error?"
    decisions = []
    for predictor, columns in zip(readings.spec.predictors, readings.columns, strict=True):
        error = predictor.error
        if isinstance(error, Misclassification) and not (error.stated or error.dummies):
            n_values = len(error.labels)
            answer = "A category"
            override = ""
        elif isinstance(error, Substudy) and Role.TRUE in error.roles:
            samples = [*columns, *(error.outside.readings if error.outside else ())]
            n_values = max(map(_count_values, samples))
            answer = "A quantity, whose reading is linear in its true value"
            override = "give it and its true values the dtype 'category', which makes it dummies"
        else:
            continue
        if 2 < n_values <= MOST_ORDINAL_LEVELS:
            evidence = "distinct values", n_values, CATEGORY_VALUES
            decisions.append(Decision(predictor.name, question, answer, *evidence, override))
    return decisions


def _count_values(column: Array) -> int:
    """Count the distinct values. The first rows are enough to show that they are many."""
    observed = column[~np.isnan(column)]
    count = len(np.unique(observed[:200]))
    return count if count > MOST_ORDINAL_LEVELS else len(np.unique(observed))
