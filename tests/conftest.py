from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from .support import CONSISTENT, CORRECTING, CURVED, ESTIMATORS

# The tests run in two processes, whose own threads would only wait for each other.
threadpool_limits(1)
plt.switch_backend("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture
def shared_csv():
    def read(name):
        if not (SHARED / name).exists():
            pytest.skip(f"../shared/{name} is not redistributed with the project")
        return pd.read_csv(SHARED / name)

    return read


def _each(classes):
    return pytest.fixture(params=classes, ids=lambda cls: cls.__name__)(
        lambda request: request.param
    )


estimator, correcting = _each(ESTIMATORS), _each(CORRECTING)
curved, consistent = _each(CURVED), _each(CONSISTENT)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
