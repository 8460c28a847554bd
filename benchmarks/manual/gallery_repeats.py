"""Rerun the gallery's own code with other seeds, to show what a typical sample gives."""

import re

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import skmeasure as sm

from ..common.tables import DOCS, markdown, publish
from .gallery import STEP, run_code

SEED = re.compile(r"(?<=default_rng\()0|(?<=random_state=)0")


def repeats(page, needed, runs):
    """The page's names under each new seed, as soon as its code has made the one that is needed."""
    text = (DOCS / "gallery" / f"{page}.md").read_text(encoding="utf-8")
    for seed in range(1, runs + 1):
        names, steps = {}, STEP.finditer(text)
        while needed not in names:
            run_code(SEED.sub(str(seed), next(steps)["code"]), names)
        yield names


def limits(effect):
    return effect.estimate, effect.lower, effect.upper


def both_fits(table, term):
    """The naive and the corrected ratio in one row of a table of effects, each with its limits."""
    cells = table.to_frame().loc[term]
    naive = cells[["naive", "naive_lower", "naive_upper"]]
    corrected = cells[["estimate", "lower", "upper"]]
    return {"naive": tuple(naive), "corrected": tuple(corrected)}


def accuracy(quantity, truth, samples):
    """A table of each fit's median, spread and coverage, from its estimate and limits by sample."""
    rows = []
    for name in samples[0]:
        estimates, lower, upper = np.transpose([sample[name] for sample in samples])
        low, median, high = np.quantile(estimates, [0.1, 0.5, 0.9])
        coverage = np.mean((lower <= truth) & (truth <= upper))
        rows.append((name, median, f"{low:.2f} to {high:.2f}", f"{coverage:.0%}"))
    columns = ["fit", "median", "middle 80% of estimates", "intervals that hold the truth"]
    title = f"{quantity}, in {len(samples)} other samples. The truth is {truth:.2f}."
    return markdown(title, pd.DataFrame(rows, columns=columns), digits=2)


def survey():
    samples = [
        both_fits(sm.effect_table(names["model"], per={"sbp": [120, 160]}), "sbp[160]")
        for names in repeats("survey", "model", 100)
    ]
    return [accuracy("The odds ratio at 160 mmHg", np.exp(0.012 * 40 + 0.035 * 30), samples)]


def cohort():
    samples = [both_fits(names["table"], "sbp") for names in repeats("cohort", "table", 200)]
    return [accuracy("The hazard ratio for 20 mmHg", np.exp(0.02 * 20), samples)]


def sensor():
    tables = [names["table"] for names in repeats("sensor", "table", 30)]
    means = pd.concat(tables).groupby(level=0, sort=False).mean()
    title = f"Means over {len(tables)} other draws of the noise and the folds."
    return [markdown(title, means.reset_index(names="model"))]


def niche():
    optima, ratios = [], []
    for names in repeats("niche", "model", 200):
        fits = {"naive": names["naive"], "corrected": names["model"]}
        optima.append({name: limits(sm.turning_point(fit, "temp")) for name, fit in fits.items()})
        table = sm.effect_table(names["model"], per={"temp": [14, 18]})
        ratios.append(both_fits(table, "temp[18]"))
    # The fits estimate the curve that is averaged over the sites' own effects.
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    log_odds = 0.8 - 0.08 * np.array([[0], [4]]) ** 2 + 0.3 * nodes
    at_14, at_18 = logit(np.average(expit(log_odds), axis=1, weights=weights))
    return [
        accuracy("The optimum in °C", 14, optima),
        accuracy("The odds ratio at 18 °C against 14", np.exp(at_18 - at_14), ratios),
    ]


def galaxies():
    slopes, scatters = [], []
    for names in repeats("galaxies", "fits", 400):
        slopes.append({})
        scatters.append({})
        for name, fit in names["fits"].items():
            slopes[-1][name] = (fit.coef_[0], *fit.conf_int()[1])
            scatters[-1][name] = np.sqrt([fit.residual_variance_, *fit.residual_variance_interval_])
    return [accuracy("The slope", 0.7, slopes), accuracy("The scatter", 0.25, scatters)]


if __name__ == "__main__":
    for analysis in (survey, cohort, sensor, niche, galaxies):
        publish(f"gallery {analysis.__name__}", *analysis())
