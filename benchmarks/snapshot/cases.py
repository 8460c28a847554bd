"""The snapshot's cases. Each is a name, and a function that returns the named results."""

from functools import partial

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import skmeasure as sm

from ..common import category_designs, designs, regression_designs, survival_designs
from . import studies
from .results import fitted, inference, measure
from .studies import changed, general, surveyed

LF = "Landweber-Fridman"
WCS = "weighted corrected score"
CLASSIFIERS = {
    "naive": sm.NaiveClassifier,
    "calibration": sm.RegressionCalibrationClassifier,
    "refined calibration": sm.RefinedCalibrationClassifier,
    "simex": partial(sm.SimexClassifier, monte_carlo_tol=0.3),
    "conditional score": sm.ConditionalScoreClassifier,
    "augmented score": sm.AugmentedScoreClassifier,
    WCS: sm.WeightedCorrectedScoreClassifier,
    LF: sm.LandweberFridmanClassifier,
    "likelihood": sm.LikelihoodClassifier,
    "two-phase": sm.TwoPhaseClassifier,
}
REGRESSORS = {
    "naive": sm.NaiveRegressor,
    "calibration": sm.RegressionCalibrationRegressor,
    "simex": partial(sm.SimexRegressor, monte_carlo_tol=0.3),
    "corrected score": sm.CorrectedScoreRegressor,
    LF: sm.LandweberFridmanRegressor,
    "likelihood": sm.LikelihoodRegressor,
    "two-phase": sm.TwoPhaseRegressor,
}
RISK_SETS = ("naive", "calibration", "simex", "conditional_score")
#: For each kind of outcome, the estimator of each method.
ESTIMATORS = {
    "binary": CLASSIFIERS,
    "gaussian": REGRESSORS,
    "Poisson": REGRESSORS,
    "Cox": {m.replace("_", " "): partial(sm.CoxRegressor, method=m) for m in RISK_SETS},
    "matched sets": {
        m.replace("_", " "): partial(sm.ConditionalLogit, method=m) for m in RISK_SETS
    },
}
DRAWN = {"solver": "monte_carlo", "monte_carlo_tol": 0.3}


def build(outcome, method, study, **params):
    model = ESTIMATORS[outcome][method](**study.params, **params)
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    return model


def fit(outcome, method, study, **params):
    return build(outcome, method, study, **params).fit(study.X, study.y, **study.fit_params)


def fits(outcome, label, make_study, methods=None, **params):
    """A case for each method, or by default for all that take a stated error."""

    def run(method):
        study = make_study()
        return fitted(fit(outcome, method, study, **params), study.X)

    for method in methods or [name for name in ESTIMATORS[outcome] if name != "two-phase"]:
        yield f"{outcome}, {method}, {label}", partial(run, method)


def general_fits(outcome, error, setting, methods=None):
    study = partial(general, outcome, error, setting)
    return fits(outcome, f"{error}, {setting}", study, methods)


def every_method():
    """Each error and each setting occurs at least once. Their whole product would take minutes."""
    shared = [
        ("a variance", "linear"),
        ("replicates", "ridge, square"),
        ("validation", "weights, clusters, strata"),
        ("correlated errors", "ridge"),
    ]
    further = {
        "binary": [
            ("a variance", "square and interaction"),
            ("a variance", "probit, square"),
            ("a variance", "frequency cov_type"),
            ("no error", "square"),
            ("correlated errors", "product of noisy columns"),
            ("a reliability", "linearized cov_type"),
            ("a reliability", "cloglog"),
            ("a scaled error", "offset"),
            ("error bars", "square"),
            ("error bars", "ridge, weights, clusters"),
            ("replicates of two columns", "linear"),
            ("validation of two columns", "probit"),
            ("replicates and validation", "square"),
            ("Berkson error", "square"),
            ("a stated non-normal error", "linear"),
            ("missing readings", "weights"),
            ("a misclassified column", "ridge"),
        ],
        "gaussian": [
            ("error bars", "offset"),
            ("a reliability", "square and interaction"),
            ("Berkson error", "frequency cov_type"),
            ("a misclassified column", "linear"),
        ],
        "Poisson": [("error bars", "offset"), ("missing readings", "linearized cov_type")],
        "Cox": [
            ("a reliability", "entry, baseline groups"),
            ("error bars", "offset"),
            ("Berkson error", "frequency cov_type"),
            ("missing readings", "linearized cov_type"),
        ],
        "matched sets": [("error bars", "offset")],
    }
    for outcome, pairs in further.items():
        for error, setting in shared + pairs:
            yield from general_fits(outcome, error, setting)
    for outcome in ("binary", "Poisson", "Cox"):
        yield from fits(outcome, "separation, aliasing", partial(studies.separated, outcome))


