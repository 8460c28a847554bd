import numpy as np
import pandas as pd
import pytest
from scipy.special import expit


@pytest.fixture
def data():
    """A table with every kind of outcome. w and w2 are readings of x, with error variance 0.2."""
    generator = np.random.default_rng(0)
    n = 500
    a, b, c = generator.normal(size=(3, n))
    x = 6 + 0.3 * a + generator.normal(size=n)
    group = generator.choice(["north", "south", "west"], n)
    eta = 0.6 * (x - 6) + 0.4 * a + 0.3 * (group == "west")
    years = generator.uniform(1, 3, n)
    trials = generator.integers(2, 9, n)
    successes = generator.binomial(trials, expit(eta))
    start = generator.uniform(0, 0.2, n)
    return pd.DataFrame(
        {
            "w": x + generator.normal(0, 0.2**0.5, n),
            "w2": x + generator.normal(0, 0.2**0.5, n),
            "a": a,
            "b": b,
            "c": c,
            "p": generator.uniform(1, 5, n),
            "group": group,
            "k": generator.integers(1, 4, n),
            "y": 10 + eta + generator.normal(size=n),
            "event": generator.binomial(1, expit(eta)),
            "count": generator.poisson(years * np.exp(eta / 2)),
            "years": years,
            "s": successes,
            "f": trials - successes,
            "start": start,
            "stop": start + generator.exponential(np.exp(-eta)),
            "seen": generator.binomial(1, 0.8, n),
            "weight": generator.uniform(1, 3, n),
            "psu": np.arange(n) % 4,
            "stratum": np.arange(n) // 50,
        }
    )
