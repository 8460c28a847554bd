"""The text that public docstrings share, and the decorators that fill it in for ``help()``."""

import inspect
import re
import sys
from typing import Any, TypeVar

T = TypeVar("T")

_PARAMETERS = """
error_variance : float, sequence, matrix or dict
    A variance, never an SD: one number for every column, one a column, a covariance matrix,
    or a dict from column to number in which unlisted columns are exact. A
    :class:`Reliability`, :class:`Replicates`, :class:`PerRow`, :class:`Validation` or
    :class:`Reference` may stand for a number. So may :class:`Berkson` or a frozen SciPy
    distribution, in the methods that take them. :class:`Censored` and :class:`Multiplicative`
    wrap any of those. A category takes :class:`Misclassified` or :class:`Validation`. A column is
    a name or a position.
outcome_error : Misclassified or Validation, optional
    The misclassification of y, in the methods that take it. A column of true outcomes travels in X,
    and is not needed to predict. Predictions are then for the true outcome.
formula : str, optional
    A formula, as :func:`regress` takes it, in place of ``quadratic``, ``interactions``, ``curves``
    and ``offset``. X is then a table with the outcome and any other columns, and y is not needed.
design_columns : dict, optional
    With a formula: from "sample_weight", "clusters" or "strata" to the column of X that holds it.
auxiliary : list of columns, optional
    Columns of X, such as a batch, that serve only the error model. They get no coefficient.
subjects : str or int, optional
    The column of X that names each row's subject, in a table with several rows for each. Subjects
    are then the independent units, within any clusters. A reading that is copied down a subject's
    rows counts once, and one that changes is a new reading with its own error.
differential : {"auto", True, False}, default="auto"
    Whether the reading's bias may depend on the outcome, as recall bias does; for misclassification
    of the outcome, on every column. "auto" allows that wherever the sub-study can estimate it,
    except in calibration and for survival times. False states that it does not, which narrows the
    intervals, and is right if the reading was taken before the outcome. It is still tested.
data : data frame, optional
    The sub-study, if it is an external sample. It has these columns, and any exact ones, under the
    names that X gives them. It needs no outcome.
transport : {"error", "calibration"}, default="error"
    What is transportable from ``data``: the distribution of the reading given the true value, or
    the regression of the true value on the reading. The second needs a similar population.
offset : str or int, optional
    A column of X that is added to the linear predictor as it is, such as the logarithm of a count's
    person-years.
trials : str or int, optional
    With ``family="binomial"``, the column of X that holds each row's number of trials.
family : {"gaussian", "poisson", "binomial"}, default="gaussian"
    For a continuous outcome, whose mean is η; or for counts, whose mean is exp(η). For a
    binary y, "poisson" gives risk ratios. With "binomial", y counts successes whose log odds are η.
method : str, default="auto"
    "auto" takes "conditional_score", which needs straight lines and a normal error, or else
    "landweber_fridman", which also takes curves, misclassification and the other kinds of error.
    Both are consistent for any distribution of X. "calibration" and "simex" are approximate, and
    "naive" ignores the error.
return_array : bool, default=False
    Whether to give the curves' values at ``unique_times_``, and not functions.
quadratic : bool or list of columns, default=False
    The columns to square. True squares every column with more than two values.
interactions : list of pairs of columns, optional
    The products to add. Either column may be noisy. A pair crosses every term of a curve, and
    ``("sbp^2", "sex")`` crosses both sbp and its square.
curves : dict, optional
    From a column to a :class:`Spline`, :class:`Steps`, or a function from n values to an array of
    shape (n,) or (n, k). Those functions of the true value replace the column's linear term.
alpha : float, default=0
    The strength of the penalty. For the coefficients b of the standardised terms, the mean loss
    gains ``alpha * (l1_ratio * sum(abs(b)) + (1 - l1_ratio) * sum(b**2) / 2)``.
l1_ratio : float, default=0
    The share of the penalty that is L1: 0 is the ridge, and 1 the lasso. Above 0, some coefficients
    are exactly zero, and the fit has no standard errors and no stabilising penalty.
stabilize : bool, default=True
    Whether a consistent method's equation gets a small penalty, of order 1 / n, on the variance
    that the error adds to η. It gives small samples an estimate, and where they say little, an
    interval that inverts the score test. False solves the published equation, as an integer ``t``
    does. Calibration, SIMEX, the two-phase fit and the naive fit have no such penalty.
link : {"logit", "probit", "cloglog"}, default="logit"
    The distribution function that turns the linear predictor η into a probability. The last gives
    hazard ratios, on the rows of :func:`person_periods`.
ordinal : bool, default=False
    Whether more than two classes are grades, with a cumulative model for P(y > k) whose slopes are
    the same at every cut. Their order is a categorical's declared one, or else the sorted one.
class_weight : dict or "balanced", optional
    As in scikit-learn. It reweights the outcome model, and so its intercepts and predictions. The
    error model and the distribution of X stay those of the sample.
outcome : label, optional
    For a y of more than two classes, the one to report. An effect is that on its odds against the
    reference class or, for grades, on the odds of exceeding it.
max_iter : int, default=500
    The most iterations of one search for a root.
tol : float, default=1e-8
    The search stops when the linear predictor is this close to the solution's.
waive : list of str, optional
    The names of checks to turn off, as their refusals give them. The summary lists them.
monte_carlo_tol : float, default=0.05
    Draws are added until every Monte-Carlo error is below this many standard errors.
n_jobs : int, optional
    The number of joblib workers. It does not change the result.
random_state : int, RandomState or None, default=None
    The seed of the draws. Give an integer to repeat them.
verbose : bool, default=False
    Whether to show progress, on one line of the standard error stream.
X : data frame or array of shape (n_rows, n_columns)
    The readings, and any columns that ``error_variance`` names. Text becomes dummies.
y : array of shape (n_rows,)
    For a classifier, the classes. Of two, the one that sorts last is the event. For a regressor,
    numbers. For :class:`CoxRegressor`, two columns: the time and the event. A model with a formula
    needs none.
sample_weight : array of shape (n_rows,), optional
    Sampling weights, whose scale does not matter; or counts, with ``cov_type="frequency"``.
clusters : array of shape (n_rows,), optional
    Labels of the groups within which rows may be dependent, such as a survey's sampling units.
strata : array of shape (n_rows,), optional
    A survey's strata. Cluster labels are read within them.
cov_type : {"auto", "linearized", "frequency"}, default="auto"
    "auto" corrects for leverage, and uses a t distribution, wherever there are weights, clusters or
    strata, and for a corrected continuous y. "linearized" is the convention of R's survey package.
    "frequency" reads ``sample_weight`` as counts of identical subjects.
level : float, default=0.95
    The confidence level of the intervals.
model : estimator or pipeline
    One of skmeasure's estimators, or a pipeline from :func:`make_pipeline`. An effect or a test
    also takes what :func:`pool` gives.
column : str or int
    The covariate's name or position.
at : dict, optional
    Values or levels of other columns. The rest are held at their means.
term : str, optional
    The coefficient to draw. By default, the first after any intercept.
ax : matplotlib Axes, optional
    Where to draw. By default, on a new figure.
**params : dict
    Metadata, as :class:`~sklearn.pipeline.Pipeline` takes it.
"""

