"""Matched sets with several cases, against enumeration, statsmodels and known coefficients."""

import warnings
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.discrete.discrete_model import Logit

import skmeasure as sm
from benchmarks.common.harness import fit
from benchmarks.common.survival_designs import COEF, careful_cases, several_cases
from skmeasure._model.matched_likelihood import MatchedLikelihood
from skmeasure._model.partial_likelihood import EfronLikelihood, Shift
from skmeasure._model.risk_sets import FollowUp, RiskSets
from skmeasure._numerics.conditional_bernoulli import ConditionalBernoulli

Matched = sm.ConditionalLogit
#: The numbers of rows and of cases, with sets that lack a case or a control.
SHAPES = [(2, 1), (6, 2), (7, 2), (3, 3), (7, 5), (1, 0), (9, 4), (8, 4), (4, 0), (5, 4), (6, 1)]


def laid_out(shapes):
    groups = np.repeat(np.arange(len(shapes)), [n for n, _ in shapes])
    return groups, np.concatenate([np.arange(n) < k for n, k in shapes])


def subsets(n, k):
    return np.array([np.isin(np.arange(n), each) for each in combinations(range(n), k)])


def likelihood(cls, groups, y, coef, terms, variances, weights=None):
    """The error is in the term after the intercept."""
    n = len(y)
    follow_up = FollowUp(np.zeros(n), np.ones(n), groups, np.unique(groups), True)
    sets = RiskSets.of(follow_up, y, np.ones(n) if weights is None else weights)
    shift = Shift(np.array([1]), np.full((1, n), coef[1] * variances))
    return cls(sets, coef, terms, coef @ terms, shift)


def random_terms(n):
    generator = np.random.default_rng(0)
    return np.vstack([np.ones(n), generator.normal(size=(2, n))]), generator.uniform(0.1, 0.5, n)


@pytest.mark.parametrize("spread", [0, 1, 30, 2000])
def test_the_recursion_is_the_sum_over_subsets(spread):
    groups, y = laid_out(SHAPES)
    generator = np.random.default_rng(0)
    log_odds, values = generator.normal(500, spread, len(y)), generator.normal(size=(2, len(y)))
    choice = ConditionalBernoulli.of(groups, y, np.ones(len(y), bool))
    probabilities, logs = choice.evaluate(log_odds)
    products = choice.times_covariance(values, log_odds)
    for j, shape in enumerate(SHAPES):
        rows, chosen = groups == j, subsets(*shape)
        log_masses = special.log_softmax(chosen @ log_odds[rows])
        mean = np.exp(log_masses) @ chosen
        covariance = (chosen - mean).T * np.exp(log_masses) @ (chosen - mean)
        assert_allclose(probabilities[rows], mean, atol=1e-11)
        assert_allclose(products[:, rows], values[:, rows] @ covariance, atol=1e-11)
        assert_allclose(logs[rows].sum(), log_masses[0], atol=1e-9)


def test_a_set_whose_polynomials_overflow_is_noncentral_hypergeometric():
    groups, y = laid_out([(1500, 700)])
    exposed = 1.0 * (np.arange(1500) % 3 == 0)
    choice = ConditionalBernoulli.of(groups, y, np.ones(1500, bool))
    counts = np.arange(501)
    logs = stats.hypergeom.logpmf(counts, 1500, 500, 700) + 2 * counts
    mean = special.softmax(logs) @ counts
    variance = special.softmax(logs) @ (counts - mean) ** 2
    assert_allclose(choice.evaluate(2 * exposed)[0] @ exposed, mean, 1e-10)
    assert_allclose(choice.times_covariance(exposed[None], 2 * exposed) @ exposed, variance, 1e-9)


def test_one_case_a_set_gives_coxs_likelihood():
    groups, y = laid_out([(2, 1), (5, 1), (3, 0), (9, 1)])
    given = groups, y, np.array([0, 0.8, -0.4]), *random_terms(len(y)), 1.0 + groups
    exact, cox = likelihood(MatchedLikelihood, *given), likelihood(EfronLikelihood, *given)
    for name in ("score", "information", "expected_before_event", "compensator_score"):
        assert_allclose(getattr(exact, name), getattr(cox, name), atol=1e-12)
    assert_allclose(
        *(np.add.reduceat(each.residuals, [0, 2, 7], 1) for each in (exact, cox)), 0, 1e-12
    )


def test_the_jacobian_is_the_scores_difference():
    groups, y = laid_out(SHAPES)
    coef, (terms, variances) = np.array([0, 0.8, -0.4]), random_terms(len(y))

    def at(coef):
        return likelihood(MatchedLikelihood, groups, y, coef, terms, variances, 1.0 + groups)

    jacobian = -at(coef).information
    jacobian[1, 1] += at(coef).expected_before_event @ variances
    differences = [(at(coef + h).score - at(coef - h).score) / 2e-5 for h in 1e-5 * np.eye(3)]
    assert_allclose(jacobian, np.transpose(differences), atol=1e-6)
    assert_allclose(at(coef).residuals.sum(axis=1), at(coef).score, atol=1e-12)


def test_the_score_has_mean_zero_given_the_true_values():
    x, z = np.array([[-1, 0.3, 0.5, 2], [1, 0, -1, 0.5]])
    coef, variances = np.array([0, 0.8, -0.4]), np.array([0.1, 0.2, 0.3, 0.4])
    nodes, masses = special.roots_hermitenorm(8)
    chosen = subsets(4, 2)
    # Each choice of the cases, with each node of the four errors, is a set with its probability.
    errors = np.array(list(product(nodes, repeat=4))) * variances**0.5
    masses = np.prod(list(product(masses / masses.sum(), repeat=4)), axis=1)
    weights = np.outer(special.softmax(chosen @ (coef[1:] @ [x, z])), masses).repeat(4)
    n = len(weights)
    terms = np.array([np.ones(n), np.resize(x + errors, n), np.resize(z, n)])
    given = np.arange(n) // 4, chosen.repeat(len(masses), axis=0).ravel(), coef, terms
    corrected = likelihood(MatchedLikelihood, *given, np.resize(variances, n), weights)
    assert np.abs(corrected.score).max() < 1e-7
    assert abs(likelihood(MatchedLikelihood, *given, 0, weights).score[1]) > 0.05