def curves():
    for setting in ("spline curve", "steps curve", "function curve"):
        methods = ["calibration", "refined calibration", "simex", LF, "likelihood"]
        yield from general_fits("binary", "a variance", setting, methods)
    yield from general_fits("binary", "error bars", "spline curve", [LF, WCS])
    yield from general_fits("binary", "a variance", "spline curve of an exact column", [LF])
    yield from general_fits("gaussian", "a variance", "spline curve")
    yield from general_fits("Poisson", "a variance", "steps curve", ["calibration", "likelihood"])
    yield from general_fits("Cox", "a variance", "spline curve")


def solvers():
    """The other routes of each method, and the sizes at which binned and sampled rows come in."""
    routes = [
        (LF, "t = 4", "error bars", "linear", {"t": 4}),
        (LF, "independent", "a variance", "square", {"t": 3, "working_model": "independent"}),
        (
            LF,
            "deconvolved",
            "correlated errors",
            "square",
            {"t": 8, "working_model": "deconvolved"},
        ),
        (LF, "Monte-Carlo closed form", "a variance", "square and interaction", DRAWN),
        (LF, "Monte-Carlo chains", "replicates", "ridge, square", {"t": 1, **DRAWN}),
        (LF, "Monte-Carlo chains", "correlated errors", "probit", {"t": 2, **DRAWN}),
        ("simex", "rational extrapolant", "replicates", "square", {"extrapolant": "rational"}),
        ("simex", "linear extrapolant", "a variance", "linear", {"extrapolant": "linear"}),
        ("likelihood", "two components", "a variance", "square", {"n_components": 2}),
        ("refined calibration", "approximate", "a variance", "linear", {"approximate": True}),
    ]
    for method, route, error, setting, params in routes:
        study = partial(general, "binary", error, setting)
        yield from fits("binary", f"{route}, {error}, {setting}", study, [method], **params)
    yield from fits("binary", "5,000 rows, square", partial(designs.quadratic, 5000, 0))
    study = partial(general, "binary", "a variance", "linear", 60_000)
    yield from fits("binary", "60,000 rows", study, [LF, "calibration"])
    study = partial(designs.many_columns, 400, 0, squared=3, linear=1, shape="normal")
    yield from fits("binary", "three squares", study, [LF, "calibration"])
    study = partial(designs.quadratic, 300, 0, variance=1.5)
    yield from fits("binary", "a very large error", study, [LF, WCS, "augmented score"])


def hard_problems():
    """Samples that take the solvers and the standard errors off their usual paths."""
    study = partial(designs.many_columns, 500, 0, squared=0, linear=6)
    methods = ["calibration", "conditional score", WCS, LF]
    yield from fits("binary", "six noisy columns", study, methods)
    study = partial(designs.many_columns, 500, 0, squared=1, linear=7, shape="normal")
    yield from fits("binary", "eight noisy columns, square", study, [WCS, "augmented score"])
    study = partial(designs.many_columns, 150, 0, squared=2, variance=0.15, shape="normal")
    yield from fits("binary", "Monte-Carlo chains, two squares", study, [LF], t=1, **DRAWN)
    for curve, label in [("two steps", "steps curve"), ("5 knots", "spline curve")]:
        study = partial(designs.curved, 20_000, 0, curve)
        yield from fits("binary", f"20,000 rows, {label}", study, [LF])
    study = partial(designs.quadratic, 1500, 0, variance=0.8)
    yield from fits("binary", "a large error, square", study, [LF])
    study = partial(designs.quadratic, 200, 0, variance=0.2, link="probit")
    yield from fits(
        "binary",
        "Monte-Carlo chains, precise, probit",
        study,
        [LF],
        t=2,
        solver="monte_carlo",
        monte_carlo_tol=0.08,
    )
    yield from fits("binary", "complete separation", studies.wholly_separated, ["naive", LF])
    yield from fits("binary", "few events, weights, clusters", studies.few_events, ["naive", LF])
    for outcome in ("binary", "Cox"):
        study = partial(studies.outlying, outcome)
        yield from fits(outcome, "an outlier", study, ["calibration", "conditional score"])


