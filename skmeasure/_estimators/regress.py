"""``regress``, which picks the estimator for a formula and fits it."""

from typing import Any

from .._docstrings import documented
from .._formula.parsing import read_sides
from .._input.survey_design import DESIGN
from .._methods import METHODS
from .._text import listing
from .base import MeasurementErrorEstimator
from .classifier import MeasurementErrorClassifier
from .cox import CoxRegressor
from .formula_advice import restate_for_regress
from .matched import ConditionalLogit
from .parameters import require_one_of
from .regressor import MeasurementErrorRegressor
from .risk_sets import RiskSetModel
from .support import estimator_kinds, method_name

FAMILIES = ("gaussian", "binomial", "poisson", "multinomial", "ordinal", "cox")
_IMPLIED_FAMILIES = {"Surv": "cox", "cbind": "binomial"}
#: What R and statsmodels call some arguments, and what to do here.
_FOREIGN = {
    "weights": "Pass sampling weights as sample_weight; for counts, add cov_type='frequency'.",
    "cluster": "Pass clusters.",
    "subset": "Select the rows of data or, in a survey, give the others a sample_weight of 0.",
    "exposure": "Add offset(log(time)) to the formula.",
}


@documented
def regress(
    formula: str,
    data: Any,
    error_variance: Any = None,
    *,
    family: str | None = None,
    method: str = "auto",
    sample_weight: Any = None,
    clusters: Any = None,
    strata: Any = None,
    **parameters: Any,
) -> Any:
    """Fit the model of an R-style formula, corrected for the error in its covariates.

    A name in the formula stands for the true value, so ``log(x)`` is the logarithm of that. Rows
    with a gap are left out, and keep their place in a survey's design. Those that lack only a noisy
    column's reading are kept if ``method`` names one that takes them, or if the outcome predicts
    which they are. It needs the ``formula`` extra.

    Parameters
    ----------
    formula : str
        Such as ``"chd ~ spline(sbp, 4) + age * sex"``. It takes ``*``, ``:``, ``.``, ``C()``,
        ``I()``, NumPy's functions, ``spline()``, ``steps()``, ``offset()`` and ``strata()``, with
        ``Surv()`` or ``cbind()`` on the left.
    data : data frame
        The table. Columns that nothing names are ignored.
    error_variance : dict, optional
        From a predictor's name to its error, in the column's own units, as an estimator takes it.
        Columns that it leaves out are exact. One number is for every predictor.
    family : {"gaussian", "binomial", "poisson", "multinomial", "ordinal", "cox"}, optional
        By default "gaussian", unless the left side is ``Surv()`` or ``cbind()``. With ``strata()``,
        "binomial" is the conditional logit.
    method : str, default="auto"
        A value of ``method_``, such as "likelihood", "simex" or "naive". "auto" takes the first
        consistent method that can fit the study.
    sample_weight : str or array of shape (n_rows,), optional
        Sampling weights. The model remembers a column's name, so no tool needs it again.
    clusters : str or array of shape (n_rows,), optional
        The groups within which rows may be dependent, such as a survey's sampling units.
    strata : str, list of str, or array of shape (n_rows,), optional
        A survey's strata. Those of a Cox model are ``strata()`` in the formula.
    **parameters : dict
        Other parameters of the estimator, such as ``subjects``, ``link`` or ``waive``.

    Returns
    -------
    estimator
        Fitted, with the parameter ``formula``. Its methods and every tool take ``data`` as X, and
        need no y.

    Examples
    --------
    The true coefficients are 1 and −0.3.

    >>> import pandas as pd
    >>> import skmeasure as sm
    >>> sample = sm.datasets.make_stoklosa(20_000, distribution="skewed", random_state=0)
    >>> data = pd.DataFrame({"x": sample.data[:, 0], "y": sample.target})
    >>> model = sm.regress("y ~ x + I(x**2)", data, {"x": 0.3}, family="binomial")
    >>> model.term_names_, model.coef_.round(2)
    (['x', 'x^2'], array([[ 1.01, -0.3 ]]))
    """
    left, right = read_sides(formula)
    family = _IMPLIED_FAMILIES.get(left.function, "gaussian") if family is None else family
    require_one_of(FAMILIES, "family", family)
    has_trials = left.function == "cbind" or parameters.get("trials") is not None
    has_sets = "sets" in parameters or any(
        piece.partition("(")[0].strip() == "strata" for piece in right
    )
    model = _with_method(_estimator(family, has_trials, has_sets), method)
    for name in parameters.keys() - model.get_params().keys():
        advice = _FOREIGN.get(name, "A method's own options need that method=.")
        raise TypeError(f"{type(model).__name__} has no parameter {name!r}. {advice}")

    design = dict(zip(DESIGN, (sample_weight, clusters, strata), strict=True))
    named = {key: value for key, value in design.items() if _names_columns(value, data)}
    model.set_params(formula=formula, error_variance=error_variance, design_columns=named or None)
    model.set_params(**parameters)
    try:
        model.fit(data, **{key: value for key, value in design.items() if key not in named})
    except ValueError as error:
        restate_for_regress(error)
        raise
    classes = model.classes_.tolist() if isinstance(model, MeasurementErrorClassifier) else []
    if family == "binomial" and len(classes) > 2:
        event = 1 if 1 in classes else classes[-1]
        raise ValueError(
            f"family='binomial' needs two classes, but {left.text} has {listing(classes)}. Put NaN "
            "in place of any code for a missing outcome. Otherwise name the event, as in "
            f"I({left.text} == {event!r}), or use family='multinomial' or 'ordinal'."
        )
    return model


def _estimator(family: str, has_trials: bool, has_sets: bool) -> MeasurementErrorEstimator:
    if family == "cox":
        return CoxRegressor()
    if family == "binomial" and has_sets:
        return ConditionalLogit()
    if family in ("gaussian", "poisson") or (family == "binomial" and has_trials):
        return MeasurementErrorRegressor(family=family)
    return MeasurementErrorClassifier(ordinal=family == "ordinal")


def _with_method(model: MeasurementErrorEstimator, method: str) -> MeasurementErrorEstimator:
    if isinstance(model, RiskSetModel):
        return model.set_params(
            method="calibration" if method == "regression_calibration" else method
        )
    kind = model._kind
    methods = {method_name(m, kind): m for m in METHODS if kind in estimator_kinds(m)}
    method = "regression_calibration" if method == "calibration" else method
    require_one_of(("auto", *methods), "method", method)
    return model if method == "auto" else model._with_method(methods[method])


def _names_columns(value: Any, data: Any) -> bool:
    """Tell a name, or a list of names, from a list with a label for each row."""
    if not isinstance(value, list):
        return isinstance(value, str)
    return len(value) != len(data) and all(isinstance(each, str) for each in value)