_NEW_ROWS = """
X : data frame or array of shape (n_rows, n_columns)
    Rows with the training columns, measured as the training rows were.
"""

_TRUE_VALUES = """
X : data frame or array
    The training columns; or one column for each predictor, any offset and any baseline's group.
"""

_SOURCES = {
    "Tsiatis": "A. A. Tsiatis, *Robust regression estimator for a semiparametric measurement\n"
    "error model with multiple covariates using Monte-Carlo methods*.",
    "Stoklosa": "J. Stoklosa, with W.-H. Hwang, Y.-H. Huang and E. Furlan, *On quadratic logistic\n"
    "regression models when predictor variables are subject to measurement error* (slides).",
    "Robins": "J. M. Robins, A. Rotnitzky and L. P. Zhao (1994), Estimation of regression\n"
    "coefficients when some regressors are not always observed, *JASA* 89, 846-866.",
    "Carroll": "R. J. Carroll, D. Ruppert, L. A. Stefanski and C. M. Crainiceanu (2006),\n"
    "*Measurement Error in Nonlinear Models*, second edition, Chapman & Hall/CRC.",
}

_SECTION_ORDER = [
    "Parameters",
    "Attributes",
    "Returns",
    "Raises",
    "Notes",
    "References",
    "Examples",
]


def documented(target: T) -> T:
    """Complete a docstring, in the order of the signature.

    It gains the parameters that it leaves out, the parameters and attributes that its bases
    describe, and the full text of each reference that it names in braces.
    """
    return _complete(target, _PARAMETERS)


def documented_for_new_rows(method: T) -> T:
    """Complete the docstring of a method whose X holds new readings."""
    return _complete(method, _PARAMETERS + _NEW_ROWS)


def documented_for_true_values(method: T) -> T:
    """Complete the docstring of a method whose X holds true values."""
    return _complete(method, _PARAMETERS + _TRUE_VALUES)


def documented_like(original: Any, method: T) -> T:
    """Give a method the opening text and the Returns section of another."""
    sections = _sections(original.__doc__)
    method.__doc__ = _joined({"": sections[""], "Returns": sections.get("Returns", "")})
    return documented(method)


def _complete(target: Any, shared_parameters: str) -> Any:
    if sys.flags.optimize > 1:  # There are no docstrings.
        return target
    parameters = _entries(shared_parameters)
    attributes: dict[str, str] = {}
    for source in reversed(getattr(target, "__mro__", [target])):
        if source.__module__.startswith(__package__):
            inherited = _sections(source.__doc__)
            parameters |= _entries(inherited.get("Parameters", ""))
            attributes |= _entries(inherited.get("Attributes", ""))
    names = [name for name in inspect.signature(target).parameters if name not in ("self", "cls")]
    sections = _sections(target.__doc__)
    sections["Parameters"] = "\n".join(parameters[name] for name in names)
    sections["Attributes"] = "\n".join(attributes.values())
    sections["References"] = sections.get("References", "").format(**_SOURCES)
    target.__doc__ = _joined(sections)
    return target


def _sections(docstring: str | None) -> dict[str, str]:
    """Split a docstring by the titles of its sections. The opening text has the title ""."""
    pieces = ["", *re.split(r"\n\n(\w+)\n-+\n", inspect.cleandoc(docstring or ""))]
    return dict(zip(pieces[::2], pieces[1::2], strict=True))


def _joined(sections: dict[str, str]) -> str:
    titles = filter(sections.get, _SECTION_ORDER)
    titled = [f"{title}\n{'-' * len(title)}\n{sections[title]}" for title in titles]
    return "\n\n".join([sections[""], *titled]) + "\n"


def _entries(section: str) -> dict[str, str]:
    """Split a list of parameters or attributes by their names."""
    entries = filter(None, re.split(r"\n(?=\S)", section.strip()))
    return {entry.split(" : ")[0].lstrip("*"): entry.rstrip() for entry in entries}
