"""What many public docstrings say alike, written once and filled in, so that help() has it all."""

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
    distribution, in the methods that take them. A category takes :class:`Misclassified` or
    :class:`Validation`. A column is a name or a position.
outcome_error : Misclassified or Validation, optional
    The misclassification of y, in the methods that take it. A column of true outcomes travels in X,
    and is not needed to predict. Predictions are then for the true outcome.
auxiliary : list of columns, optional
    Columns of X, such as a batch, that serve only the error model. They get no coefficient.
differential : bool, default=False
    Whether the bias follows the outcome, as recall bias does; for the outcome's own errors, whether
    they follow every column. If not, that is still modelled where the sub-study shows it clearly.
data : data frame, optional
    The sub-study, if it is another sample. It has these columns, and any exact ones, under the
    names that X gives them. It needs no outcome.
transport : {"error", "calibration"}, default="error"
    What carries over from ``data``: the law of the reading given the truth, or the regression of
    the truth on the reading. The second is right only for a like population.
offset : str or int, optional
    A column of X that is added to the linear predictor as it is, such as the logarithm of a count's
    person-years.
family : {"gaussian", "poisson"}, default="gaussian"
    For a continuous outcome, whose mean is η; or for counts, whose mean is exp(η).
method : {"conditional_score", "calibration", "simex", "naive"}, default="conditional_score"
    The first is consistent for any law of X, and takes no square or curve of a noisy column. The
    next two take them, and are approximate.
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
    The ridge penalty: ``alpha / 2`` times the sum of the squared coefficients of the
    standardised terms is added to the mean loss.
link : {"logit", "probit", "cloglog"}, default="logit"
    The distribution function that turns the linear predictor η into a probability. The last gives
    hazard ratios, on the rows of :func:`person_periods`.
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
    For a classifier, two classes, of which the one that sorts last is the event. For a regressor,
    numbers. For :class:`CoxRegressor`, two columns: the time and the event.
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

_ORDER = ["Parameters", "Attributes", "Returns", "Raises", "Notes", "References", "Examples"]


def _sections(text: str | None) -> dict[str, str]:
    """By title; the opening text has none."""
    parts = ["", *re.split(r"\n\n(\w+)\n-+\n", inspect.cleandoc(text or ""))]
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _entries(section: str) -> dict[str, str]:
    return {e.split(" : ")[0].lstrip("*"): e for e in re.split(r"\n(?=\S)", section.strip()) if e}


def documented(target: T) -> T:
    """Add the parameters that a docstring leaves out, its bases' attributes, and its sources."""
    subject: Any = target
    if sys.flags.optimize > 1:  # There are no docstrings.
        return target
    sections = _sections(subject.__doc__)
    known = _entries(_PARAMETERS) | _entries(sections.get("Parameters", ""))
    names = [name for name in inspect.signature(subject).parameters if name not in ("self", "cls")]
    sections["Parameters"] = "\n".join(known[name] for name in names)
    attributes: dict[str, str] = {}
    for each in reversed(getattr(subject, "__mro__", ())):
        if each.__module__.startswith(__package__):
            attributes |= _entries(_sections(each.__doc__).get("Attributes", ""))
    sections["Attributes"] = "\n".join(attributes.values())
    sections["References"] = sections.get("References", "").format(**_SOURCES)
    titled = [
        f"{title}\n{'-' * len(title)}\n{sections[title]}" for title in _ORDER if sections.get(title)
    ]
    subject.__doc__ = "\n\n".join([sections[""], *titled]) + "\n"
    return target
