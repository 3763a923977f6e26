import itertools
import warnings

import numpy as np
import pandas as pd
import pytest

import jmvn


def compute_catalyst_yield(table):
    offsets = table["catalyst"].map({"A": 0, "B": 8, "C": 2}) + 1.5 * (table["supplier"] == "Bolt")
    return 70 + offsets + 0.3 * (table["temp"] - 170) + table["time"] - 6


@pytest.fixture(autouse=True)
def _ignore_notices():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jmvn.Notice)
        yield


@pytest.fixture(scope="session")
def catalyst_runs():
    """A shuffled full factorial in two text and two numeric inputs, with run numbers."""
    rng = np.random.default_rng(3)
    runs = [*itertools.product("ABC", [160, 180], [4, 8], ["Acme", "Bolt"])]
    table = pd.DataFrame(runs, columns=["catalyst", "temp", "time", "supplier"])
    table = table.sample(frac=1, random_state=rng, ignore_index=True)
    table.insert(0, "run", np.arange(1, 25))
    return table.assign(
        **{"yield": (compute_catalyst_yield(table) + rng.normal(0, 0.7, 24)).round(1)}
    )


@pytest.fixture(scope="session")
def catalyst_model(catalyst_runs):
    with pytest.warns(jmvn.Notice) as notices:
        model = jmvn.fit(catalyst_runs)
    assert any("is a design" in str(notice.message) for notice in notices)
    return model


@pytest.fixture(scope="session")
def composite_runs():
    """A 13-run central composite design. `y` peaks at 80, at a = 0.3 and b = -0.2."""
    rng, axial = np.random.default_rng(0), np.sqrt(2)
    points = [
        *itertools.product([-1, 1], repeat=2),
        (axial, 0),
        (-axial, 0),
        (0, axial),
        (0, -axial),
    ]
    a, b = np.array(points + [(0, 0)] * 5).T
    y = 80 - 3 * (a - 0.3) ** 2 - 2 * (b + 0.2) ** 2 + rng.normal(0, 0.3, 13)
    return pd.DataFrame({"a": a, "b": b, "y": y})


@pytest.fixture(scope="session")
def two_output_runs(composite_runs):
    """The same, and a `cost` of 10 + 2a whose noise has correlation 0.95 with that of `y`."""
    a, b, y = composite_runs.to_numpy().T
    noise = y - (80 - 3 * (a - 0.3) ** 2 - 2 * (b + 0.2) ** 2)
    extra = np.random.default_rng(1).normal(0, 0.1, 13)
    return composite_runs.assign(cost=10 + 2 * a + noise + extra)
