"""Any finite table gives a finite fit or a clear error."""

import warnings

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

import skmeasure as sm
from skmeasure._checks import NAMES

from ..support import ESTIMATORS

SHAPES = {
    "normal": lambda rng, n: rng.standard_normal(n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "lognormal": lambda rng, n: np.exp(2 * rng.standard_normal(n)),
    "counts": lambda rng, n: rng.poisson(1, n),
    "dummy": lambda rng, n: rng.random(n) < 0.1,
    "constant": lambda rng, n: np.ones(n),
    "sentinel": lambda rng, n: np.where(rng.random(n) < 0.03, 9999, rng.standard_normal(n)),
}


@settings(max_examples=400)
@given(
    cls=st.sampled_from(ESTIMATORS),
    seed=st.integers(0, 10_000),
    n=st.sampled_from([2, 5, 12, 40, 150]),
    shapes=st.lists(st.sampled_from(list(SHAPES)), min_size=1, max_size=3),
    scale=st.sampled_from([1e-8, 1.0, 1e8]),
    share=st.sampled_from([0, 1e-7, 0.05, 0.3, 0.9]),
    effect=st.sampled_from([0, 1, 10]),
    quadratic=st.booleans(),
    per_row=st.booleans(),
    waive=st.sampled_from([(), NAMES]),
    alpha=st.sampled_from([0, 0, 0.01]),
)
def test_a_finite_fit_or_a_clear_error(
    cls, seed, n, shapes, scale, share, effect, quadratic, per_row, waive, alpha
):
    rng = np.random.default_rng(seed)
    X = np.column_stack([SHAPES[shape](rng, n) for shape in shapes]).astype(float)
    y = effect * X[:, 0] + rng.logistic(size=n) > 0
    X *= scale
    error = share * X[:, 0].var()
    if per_row:
        X, error = np.column_stack([X, error * rng.exponential(size=n)]), sm.PerRow(-1)
    model, before = (
        cls(error_variance={0: error}, quadratic=quadratic, alpha=alpha, waive=waive),
        X.copy(),
    )
    refusal = None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", sm.MeasurementWarning)
        try:
            model.fit(X, y)
        except ValueError as caught:
            refusal = caught
    np.testing.assert_array_equal(X, before)
    if refusal is not None:
        # Ours name a cause and a next step; NumPy's are one clause.
        assert type(refusal) in (ValueError, sm.NoSolutionError, sm.FailedCheckError)
        assert str(refusal).count(". ") >= 1
        return
    assert np.isfinite(model.coef_).all()
    assert np.isfinite(model.predict_proba(X)).all()
    assert not (model.converged_ and np.isinf(model.standard_errors_).any())
    assert "estimate" in str(model.summary())
