"""Run a job just under each size limit, and one just past it. It needs Linux.

Each has a process and a core of its own, and caps on its time and memory.
"""

import re
import resource
import signal
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

from threadpoolctl import threadpool_limits

from ..common.harness import option
from ..common.tables import markdown, publish, two_digits
from .limit_designs import LIMITS

GIGABYTES = {"under": 11, "past": 3}
SECONDS = 900


def out_of_time(*_):
    raise TimeoutError


def run(place, side):
    """The seconds, the peak of resident memory, and the outcome."""
    limit, start = LIMITS[place], time.perf_counter()
    resource.setrlimit(resource.RLIMIT_AS, (GIGABYTES[side] * 2**30,) * 2)
    signal.signal(signal.SIGALRM, out_of_time)
    signal.alarm(SECONDS)
    threadpool_limits(1)
    warnings.simplefilter("ignore")
    try:
        task = limit.build(getattr(limit, side), limit.rows)
        start = time.perf_counter()
        outcome = "answered" if getattr(task(), "converged_", True) else "not converged"
    except (ValueError, MemoryError, TimeoutError) as error:
        outcome = "refused" if re.search(limit.refusal, str(error)) else repr(error)
    took, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{limit.job.format(getattr(limit, side))}: {outcome} in {took:.2f} s", flush=True)
    return took, peak / 2**20, outcome


def main():
    one = option(__doc__, "only", None)
    places = range(len(LIMITS)) if one is None else [one]
    with ProcessPoolExecutor(2, max_tasks_per_child=1) as pool:
        runs = [[pool.submit(run, place, side) for side in GIGABYTES] for place in places]
    rows = []
    for place, (under, past) in zip(places, runs, strict=True):
        (took, peak, outcome), (wait, _, refusal), limit = (
            under.result(),
            past.result(),
            LIMITS[place],
        )
        rows.append(
            {
                "just under a limit": limit.job.format(limit.under),
                "outcome": f"{outcome} in {two_digits(took)} s",
                "peak, GB": f"{peak:.1f}",
                "just past it": f"{limit.past:,}",
                "its outcome": f"{refusal} in {wait:.2f} s",
            }
        )
    publish("limits", markdown("", rows))


if __name__ == "__main__":
    main()