def distributions():
    """The models for the true values, for error bars and for a continuous outcome."""
    methods = ["calibration", LF, "likelihood"]
    for by in ("group", "age"):
        study = partial(designs.unequal_spread, 1000, 0, by=by)
        yield from fits("binary", f"spread of X follows {by}", study, methods)
    for source in ("truth", "reading"):
        study = partial(designs.error_bars, 1000, 0, of=source, confounder=True)
        yield from fits("binary", f"error bars from the {source}", study, [*methods, WCS])
    for kind in ("overdispersed", "skewed residuals", "unequal residuals"):
        outcome = "Poisson" if kind == "overdispersed" else "gaussian"
        study = partial(regression_designs.curved, kind, "skewed", 600, 0)
        yield from fits(outcome, kind, study, ["corrected score", LF, "likelihood"])


def substudies():
    methods = ["calibration", LF, "likelihood"]
    words = {
        "biased by sex": "a bias that follows a covariate",
        "biased by the outcome": "a bias that follows the outcome",
        "mostly exact": "a mostly exact non-normal error",
        "growing": "an error that grows with the value",
        "external": "external validation",
        "reference": "two references",
        "drift": "replicates that drift",
        "unequal by sex": "a variance for each group",
        "slips": "replicates with a non-normal error",
    }
    for kind, label in words.items():
        study = partial(designs.substudy, kind, 1500, 0)
        yield from fits("binary", f"sub-study, {label}", study, methods)
        yield from fits(
            "binary",
            f"sub-study, {label}, weights, clusters, strata",
            lambda study=study: surveyed(study()),
            ["calibration"],
        )
    for kind in (
        "replicates whose variance follows the outcome",
        "replicates chosen by the outcome",
        "external replicates",
        "transported calibration",
        "error bars that follow the outcome",
        "one reference",
        "two readings and two references",
        "a stated differential error",
        "bias and variance by an auxiliary batch",
        "a bias selected from many columns",
        "a skewed non-normal error, rounded",
    ):
        yield from fits("binary", f"sub-study, {kind}", partial(studies.substudy, kind), methods)
    # These error models are slow to fit, so each has one method.
    study = partial(designs.substudy, "chosen by the reading", 1500, 0)
    yield from fits("binary", "sub-study, validation chosen by the reading", study, ["likelihood"])
    yield from fits(
        "binary",
        "sub-study, replicates chosen by the reading, weights, clusters, strata",
        lambda: surveyed(studies.substudy("replicates chosen by the reading")),
        ["calibration"],
    )
    yield from general_fits("binary", "replicates beside error bars", "linear", methods)
    for outcome, method in [("gaussian", "corrected score"), ("Cox", "conditional score")]:
        for kind in ("a stated differential error", "bias and variance by an auxiliary batch"):
            study = partial(studies.substudy, kind, outcome)
            yield from fits(outcome, f"sub-study, {kind}", study, [method])


def misclassification():
    for kind in category_designs.MISCLASSIFIED:
        study = partial(category_designs.misclassified, kind, 1200, 0)
        yield from fits("binary", f"misclassified, {kind}", study, [LF])
    for kind in ("10% validated", "outcome, 15% validated", "category and outcome"):
        study = partial(category_designs.misclassified, kind, 800, 0)
        yield from fits("binary", f"misclassified, {kind}, small", study, [WCS, "likelihood"])
        yield from fits(
            "binary",
            f"misclassified, {kind}, weights, clusters, strata",
            lambda study=study: surveyed(study()),
            ["conditional score"],
        )
    for kind in ("no noisy column", "transported calibration"):
        study = partial(studies.misclassified, kind)
        yield from fits("binary", f"misclassified, {kind}", study, [LF, "likelihood"])


def two_phases():
    for kind in category_designs.TWO_PHASES:
        label = "stated probabilities" if kind == "known probabilities" else f"estimated, {kind}"
        study = partial(category_designs.two_phases, kind, 1200, 0)
        yield from fits("binary", label, study, ["two-phase"])
    for outcome in ("binary", "gaussian", "Poisson"):
        for setting in ("ridge, square", "weights, clusters, strata", "offset"):
            yield from general_fits(outcome, "validation", setting, ["two-phase"])
    yield from general_fits("binary", "validation of two columns", "spline curve", ["two-phase"])


