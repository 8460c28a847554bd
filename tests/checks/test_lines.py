"""Every check's line runs on the user's own X, changes only what it says, and ends in a fit."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import skmeasure as sm
from skmeasure._checks import NAMES

from .support import LF, run_line

CS = sm.CorrectedScoreRegressor
FORMS = ("frame", "integer labels", "array", "scaled array", "column transformer")
FRAMES = tuple(form for form in FORMS if "array" not in form)
#: The parameters that state the model, and that a change of estimator must keep.
MODEL = ("error_variance", "family", "link", "offset", "quadratic", "curves", "alpha", "cov_type")


@dataclass
class Case:
    X: pd.DataFrame
    y: Any
    #: It makes the estimator from a function that gives each column's key.
    model: Any
    #: The columns and parameters that the line may change, and "rows" if it may drop or add some.
    changes: tuple[str, ...]
    design: dict = field(default_factory=dict)
    forms: tuple[str, ...] = FORMS


class Cohort:
    """Counts, with an offset and a square that a careless line would lose."""

    def __init__(self, n=600, sd=0.5):
        self.rng = np.random.default_rng(0)
        self.x, z, offset = self.rng.normal(size=(3, n))
        self.sd = sd
        self.X = pd.DataFrame({"w": self.reading(), "z": z, "o": offset / 4})
        self.y = self.rng.poisson(np.exp(1 + 0.5 * self.x + 0.2 * z + offset / 4))
        self.events = self.rng.logistic(size=n) < 1.5 * self.x

    def reading(self):
        return self.rng.normal(self.x, self.sd)

    def case(self, changes, error=None, first=None, forms=FORMS, **columns):
        """Put new columns before the others, whose positions a dropped column would shift."""

        def model(key):
            stated = {key("w"): error(key) if error else self.sd**2}
            return CS(
                error_variance=stated, family="poisson", offset=key("o"), quadratic=[key("z")]
            )

        X = self.X.assign(**columns)
        X = X[[*(first or []), *X.columns.drop(first or [])]]
        design = {"sample_weight": 1.0 + np.arange(len(X)) % 2}
        return Case(X, self.y, model, changes, design, forms)

    def spoiled(self, column, value, count):
        return self.X[column].mask(self.X.index < count, value)


def classifier(error, cls=sm.ConditionalScoreClassifier):
    return lambda key: cls(error_variance={key("w"): error(key)})


def replicates(key):
    return sm.Replicates([key("w"), key("again")])


def validation(key):
    return sm.Validation(key("true"))


def alignment():
    case = Cohort().case(("y",), forms=FRAMES)
    case.y = pd.Series(case.y)[::-1]
    return case


def positions():
    case = Cohort().case((), forms=("plain pipeline",))
    case.model = lambda _: CS(error_variance={0: 0.25}, family="poisson")
    return case


def value_labels():
    c = Cohort()
    ages = pd.Series(c.rng.integers(20, 40, 600)).astype(str).replace("39", "39 and over")
    return c.case(("age",), age=ages.astype("category"), forms=FRAMES)


def formatted():
    c = Cohort()
    return c.case(("share",), share=[f"{value}%" for value in c.rng.integers(20, 40, 600)])


def formatted_pairs():
    c = Cohort()
    pairs = [f"{a}/{b}" for a, b in c.rng.integers(80, 85, (600, 2))]
    # A ColumnTransformer is left out, as it would go on encoding the first number as levels.
    return c.case(("bp",), bp=pairs, first=["bp"], forms=FORMS[:3])


def digit_codes():
    return Cohort().case(("g",), g=["01", "02", "17"] * 200, forms=FORMS[:2])


def spelling():
    return Cohort().case(("g",), g=["a", "b", "b", "B "] * 150)


def event():
    c = Cohort()
    y = pd.Categorical(np.where(c.events, "case", "control"), ["control", "case"])
    return Case(c.X, y, classifier(lambda _: 0.25), ("y",))


def cox(key):
    return sm.CoxRegressor(error_variance={key("w"): sm.Reliability(0.8)}, quadratic=[key("z")])


def censored():
    c = Cohort()
    y = pd.DataFrame({"time": c.rng.exponential(np.exp(-c.x)), "CNSR": c.rng.random(600) < 0.2})
    return Case(c.X, y, cox, ("y",))


def aggregated():
    c = Cohort(3000)
    table = pd.DataFrame({"w": (4 * c.X.w).round() / 4, "y": c.events})
    table = table.groupby(["w", "y"]).size().reset_index(name="n")
    design = {"sample_weight": table.n}
    return Case(table[["w"]], table.y, classifier(lambda _: 0.25), ("cov_type",), design)


def positive():
    c = Cohort()
    X = c.X.assign(w=np.where(c.X.w > 0, "exposed", "unexposed"))
    error = sm.Misclassified(sensitivity=0.95, specificity=0.9)
    return Case(X, c.events, classifier(lambda _: error), ("w",))


def derived():
    c = Cohort()
    return c.case(("high",), high=1.0 * (c.X.w > 0.5), first=["high"])


def derived_bands():
    c = Cohort()
    return c.case(("band",), band=np.where(c.X.w > 0.5, "high", "low"))


def scaled():
    c = Cohort()
    return c.case(("error_variance",), w=(c.X.w - c.X.w.mean()) / c.X.w.std())


def exposure():
    c = Cohort()
    years = c.rng.uniform(0.2, 6, 600)
    c.y = c.rng.poisson(years * np.exp(0.5 * c.x))
    return c.case(("o",), o=years)


def codes():
    c = Cohort()
    return c.case(("rows",), w=c.spoiled("w", 999, 6), z=c.spoiled("z", -99, 12))


def codes_in_whole_numbers():
    c = Cohort()
    X = (50 + 10 * c.X[["w", "z"]].assign(again=c.reading())).astype(int)
    X.loc[:5, "again"] = 999
    return Case(X, c.events, classifier(replicates), ("again",))


def wild():
    c = Cohort()
    return c.case(("rows",), w=c.spoiled("w", 271.3, 1))


def filled():
    c = Cohort()
    return c.case(("rows",), w=c.spoiled("w", c.X.w[200:].mean(), 200))


def copied():
    c = Cohort()
    return c.case(("again",), replicates, again=np.where(c.X.index < 300, c.X.w, c.reading()))


def stray():
    c = Cohort(sd=0.2)
    true = pd.Series(c.x[:150]).mask(lambda s: s.index == c.x[:150].argmin(), 6)
    return c.case(("true",), validation, true=true)


def cut_off():
    c = Cohort(6000, sd=0.7)
    kept = c.X.w > -0.2
    X = c.X.assign(true=pd.Series(c.x[:200]))[kept]
    return Case(X, c.events[kept], classifier(validation), ())


def detection_limit():
    c = Cohort(1000)

    def model(key):
        error = {key("w"): 0.25}
        return sm.SimexRegressor(error_variance=error, family="poisson", offset=key("o"))

    return Case(c.X.assign(w=c.X.w.clip(-0.3)), c.y, model, ())


def rescaled():
    c = Cohort()
    return c.case(("again",), replicates, again=2.2 * c.reading())


def growing():
    c = Cohort(2000, sd=0.7)
    X = np.exp(c.X.assign(again=c.reading()))

    def model(key):
        error = {key("w"): replicates(key), key("z"): 0.1}
        return CS(error_variance=error, quadratic=[key("w")])

    return Case(X, c.rng.normal(np.exp(c.x)), model, ("error_variance",))


def growing_in_a_method_without_multiplicative():
    c = Cohort(2000, sd=0.7)
    X = np.exp(c.X.assign(again=c.reading()))
    return Case(X, c.events, classifier(replicates), ("w", "again"))


def curved():
    c = Cohort(2000, sd=0.3)
    X = c.X.assign(w=c.X.w + 0.2 * c.x**2, true=pd.Series(c.x[:500]))

    def model(key):
        error = {key("w"): validation(key)}
        return CS(
            error_variance=error, offset=key("o"), quadratic=[key("w")], cov_type="linearized"
        )

    return Case(X, c.rng.normal(c.x + c.X.o, 0.5), model, ())


def linked():
    c = Cohort(3000)
    true = c.x > 0
    is_wrong = c.rng.random(3000) < 0.15
    X = pd.DataFrame({"w": 1.0 * (true ^ is_wrong), "z": c.X.z})
    X = X.assign(true=pd.Series(1.0 * true[:900]), event=pd.Series(1.0 * c.events[:900]))

    def model(key):
        return LF(
            error_variance={key("w"): validation(key)}, outcome_error=sm.Validation(key("event"))
        )

    return Case(X, c.events ^ (is_wrong & ~true), model, ())


def bands():
    c = Cohort(3000)

    def model(key):
        curves = {key("w"): sm.Steps([0]), key("z"): sm.Spline(3)}
        return sm.RegressionCalibrationRegressor(error_variance={key("w"): 0.25}, curves=curves)

    return Case(c.X, c.rng.normal(c.x), model, ("curves",))


def order():
    c = Cohort(2000)
    grades = np.digitize(2 * c.x + c.rng.logistic(size=2000), [-1, 1.5])

    def model(key):
        return sm.MeasurementErrorClassifier(error_variance={key("w"): 0.25}, ordinal=True)

    return Case(c.X, np.array(["low", "medium", "high"])[grades], model, ())


def coarse_times(n, periods):
    c = Cohort(n)
    times = np.ceil(c.rng.exponential(np.exp(0.5 - 1.5 * c.x)))
    return c.X[["w", "z"]], np.column_stack([np.minimum(times, periods), times <= periods])


def cases():
    data = sm.datasets.make_matched(100, random_state=0)
    X = pd.DataFrame(data.data, columns=["w", "z", "set"])

    def model(key):
        return sm.ConditionalLogit(error_variance={key("w"): 0.3}, sets=key("set"))

    return Case(X, ~data.target, model, ("y",))


def ties():
    design = {"sample_weight": 1.0 + np.arange(1000) % 2}
    return Case(*coarse_times(1000, 3), cox, ("rows", "error_variance"), design)


def ties_with_a_list_of_errors():
    case = ties()
    case.model = lambda _: sm.CoxRegressor(error_variance=[0.25, 0])
    case.forms = ("frame", "array")
    return case


def persons():
    rows, events, _ = sm.person_periods(*coarse_times(3000, 4))
    model = classifier(lambda _: sm.Reliability(0.6))
    return Case(rows[["w", "z"]], events, model, ())


def sparse_levels():
    c = Cohort(120)
    X = c.X.assign(g=[f"g{j // 6}" for j in range(120)])[["g", "w"]]
    return Case(X, c.rng.logistic(size=120) < c.x, classifier(lambda _: 0.1), ("g",))


def two_phase():
    c = Cohort(4000)
    true = c.rng.integers(0, 8, 4000)
    X = pd.DataFrame({"w": np.where(c.rng.random(4000) < 0.7, true, c.rng.integers(0, 8, 4000))})
    y = c.rng.logistic(size=4000) < 0.8 * (true - 3.5)
    return Case(X.assign(true=pd.Series(true[:1500])), y, classifier(validation, LF), ())


def crowded():
    c = Cohort(2000)
    true = np.exp(0.7 * c.x)
    X = c.X.assign(w=true * c.rng.lognormal(0, 0.4, 2000))

    def model(key):
        curves = {key("w"): sm.Spline([0.4, 0.9, 3])}
        error = {key("w"): sm.Reliability(0.8)}
        return sm.LandweberFridmanRegressor(error_variance=error, curves=curves, offset=key("o"))

    return Case(X, c.rng.normal(np.sqrt(true) + X.o, 0.5), model, ("error_variance",))


#: A check's first case goes by its name, so a check that has none stops the collection.
BUILDERS = [(name, globals()[name]) for name in NAMES] + [
    ("formatted", formatted_pairs),
    ("derived", derived_bands),
    ("growing", growing_in_a_method_without_multiplicative),
    ("ties", ties_with_a_list_of_errors),
    ("codes", codes_in_whole_numbers),
    ("cut_off", detection_limit),
]


def in_form(case, form):
    """Return the model and X as a user would hold them, and the function that gives the keys."""
    names = list(case.X)
    has_text = any(not pd.api.types.is_numeric_dtype(case.X[name]) for name in names)
    X = case.X.copy()
    keys = names
    if "array" in form:
        X = X.to_numpy(copy=True)
        keys = range(len(names))
    elif form == "integer labels":
        X.columns = keys = range(10, 10 + len(names))
    key = dict(zip(names, keys, strict=True)).get
    model = case.model(key)
    if form == "plain pipeline":
        swap = ColumnTransformer([("z", "passthrough", ["z"])], remainder="passthrough")
        model = Pipeline([("swap", swap), ("model", model)])
    elif form == "column transformer" or (form.startswith("scaled") and has_text):
        text = [name for name in names if not pd.api.types.is_numeric_dtype(case.X[name])]
        numbers = [key(name) for name in names if name not in text]
        encoder = OneHotEncoder(drop="first", sparse_output=False)
        parts = [("levels", encoder, list(map(key, text))), ("scale", StandardScaler(), numbers)]
        model = sm.make_pipeline(ColumnTransformer(parts), model)
    elif form.startswith("scaled"):
        model = sm.make_pipeline(StandardScaler(), model)
    return model, X, key


def fit(model, names, design):
    arguments = {name: names[name] for name in design}
    if type(model) is Pipeline:
        arguments = {f"model__{name}": value for name, value in arguments.items()}
    return model.fit(names["X"], names["y"], **arguments)


def last_step(model):
    return model[-1] if isinstance(model, Pipeline) else model


@pytest.mark.parametrize(
    ("check", "build", "form"),
    [
        pytest.param(check, build, form, id=f"{build.__name__}-{form}")
        for check, build in BUILDERS
        for form in build().forms
    ],
)
def test_each_line_ends_in_a_fit_of_the_same_model(check, build, form):
    case = build()
    model, X, key = in_form(case, form)
    before = clone(last_step(model)).get_params()
    names = {"model": model, "X": X.copy(), "y": case.y, **case.design}
    with pytest.raises(sm.FailedCheckError) as caught:
        fit(model, names, case.design)
    assert caught.value.check == check
    assert "naive" not in str(caught.value).lower()

    names = run_line(caught.value, **names)
    fitted = last_step(fit(names["model"], names, case.design))
    assert fitted.converged_
    assert isinstance(names["model"], Pipeline) == isinstance(model, Pipeline)
    after = fitted.get_params()
    for name in {*MODEL, "waive"}.intersection(before).difference(case.changes):
        assert repr(after[name]) == repr(before[name]), name
    if "rows" not in case.changes:
        for name in set(case.X).difference(case.changes):
            old, new = (pd.DataFrame(table)[key(name)] for table in (X, names["X"]))
            pd.testing.assert_series_equal(new, old, check_dtype=False)


@pytest.mark.parametrize("form", FORMS)
def test_the_line_for_missing_readings_keeps_the_other_arguments_in_step(form):
    c = Cohort()
    case = c.case((), w=c.spoiled("w", np.nan, 20))
    model, X, _ = in_form(case, form)
    names = {"X": X, "y": case.y, "np": np, **case.design}
    with pytest.raises(ValueError, match="has no reading") as caught:
        fit(model, names, case.design)
    exec(str(caught.value).splitlines()[-1].strip(), names)
    assert len(names["X"]) == 580
    assert last_step(fit(model, names, case.design)).converged_


def test_a_plain_pipeline_is_converted_before_a_line_names_a_column():
    case = filled()
    _, X, key = in_form(case, "frame")
    step = ColumnTransformer([], remainder="passthrough", verbose_feature_names_out=False)
    model = Pipeline([("step", step.set_output(transform="pandas")), ("model", case.model(key))])
    names = {"model": model, "X": X, "y": case.y}
    for says in ("after the pipeline's steps", "leave out their rows"):
        with pytest.raises(sm.FailedCheckError, match=says) as caught:
            fit(names["model"], names, {})
        names = run_line(caught.value, **names)
    assert fit(names["model"], names, {})[-1].converged_
