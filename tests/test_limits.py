"""Each job that is just past a size limit is refused. The benchmark runs those just under one."""

import pytest

from benchmarks.speed.limit_designs import LIMITS


@pytest.mark.parametrize("limit", LIMITS, ids=lambda limit: limit.job.format(limit.past))
def test_a_job_past_a_limit_is_refused(limit):
    with pytest.raises(ValueError, match=f"limit|to {limit.under} "):
        limit.build(limit.past, limit.rows)()
