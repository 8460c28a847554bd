"""The rules that the statistical checks share."""

import pytest
from scipy import stats

from skmeasure._checks.materiality import critical_z, is_material


@pytest.mark.parametrize(
    ("bias", "coefficient", "expected"),
    [
        (0.49, 0, False),
        (0.51, 0, True),
        (-1.1, 10, True),
        (0.9, -10, False),
        (1.9, 99, False),
        (2.1, 99, True),
    ],
)
def test_half_an_se_and_a_tenth_or_two_ses(bias, coefficient, expected):
    assert is_material(bias, coefficient) == expected


def test_many_tests_share_the_level_of_one():
    assert 91 * stats.norm.sf(critical_z(3.5, 91)) == pytest.approx(stats.norm.sf(3.5))
