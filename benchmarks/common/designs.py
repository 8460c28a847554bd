"""Simulated studies beyond the papers' own. The tests use them too."""

import numpy as np
import pandas as pd
from scipy import special
from sklearn.utils import Bunch

from skmeasure import Berkson, PerRow, Reference, Reliability, Replicates, Spline, Steps, Validation

COEF = np.array([0.5, 1.0, -0.3])
ROUTES = ("replicates", "validation", "per row", "reliability", "clusters")
SUBSTUDIES = (
    "simple",
    "biased by sex",
    "biased by the outcome",
    "mostly exact",
    "growing",
    "chosen by the reading",
    "external",
    "reference",
    "published",
    "drift",
    "unequal by sex",
    "slips",
)
SHAPES = ("normal", "skewed", "heavy", "uniform", "bimodal", "lognormal")
LOGNORMAL_SD = np.sqrt(np.expm1(0.36) * np.exp(0.36))
#: Each curve, and its coefficients.
CURVES = {
    "3 knots": (Spline([-1.1, -0.1, 1.3]), [1.0, -1.0]),
    "4 knots": (Spline([-1.1, -0.4, 0.3, 1.6]), [-0.5, 3.0, -6.0]),
    "5 knots": (Spline([-1.1, -0.6, -0.1, 0.5, 1.6]), [0.8, -2.0, 5.0, -3.0]),
    "two steps": (Steps([-0.3, 0.7]), [0.6, 1.3]),
    "exp": (np.exp, [0.5]),
}


def draw(generator, shape, size):
    """Values with mean 0 and variance 1."""
    if shape == "skewed":
        return (generator.chisquare(3, size) - 3) / np.sqrt(6)
    if shape == "heavy":
        return generator.standard_t(5, size) * np.sqrt(0.6)
    if shape == "uniform":
        return generator.uniform(-1, 1, size) * np.sqrt(3)
    if shape == "bimodal":
        return 0.9 * generator.choice([-1, 1], size) + np.sqrt(0.19) * generator.normal(size=size)
    if shape == "lognormal":
        return (generator.lognormal(0, 0.6, size) - np.exp(0.18)) / LOGNORMAL_SD
    return generator.standard_normal(size)


def outcomes(generator, eta, link="logit"):
    probability = special.expit(eta) if link == "logit" else special.ndtr(eta)
    return (generator.random(len(eta)) < probability).astype(int)


def quadratic(n, seed, shape="skewed", variance=0.3, link="logit", berkson=False):
    """The coefficients of Stoklosa and colleagues, with other errors and links."""
    generator = np.random.default_rng(seed)
    x = draw(generator, shape, n)
    w = x + np.sqrt(variance) * generator.standard_normal(n)
    if berkson:
        x, w = w, x
    y = outcomes(generator, COEF @ [x**0, x, x**2], link)
    error = Berkson(variance) if berkson else variance
    params = {"error_variance": {"x": error}, "quadratic": ["x"], "link": link}
    return Bunch(X=pd.DataFrame({"x": w}), y=y, coef=COEF, params=params, fit_params={})


def confounded(n, seed, shape="skewed", variance=0.3):
    """An exact z with no effect of its own, correlated 0.7 with X."""
    generator = np.random.default_rng(seed)
    z = generator.standard_normal(n)
    x = 0.7 * z + np.sqrt(0.51) * draw(generator, shape, n)
    return Bunch(
        X=pd.DataFrame({"x": x + np.sqrt(variance) * generator.standard_normal(n), "z": z}),
        y=outcomes(generator, COEF @ [x**0, x, x**2]),
        coef=np.insert(COEF, 2, 0.0),
        params={"error_variance": {"x": variance}, "quadratic": ["x"]},
        fit_params={},
    )


def curve_terms(curve, x, exact):
    """The terms of one of ``CURVES`` or of a square, their coefficients, and the parameters."""
    confounders = [0.5] * ("z" in exact)
    if curve == "square by sex":
        terms = [x, *exact.values(), x**2, x * exact["sex"], x**2 * exact["sex"]]
        coef = [0.5, 1.0, *confounders, 0.3, -0.3, -0.4, 0.4]
        params = {"quadratic": ["x"], "interactions": [("x^2", "sex")]}
    elif curve == "square":
        terms, coef = [x, *exact.values(), x**2], [0.5, 1.0, *confounders, -0.3]
        params = {"quadratic": ["x"]}
    else:
        function, own = CURVES[curve]
        terms, coef = [function(x), *exact.values()], [-0.5, *own, *confounders]
        params = {"curves": {"x": function}}
    return np.column_stack([np.ones(len(x)), *terms]), np.array(coef), params


