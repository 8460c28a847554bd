"""How often the checks refuse clean data, and what they cost."""

import warnings
from collections import Counter
from functools import partial
from itertools import product
from unittest import mock

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special
from sklearn.utils import Bunch

import skmeasure as sm
from skmeasure._checks import NAMES, run_checks
from skmeasure._estimators import study_reader

from ..common.designs import confounded, many_columns, outcomes
from ..common.harness import fit, option, seconds
from ..common.tables import markdown, publish, two_digits
from ..speed.default_fits import stoklosa

#: The data seemed to need what the method does not take.
UNSUPPORTED = "unsupported"
SIZES = {100: 0.25, 300: 0.25, 1000: 0.25, 3000: 0.13, 10_000: 0.08, 30_000: 0.03, 100_000: 0.01}
SHAPES = {
    "normal": lambda g, n: g.standard_normal(n),
    "skewed": lambda g, n: g.chisquare(3, n),
    "lognormal": lambda g, n: g.lognormal(0, 0.8, n),
    "t3": lambda g, n: g.standard_t(3, n),
    "uniform": lambda g, n: g.random(n),
    "two modes": lambda g, n: g.normal(4 * (g.random(n) < 0.3)),
    "zero-inflated": lambda g, n: g.gamma(2, size=n) * (g.random(n) < 0.6),
    "three values": lambda g, n: g.integers(0, 3, n),
}
#: Exact columns, from a generator and a normal score that may follow the true value.
EXACT = {
    "age": lambda g, u: np.clip(55 + 16 * u, 18, g.choice([80, 85, 90, 99])).round(),
    "income": lambda g, u: np.exp(10.3 + u).round(g.choice([0, -3, -4])),
    "capped income": lambda g, u: np.minimum(np.exp(10.5 + 0.8 * u).round(-2), 99_999),
    "cost": lambda g, u: np.exp(5 + 1.8 * u) * (g.random(len(u)) < 0.7),
    "claims": lambda g, u: special.ndtr(u) ** (-1 / 2),
    "pack-years": lambda g, u: (np.exp(2.5 + 0.8 * u) * (g.random(len(u)) < 0.35)).round(),
    "cigarettes": lambda g, u: np.array([0, 5, 10, 20, 30, 40, 60])[
        np.searchsorted([0.5, 0.7, 1, 1.7, 2, 2.7], u)
    ],
    "age at first birth": lambda g, u: (26 + 4 * u).round() * (g.random(len(u)) < 0.7),
    "visits": lambda g, u: g.poisson(np.exp(0.9 * u)),
    "rating": lambda g, u: np.clip(3.4 + u, 1, 5).round(),
    "saturation": lambda g, u: np.minimum(100.4 - np.exp(1 + 0.6 * u), 100).round(),
    "change": lambda g, u: (3 * u).round(),
    "dose": lambda g, u: np.array([0, 1, 3, 10, 100])[np.searchsorted([-0.8, -0.2, 0.4, 1], u)],
    "sex": lambda g, u: u > 0,
    "rare": lambda g, u: u > 1.6,
    "site": lambda g, u: np.array(list("abcdefgh"))[(8 * special.ndtr(u)).astype(int).clip(max=7)],
}
#: Exact functions of the true value, and of a normal noise.
PROXIES = {
    "close": lambda x, e: x + 0.2 * e,
    "closer, in other units": lambda x, e: np.arcsinh(x + 0.1 * e),
    "flag": lambda x, e: x > np.quantile(x, 0.6) - 1e-9,
    "band": lambda x, e: np.digitize(x + 0.05 * e, [-0.5, 0.5]),
    "hinge": lambda x, e: np.maximum(x - 0.5, 0),
    "square": lambda x, e: x**2 + 0.05 * e,
    "ratio": lambda x, e: (x + 6) / np.exp(0.1 * e),
}