def survival():
    for setting in ("linear", "weights", "entry, baseline groups"):
        yield from fits("Cox", f"tied times, {setting}", partial(studies.tied_times, setting))
    yield from fits("binary", "person-periods", studies.person_periods, [LF])
    study = partial(survival_designs.careful_cases, "skewed", 600, 0)
    yield from fits("matched sets", "error bars that follow the outcome", study)


def pipelines():
    def run(outcome, method, error, setting, step):
        study = general(outcome, error, setting)
        if isinstance(step, StandardScaler | PCA):
            study = changed(study, study.X.drop(columns="site"))
        model = sm.make_pipeline(step, build(outcome, method, study))
        model.fit(study.X, study.y, **study.fit_params)
        effect = {"effect_table": lambda: sm.effect_table(model)}
        return fitted(model, study.X) | measure(effect)

    by_column = make_column_transformer(
        (StandardScaler(), ["a", "b"]), (OneHotEncoder(drop="first"), ["site"])
    )
    for outcome, method, error, setting, step in [
        ("binary", LF, "a variance", "square", StandardScaler()),
        ("binary", LF, "replicates", "square and interaction", by_column),
        ("binary", "likelihood", "Berkson error", "linear", StandardScaler()),
        ("binary", "calibration", "error bars", "spline curve", by_column),
        ("binary", WCS, "a misclassified column", "linear", by_column),
        ("binary", "conditional score", "correlated errors", "linear", PCA()),
        ("gaussian", "corrected score", "validation", "offset", by_column),
        ("Cox", "conditional score", "a reliability", "linear", StandardScaler()),
    ]:
        name = f"{outcome}, {method}, pipeline with {type(step).__name__}, {error}, {setting}"
        yield name, partial(run, outcome, method, error, setting, step)


def calibrator():
    def run(error):
        study = general("gaussian", error, "weights")
        model = sm.Calibrator(error_variance=study.params["error_variance"])
        model.fit(study.X, **study.fit_params)
        return measure({"calibrated values": lambda: model.transform(study.X[:20])})

    for error in ("correlated errors", "replicates and validation", "missing readings"):
        yield f"Calibrator, {error}", partial(run, error)


def effects(outcome, method, error, setting):
    """Every tool that reads one fitted model. A tool that does not apply is a refusal."""
    study = general(outcome, error, setting)
    model = fit(outcome, method, study)
    X, y, values = study.X, study.y, [-1.0, 0.0, 1.5]
    marginal = partial(sm.marginal_curve, model, X, "a", values, **study.fit_params)
    tools = {
        "summary": model.summary,
        "effect_table": lambda: sm.effect_table(model, {"a": "sd"}),
        "effect_curve": lambda: sm.effect_curve(model, "a", values),
        "effect_curve with a reference": lambda: sm.effect_curve(model, "a", reference=0.0),
        "odds_ratio": lambda: sm.odds_ratio(model, "a", 1.0, 0.0, at={"site": "q"}),
        "turning_point": lambda: sm.turning_point(model, "a"),
        "wald_test": lambda: sm.wald_test(model, "site"),
        "wald_test of curvature": lambda: sm.wald_test(model, "a", nonlinear=True),
        "marginal_curve": marginal,
        "marginal_curve with a reference": lambda: marginal(reference=0.5),
        "corrected_loss": lambda: model.corrected_loss(X, y),
        "true_density": lambda: model.true_density(X, "a", values),
        "readings": lambda: model.readings(X[:10]),
        "score": lambda: model.score(X, y),
    }
    return inference(model) | measure(tools)


def turning_spline():
    model = fit(
        "binary",
        "calibration",
        changed(designs.quadratic(1500, 0), quadratic=False),
        curves={"x": sm.Spline(4)},
    )
    return inference(model) | measure({"turning_point": lambda: sm.turning_point(model, "x")})


def survival_curves(method, setting):
    study = studies.tied_times(setting)
    model = fit("Cox", method, study)

    def at_times(predict):
        return [curve([1.0, 3.0, 6.0]) for curve in predict(study.X[:5])]

    return measure(
        {
            "survival": lambda: at_times(model.predict_survival_function),
            "exact survival": lambda: at_times(model.predict_survival_function_exact),
        }
    )