def curved(n, seed, curve, shape="skewed", confounder=False, variance=0.3):
    """A confounder z is correlated 0.5 with X."""
    generator = np.random.default_rng(seed)
    x, exact = draw(generator, shape, n), {}
    if confounder:
        exact["z"] = generator.standard_normal(n)
        x = 0.5 * exact["z"] + np.sqrt(0.75) * x
    if curve == "square by sex":
        exact["sex"] = generator.integers(0, 2, n)
    terms, coef, params = curve_terms(curve, x, exact)
    return Bunch(
        X=pd.DataFrame({"x": x + np.sqrt(variance) * generator.standard_normal(n), **exact}),
        y=outcomes(generator, terms @ coef),
        coef=coef,
        params={"error_variance": {"x": variance}, **params},
        fit_params={},
        truth=x,
    )


def unequal_spread(n, seed, shape="skewed", by="group"):
    """X's SD is 0.4 or 1.6 by group, or grows with age. Neither has an effect or an interaction."""
    generator = np.random.default_rng(seed)
    z = generator.integers(0, 2, n) if by == "group" else generator.uniform(0, 1, n)
    x = 0.4 * 4**z * draw(generator, shape, n)
    return Bunch(
        X=pd.DataFrame({"x": x + np.sqrt(0.5) * generator.standard_normal(n), "z": z}),
        y=outcomes(generator, x - 0.5),
        coef=np.array([-0.5, 1, 0, 0]),
        params={"error_variance": {"x": 0.5}, "interactions": [("x", "z")]},
        fit_params={},
    )


def error_bars(n, seed, of="truth", fraction=0.3, squared=False, confounder=False):
    """A positive X whose error's SD is a fraction of it. The bars are of the truth or reading."""
    generator = np.random.default_rng(seed)
    z = generator.standard_normal(n)
    x = (generator.gamma(3, 1, n) + 0.3) * np.exp(0.2 * z * confounder)
    w = x + fraction * x * generator.standard_normal(n)
    X = pd.DataFrame({"x": w, "bar": (fraction * (x if of == "truth" else w)) ** 2})
    terms = np.column_stack([x**0, x, *[z] * confounder, *[x**2] * squared])
    coef = np.array([-2.5 if squared else -3, 1, *[0.5] * confounder, *[-0.08] * squared])
    params = {"error_variance": {"x": PerRow("bar")}, "quadratic": ["x"] * squared}
    X = X.assign(z=z) if confounder else X
    return Bunch(X=X, y=outcomes(generator, terms @ coef), coef=coef, params=params, fit_params={})


def body_mass(n, seed, shape="skewed", variance=0.3):
    """The same model in raw units: BMI = 27 + 5 X."""
    study = quadratic(n, seed, shape, variance)
    a, b, c = COEF
    return Bunch(
        X=pd.DataFrame({"bmi": 27 + 5 * study.X.x}),
        y=study.y,
        coef=np.array([a - b * 5.4 + c * 5.4**2, b / 5 - 2 * c * 27 / 25, c / 25]),
        params={"error_variance": 25 * variance, "quadratic": True},
        fit_params={},
    )


def many_columns(
    n, seed, squared, linear=0, exact=0, variance=0.3, link="logit", slope=0.4, shape="skewed"
):
    """Independent noisy columns, the first few squared, and normal exact ones."""
    generator = np.random.default_rng(seed)
    noisy = squared + linear
    x, z = draw(generator, shape, (n, noisy)), generator.standard_normal((n, exact))
    signs = (-1.0) ** np.arange(noisy + exact)
    slopes = signs * np.repeat([0.8, slope, 0.2], [squared, linear, exact])
    coef = np.concatenate([[0.3], slopes, -0.2 * signs[:squared]])
    y = outcomes(generator, np.column_stack([np.ones(n), x, z, x[:, :squared] ** 2]) @ coef, link)
    w = x + np.sqrt(variance) * generator.standard_normal(x.shape)
    params = {"error_variance": [variance] * noisy + [0] * exact, "quadratic": list(range(squared))}
    return Bunch(X=np.hstack([w, z]), y=y, coef=coef, params=params | {"link": link}, fit_params={})