def families(n=600, seed=0):
    """Sets of any size with any number of cases, in no order, and one set of 60 or so."""
    generator = np.random.default_rng(seed)
    sets = np.maximum(generator.integers(n // 5, size=n), 11)
    x, z = generator.normal(size=(2, n))
    y = generator.random(n) < special.expit(x + 0.5 * z + np.sin(sets))
    return pd.DataFrame({"x": x, "z": z, "set": sets}), y


def test_without_error_the_fit_is_statsmodels():
    X, y = families()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        reference = ConditionalLogit(y * 1, X[["x", "z"]], groups=X["set"]).fit(method="newton")
    model = Matched(sets="set", method="naive").fit(X, y)
    assert_allclose(model.coef_, reference.params, 1e-6)
    assert_allclose(model.standard_errors_, reference.bse, 0.2)
    n_sets = (pd.Series(y).groupby(X["set"]).nunique() == 2).sum()
    assert f"of which {n_sets} have a case" in " ".join(str(model.summary()).split())
    pairs = X.assign(risk=model.predict(X))
    pairs = pairs[y].merge(pairs[~y], on="set")
    assert_allclose(model.score(X, y), (pairs.risk_x > pairs.risk_y).mean())


@pytest.mark.parametrize("method", ["conditional_score", "calibration"])
def test_exchanging_cases_and_controls_reverses_the_signs(method):
    X, y = families()
    first, second = (
        Matched(error_variance={"x": 0.1}, sets="set", method=method, stabilize=False).fit(X, each)
        for each in (y, ~y)
    )
    assert_allclose(first.coef_, -second.coef_, 1e-5)
    assert_allclose(first.covariance_, second.covariance_, 1e-4)


def test_a_weight_is_a_repeated_set():
    X, y = families()
    twice = (X["set"] % 2 == 0).to_numpy()
    repeated = pd.concat([X, X[twice].assign(set=X["set"] + 1000)])
    model = Matched(error_variance={"x": 0.1}, sets="set", stabilize=False)
    expected = model.fit(repeated, np.append(y, y[twice])).coef_
    assert_allclose(model.fit(X, y, 1 + twice).coef_, expected, 1e-6)


def test_two_cases_a_set_are_corrected():
    data = sm.datasets.make_matched(2000, n_cases=2, random_state=0)
    assert (data.target.reshape(-1, 6).sum(axis=1) == 2).all()
    model = Matched(error_variance={0: 0.3}, sets=2).fit(data.data, data.target)
    assert (np.abs(model.coef_ - data.coef) < 3.5 * model.standard_errors_).all()
    assert model.naive_estimates_[0] < 1 - 5 * model.standard_errors_[0]


def test_differential_error_takes_the_pairwise_score():
    model = fit(Matched, careful_cases("skewed", 6000, 0, several_cases))
    assert "Pairwise" in str(model.summary())
    assert (np.abs(model.coef_ - COEF) < 3.5 * model.standard_errors_).all()


def test_redundant_and_separating_terms():
    X, y = families()
    model = Matched(error_variance={"x": 0.1}, sets="set", stabilize=False)
    notes = model.fit(X.assign(age=X["set"] % 7, shifted=X.z + X["set"]), y).summary()["note"]
    assert notes.tolist() == ["", "", "redundant", "redundant"]
    for marked in (y & (X.index < 60), ~y & (X.index < 60)):
        with pytest.warns(match="'marked' separates"):
            slopes = model.fit(X.assign(marked=marked), y).coef_[:2]
        assert_allclose(slopes, model.fit(X[~marked], y[~marked]).coef_, 1e-5)
    with pytest.warns(match="'leak' separates"):
        model.fit(X.assign(leak=y + X["set"]), y)


def test_backward_cases_are_refused_until_they_are_confirmed():
    study = several_cases("normal", 300, 0, size=3)
    with pytest.raises(sm.FailedCheckError, match="100 sets have several cases") as refusal:
        fit(Matched, study)
    names = {"np": np, "y": study.y}
    exec(refusal.value.mend, names)
    assert (names["y"] != study.y).all()
    waived = fit(Matched, study, waive=["cases"])
    study.y = np.where(study.y, "case", "control")
    assert_allclose(fit(Matched, study).coef_, waived.coef_)


def test_the_rows_of_a_few_large_sets_are_the_units():
    study = several_cases("normal", 600, 0, size=100, n_cases=50)
    X, y = study.X, study.y
    model = Matched(sets="set", method="naive").fit(X, y)
    # In sets this large, the model with an intercept for each is nearly the same.
    reference = Logit(y, pd.get_dummies(X, columns=["set"], dtype=float)).fit(
        disp=0, cov_type="HC0"
    )
    assert_allclose(model.standard_errors_, reference.bse[:2], 0.03)
    assert model.degrees_of_freedom_.min() > 100
    assert sm.bootstrap(model, X, y, n_resamples=2, random_state=0).df.max() == 5
    assert model.fit(X, y, clusters=X["set"]).degrees_of_freedom_.max() <= 5
    with pytest.raises(ValueError, match="only one set"):
        model.fit(X[:100], y[:100])