def bootstrap(outcome, method, make_study):
    study = make_study()
    model = build(outcome, method, study)
    result = sm.bootstrap(
        model, study.X, study.y, n_resamples=8, random_state=0, **study.fit_params
    )
    return measure({"resamples": lambda: result.samples, "summary": result.summary})


def refits(tool, error, setting):
    """The tools that fit a model several times."""
    study = general("binary", error, setting)
    X, y, design = study.X, study.y, study.fit_params
    model = build("binary", WCS, study)
    rates = {"sensitivities": [0.8, 0.9], "specificities": [0.95]}
    tools = {
        "sensitivity": lambda: sm.sensitivity(model, X, y, [0, 1, 1.5, 20], **design),
        "sensitivity to misclassification": lambda: sm.sensitivity(model, X, y, **rates),
        "compare": lambda: sm.compare([build("binary", "naive", study), model], X, y, **design),
        "likelihood_ratio_test": lambda: build("binary", "likelihood", study).likelihood_ratio_test(
            X, y, drop="b", **design
        ),
    }
    return measure({tool: tools[tool]})


def pool(setting):
    study = general("binary", "a variance", setting)
    tables = [study.X.assign(b=np.r_[np.roll(study.X.b[:40], k), study.X.b[40:]]) for k in range(3)]
    model = sm.pool([fit("binary", WCS, changed(study, table)) for table in tables])
    tools = {
        "summary": model.summary,
        "effect_table": lambda: sm.effect_table(model),
        "wald_test": lambda: sm.wald_test(model, "site"),
    }
    return inference(model) | measure(tools)


def tools():
    for case in [
        ("binary", LF, "a variance", "square and interaction"),
        ("binary", "likelihood", "correlated errors", "spline curve"),
        ("binary", WCS, "replicates and validation", "weights, clusters, strata"),
        ("binary", LF, "a misclassified column", "linear"),
        ("binary", "two-phase", "validation of two columns", "square"),
        ("gaussian", "corrected score", "correlated errors", "square"),
        ("Poisson", "corrected score", "error bars", "offset"),
        ("Cox", "conditional score", "a variance", "linear"),
        ("matched sets", "conditional score", "a variance", "linear"),
    ]:
        yield ", ".join([*case, "tools for effects, tests and losses"]), partial(effects, *case)
    yield "binary, calibration, spline curve, tools, turning_point", turning_spline
    for method in ("conditional score", "calibration"):
        for setting in ("weights", "entry, baseline groups"):
            name = f"Cox, {method}, {setting}, tools, survival curves"
            yield name, partial(survival_curves, method, setting)
    for outcome, method, error, setting in [
        ("binary", WCS, "replicates", "weights, clusters, strata"),
        ("gaussian", "corrected score", "a reliability", "frequency cov_type"),
        ("matched sets", "conditional score", "a variance", "linear"),
    ]:
        name = f"{outcome}, {method}, {error}, {setting}, tools, bootstrap"
        yield name, partial(bootstrap, outcome, method, partial(general, outcome, error, setting))
    external = partial(studies.substudy, "external replicates")
    name = f"binary, {WCS}, external replicates, tools, bootstrap"
    yield name, partial(bootstrap, "binary", WCS, external)
    for tool, error, setting in [
        ("sensitivity", "replicates", "square"),
        ("sensitivity to misclassification", "a misclassified column", "linear"),
        ("compare", "a variance", "weights"),
        ("likelihood_ratio_test", "a variance", "linear"),
        ("likelihood_ratio_test", "replicates", "weights, clusters, strata"),
    ]:
        yield f"binary, {error}, {setting}, tools, {tool}", partial(refits, tool, error, setting)
    for setting in ("square", "weights, clusters, strata"):
        yield f"binary, {WCS}, {setting}, tools, pool", partial(pool, setting)


def all_cases():
    cases = {}
    for group in (
        every_method,
        curves,
        solvers,
        hard_problems,
        distributions,
        substudies,
        misclassification,
        two_phases,
        survival,
        pipelines,
        calibrator,
        tools,
    ):
        for name, case in group():
            if name in cases:
                raise ValueError(f"Two cases are named {name!r}.")
            cases[name] = case
    return cases