def clean(seed):
    """A study that breaks no assumption, in which everything is drawn at random."""
    g = np.random.default_rng(seed)
    n, variance = g.choice(list(SIZES), p=list(SIZES.values())), g.choice([0.05, 0.2, 0.5])
    x = SHAPES[g.choice(list(SHAPES))](g, n)
    x = (x - x.mean()) / x.std()
    centre, unit = [(0, 1), (27, 5), (130, 18), (0.9, 0.08), (5, 1.1)][g.integers(5)]
    step = g.choice([0, 0, 0.02, 0.1, 0.3]) * unit
    step = step and 10 ** np.floor(np.log10(step)) * g.choice([1, 2])

    def reading(variances=variance):
        values = centre + unit * g.normal(x, np.sqrt(variances))
        # Some observers prefer round numbers.
        own = step * np.where(g.random(n) < heaping, 5, 1)
        return (values / own).round() * own if step else values

    heaping, some = g.choice([0, 0, 0.3]), g.random(n) < max(0.2, 40 / n)
    variances = variance * g.lognormal(-0.1, 0.5, n)
    X, error = [
        ({"w": reading()}, variance * unit**2),
        ({"w": reading()}, sm.Reliability(1 / (1 + variance))),
        (
            {"w": reading(), "again": np.where(some, reading(), np.nan)},
            sm.Replicates(["w", "again"]),
        ),
        (
            {"w": reading(), "truth": np.where(some, centre + unit * x, np.nan)},
            sm.Validation("truth"),
        ),
        ({"w": reading(variances), "variance": variances * unit**2}, sm.PerRow("variance")),
    ][g.integers(5)]
    eta = g.choice([0, -1.5]) + g.choice([0.5, 1]) * x
    for name in g.choice(list(EXACT), g.integers(0, 5), replace=False).tolist():
        share = g.choice([0, 0.3])
        X[name] = values = EXACT[name](g, share * np.clip(x, -3, 3) + g.standard_normal(n))
        if name != "site":
            eta += 0.3 * (values - np.median(values)) / (values.std() + 1e-9)
    if g.random() < 0.4:
        noise = g.standard_normal(n)
        X["proxy"], X["partner"] = PROXIES[g.choice(list(PROXIES))](x, noise), np.exp(0.1 * noise)
        if g.random() < 0.7:
            del X["partner"]
    order = np.argsort(X.get("proxy", x), kind="stable") if g.random() < 0.2 else np.arange(n)
    table, y = pd.DataFrame(X).iloc[order], outcomes(g, eta)[order]
    return Bunch(X=table, y=y, params={"error_variance": {"w": error}}, fit_params={})


def verdict(seed):
    """The rows, and the check that refused them or else how the fit ended."""
    study = clean(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            fit(sm.LandweberFridmanClassifier, study)
        except sm.FailedCheckError as error:
            return len(study.y), error.check
        except sm.NoSolutionError:
            return len(study.y), "no solution"
        except ValueError:
            return len(study.y), UNSUPPORTED
    return len(study.y), "fitted"


def refusals(runs):
    results = Parallel(-1)(delayed(verdict)(seed) for seed in range(runs))
    rows = []
    for size in [*SIZES, None]:
        counts = Counter(name for n, name in results if size in (n, None))
        refused = {name: counts[name] for name in (*NAMES, UNSUPPORTED) if counts[name]}
        rows.append(
            {
                "rows": f"{size:,}" if size else "all",
                "samples": f"{counts.total():,}",
                "refused by a check": sum(refused.values()),
                "which": ", ".join(f"{name} {count}" for name, count in refused.items()),
                "no solution": counts["no solution"],
            }
        )
    return markdown("", rows)


def split_time(study):
    """The seconds that one default fit spends in the checks, and outside them."""
    inside = []

    def timed(case):
        # The study is prepared on first use, and the fit needs it anyway.
        assert case.study
        inside.extend(seconds(partial(run_checks, case), repeats=1))

    with mock.patch.object(study_reader, "run_checks", timed):
        (whole,) = seconds(partial(fit, sm.LandweberFridmanClassifier, study), repeats=1)
    return inside[0], whole - inside[0]


def cost():
    rows = []
    designs = {
        "Stoklosa": stoklosa,
        "with a confounder": partial(confounded, seed=0),
        "1 squared, 4 linear, 10 exact": partial(
            many_columns, seed=0, squared=1, linear=4, exact=10
        ),
    }
    for (label, design), n in product(designs.items(), (10_000, 1_000_000)):
        study, repeats = design(n), 41 if n < 1e5 else 7
        checks, rest = np.median([split_time(study) for _ in range(repeats)], axis=0)
        rows.append(
            {
                "design": label,
                "rows": f"{n:,}",
                "seconds, without the checks": two_digits(rest),
                "added by the checks": f"{checks / rest:.1%}",
            }
        )
    return markdown("", rows)


if __name__ == "__main__":
    publish("clean_samples", refusals(option(__doc__, "runs", 5000)))
    publish("check_cost", cost())
