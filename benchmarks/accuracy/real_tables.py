"""How often ordinary models on real tables are refused, and whether each refusal was needed."""

import argparse
import importlib.util
import re
import time
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import skmeasure as sm

from ..common.real_models import MODELS
from ..common.real_verdicts import NEEDED, VERDICTS
from ..common.tables import DOCS, markdown, publish

HEALTH_MODELS = DOCS.parents[1] / "shared" / "ordinary" / "models.py"

FITTED = "fitted"
CHECKED = "refused by a check"
REFUSED = "refused otherwise"
CRASHED = "crashed"


@dataclass(frozen=True)
class Attempt:
    name: str
    outcome: str
    #: The check's name, "no solution", or the exception's class. It is empty for a fit.
    cause: str
    #: The exception's message, or a fit's estimates.
    message: str
    warnings: list[str]
    seconds: float

    @property
    def refused(self):
        return self.outcome in (CHECKED, REFUSED)

    @property
    def verdict(self):
        """The verdict on a refusal, and its reason."""
        judged = VERDICTS.get((self.name, self.cause))
        return (judged.need, judged.reason) if judged else ("unjudged", "")


def health_models():
    """For each model in ../shared/ordinary, a function that builds it. None without that folder."""
    if not HEALTH_MODELS.exists():
        return None
    spec = importlib.util.spec_from_file_location("ordinary_models", HEALTH_MODELS)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return {name: partial(module.build, name) for name in module.MODELS}


def first_slope(model):
    """The first term's estimate and standard error, beside the naive estimate."""
    n_terms = len(model.term_names_)
    estimate = np.ravel(model.coef_)[0]
    error = model.standard_errors_[-n_terms]
    naive = model.naive_estimates_[-n_terms]
    return f"{model.term_names_[0]} {estimate:.4g} (SE {error:.3g}), naive {naive:.4g}"


def classify(error):
    """The outcome and the cause of an exception."""
    if isinstance(error, sm.FailedCheckError):
        return CHECKED, error.check
    if isinstance(error, sm.NoSolutionError):
        return REFUSED, "no solution"
    # NumPy's failures of linear algebra are ValueErrors too, but nobody chose to raise them.
    is_refusal = isinstance(error, ValueError) and not isinstance(error, np.linalg.LinAlgError)
    return REFUSED if is_refusal else CRASHED, type(error).__name__


def attempt(name, build):
    model, X, y, design = build()
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    start = time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model.fit(X, y, **design)
        except Exception as error:
            outcome, cause = classify(error)
            message = str(error)
        else:
            outcome, cause = FITTED, ""
            message = first_slope(model)
    seconds = time.process_time() - start
    return Attempt(name, outcome, cause, message, [str(w.message) for w in caught], seconds)


def attempt_each(builders):
    """Fit each model, and print its whole result as it arrives."""
    attempts = []
    for name, build in builders.items():
        result = attempt(name, build)
        print(f"{name}: {result.outcome} in {result.seconds:.1f} s. {result.message}", flush=True)
        for warning in result.warnings:
            print(f"{name}: warned. {warning}")
        attempts.append(result)
    return attempts


def count_row(label, attempts):
    outcomes = [a.outcome for a in attempts]
    needless = sum(a.refused and a.verdict[0] != NEEDED for a in attempts)
    return {
        "tables": label,
        "models": len(attempts),
        **{outcome: outcomes.count(outcome) for outcome in (FITTED, CHECKED, REFUSED, CRASHED)},
        "fitted with a warning": sum(a.outcome == FITTED and bool(a.warnings) for a in attempts),
        "refused without need": f"{needless} ({needless / len(attempts):.1%})",
    }


def failure_row(result):
    first_sentence = re.split(r"(?<=\.)\s+(?=[A-Z])|\n", result.message)[0]
    verdict, reason = result.verdict if result.refused else (CRASHED, "")
    return {
        "model": f"`{result.name}`",
        "cause": f"`{result.cause}`",
        "what was seen": first_sentence.replace("|", r"\|"),
        "verdict": verdict,
        "reason": reason,
    }


def tables(groups):
    """The counts for each group of attempts, then each refusal and crash."""
    every = [result for attempts in groups.values() for result in attempts]
    counts = [count_row(label, attempts) for label, attempts in groups.items() if attempts]
    yield markdown("", [*counts, count_row("all", every)])
    if failures := [failure_row(result) for result in every if result.outcome != FITTED]:
        yield markdown("", failures)


def idle_verdicts(groups):
    causes = {result.name: result.cause for attempts in groups.values() for result in attempts}
    return [f"{name} ({cause})" for name, cause in VERDICTS if causes.get(name, cause) != cause]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="WORD", help="the models with it in the name")
    word = parser.parse_args().only
    health = health_models()
    sources = {
        "health studies": health or {},
        "Python packages": {model.name: model.build for model in MODELS},
    }
    with threadpool_limits(1):
        groups = {
            label: attempt_each({name: build for name, build in builders.items() if word in name})
            for label, builders in sources.items()
        }
    if not any(groups.values()):
        parser.error(f"No model has {word!r} in its name.")
    if idle := idle_verdicts(groups):
        print("\nThese verdicts are on refusals that did not occur:", ", ".join(idle))
    print()
    if health is None:
        print(*tables(groups), sep="\n\n")
        print(
            "\n../shared/ordinary is absent. Its models were left out, and the manual is unchanged."
        )
    else:
        publish("real_tables", *tables(groups))


if __name__ == "__main__":
    main()
