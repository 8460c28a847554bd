"""A job just past a size limit is refused by that limit. The benchmark runs those just under."""

import pytest

from benchmarks.speed.limit_designs import LIMITS


@pytest.mark.parametrize("limit", LIMITS, ids=lambda limit: limit.job.format(limit.past))
def test_a_job_past_a_limit_is_refused(limit):
    with pytest.raises(ValueError, match=limit.refusal):
        limit.build(limit.past, limit.rows)()
