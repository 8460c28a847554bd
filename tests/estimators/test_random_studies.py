"""A slice of the benchmark of random studies."""

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.accuracy.random_studies import judge, table
from benchmarks.common.random_designs import PARTS, draw_options

#: Far from the seeds of the recorded run.
FIRST_SEED = 20_000


def test_every_option_is_drawn():
    rng = np.random.default_rng(0)
    drawn = pd.DataFrame(draw_options(rng, {}) for _ in range(500))
    assert {part: set(drawn[part]) for part in PARTS} == {p: set(PARTS[p]) for p in PARTS}


def test_random_studies_are_answered_rightly():
    seeds = range(FIRST_SEED, FIRST_SEED + 20)
    results = pd.DataFrame(judge(seed, {"rows": "500"}) for seed in seeds)
    verdicts = results.verdict.tolist()
    assert "wrong" not in verdicts
    # With 2% refused, 20 studies have more than two refusals about once in 140 times.
    assert verdicts.count("refused") <= 2
    # A study's intervals are correlated, so the limit is for half as many independent ones.
    n_intervals = results["terms fitted"].sum()
    least = stats.binom.ppf(0.005, n_intervals // 2, 0.95) / (n_intervals // 2)
    assert results.covered.sum() / n_intervals >= least
    assert "| all |  | 20 |" in table(results)