def stated_by(route, n, seed):
    """The skewed design of Stoklosa and colleagues, with one way of learning the error."""
    generator = np.random.default_rng(seed)
    x, fit_params = draw(generator, "skewed", n), {}

    def reading(variance=0.3):
        return x + np.sqrt(variance) * generator.standard_normal(n)

    def first(count, values):
        return np.where(np.arange(n) < count, values, np.nan)

    if route == "replicates":
        X = {"x1": reading(), "x2": first(100, reading())}
        error = Replicates(["x1", "x2"], exchangeable=True)
    elif route == "validation":
        X = {"x": 2 + 0.9 * reading(), "truth": first(200, x)}
        error = Validation("truth", differential=False)
    elif route == "per row":
        variances = generator.uniform(0.05, 0.55, n)
        X, error = {"x": reading(variances), "variance": variances}, PerRow("variance")
    elif route == "reliability":
        X, error = {"x": reading()}, Reliability(1 / 1.3)
    else:
        # Ten rows share a value of X and, through a Gaussian copula, part of their luck.
        fit_params["clusters"] = groups = np.arange(n) // 10
        x = x[groups]
        X, error = {"x": reading()}, 0.3
    luck = generator.standard_normal(n)
    if route == "clusters":
        luck = np.sqrt(0.7) * luck + np.sqrt(0.3) * generator.standard_normal(n)[groups]
    y = (special.ndtr(luck) < special.expit(COEF @ [x**0, x, x**2])).astype(int)
    params = {"error_variance": {"x": error}, "quadratic": ["x"]}
    return Bunch(X=pd.DataFrame(X), y=y, coef=COEF, params=params, fit_params=fit_params)


def substudy(kind, n, seed, size=500):
    """One of ``SUBSTUDIES``: a skewed X with a slope of 1, beside a sex that has no effect."""
    generator = np.random.default_rng(seed)

    def people(count):
        sex = generator.integers(0, 2, count)
        return draw(generator, "skewed", count) + 0.3 * sex, sex

    def noise(sd=0.55, count=n):
        return sd * generator.standard_normal(count)

    def some(values):
        return np.where(np.arange(n) < size, values, np.nan)

    (x, sex), reliability = people(n), 1.0225 / 1.325
    y = outcomes(generator, x - 0.5)
    error = Validation("true")
    if kind == "simple":
        X = {"x": x + noise(), "true": some(x)}
    elif kind == "biased by sex":
        X = {"x": 1 + 0.8 * x - 0.5 * sex + noise(0.45), "true": some(x)}
    elif kind == "biased by the outcome":
        X = {"x": x + y + noise(), "true": some(x)}
    elif kind == "mostly exact":
        X = {"x": x + (generator.random(n) < 0.1) * noise(1.6), "true": some(x)}
    elif kind == "growing":
        X = {"x": x + noise() * np.exp(0.35 * np.minimum(x, 3)), "true": some(x)}
    elif kind == "chosen by the reading":
        reading = x + noise()
        X = {"x": reading, "true": np.where(reading > np.sort(reading)[-size - 1], x, np.nan)}
    elif kind == "external":
        true, own = people(size)
        other = {
            "x": 1 + 1.2 * true - 0.5 * own + noise(0.45, size),
            "true": 1.5 * true,
            "sex": own,
        }
        X, error = (
            {"x": 1 + 0.8 * x - 0.5 * sex + noise(0.45)},
            Validation("true", data=pd.DataFrame(other)),
        )
    elif kind == "reference":
        X = {
            "x": 1 + 0.6 * x - 0.3 * sex + noise(0.5),
            "a": some(x + noise()),
            "b": some(x + noise()),
        }
        error = Reference(["a", "b"])
    elif kind == "published":
        se = 0.4 / np.sqrt(size)
        X, error = {"x": x + noise()}, Reliability(generator.normal(reliability, se), se)
    else:
        errors = np.array([noise(), noise()])
        errors *= np.where(sex, 1.4, 0.5) if kind == "unequal by sex" else 1
        errors *= np.where(generator.random((2, n)) < 0.02, 6, 0.8) if kind == "slips" else 1
        X = {"x": x + errors[0], "again": some(x + errors[1] + 0.4 * (kind == "drift"))}
        error = Replicates(["x", "again"])
    params = {"error_variance": {"x": error}}
    return Bunch(
        X=pd.DataFrame(X).assign(sex=sex),
        y=y,
        coef=np.array([-0.5, 1, 0]),
        params=params,
        fit_params={},
    )


def from_paper(data):
    """A sample from ``skmeasure.datasets`` in the form that the other designs have."""
    params = {"error_variance": data.error_variance, "quadratic": data.quadratic}
    return Bunch(X=data.data, y=data.target, coef=data.coef, params=params, fit_params={})
