import numpy as np
import pytest

import jmvn
from jmvn.table.fitting.component_count import choose_component_count
from jmvn.table.observations import Observations

pytestmark = pytest.mark.filterwarnings("ignore::jmvn.Notice")


def choose_count(x):
    return choose_component_count(Observations(np.asarray(x, float), np.arange(len(x))), seed=0)


def test_auto_chooses_one_component_for_gaussian_data():
    rng = np.random.default_rng(0)
    for _ in range(3):
        assert (
            jmvn.fit(rng.standard_normal((272, 2)) @ [[1, 2], [0, 1]], components="auto").components
            == 1
        )


@pytest.mark.parametrize(
    "coarsen",
    [
        np.round,
        lambda x: np.round(0.4 * x + 0.2),
        lambda x: np.round(3 * x),
        lambda x: np.clip(3 + 1.5 * x, 1, 5),
        lambda x: np.clip(np.round(3.6 + 1.3 * x), 1, 5),
    ],
    ids=["rounded", "coarse", "fine", "clipped", "rating"],
)
def test_auto_does_not_mistake_rounding_or_clipping_for_clusters(coarsen):
    x = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 300)
    assert jmvn.fit(coarsen(x), components="auto").components == 1


@pytest.mark.parametrize("distance", [6, 100])
def test_auto_finds_rounded_clusters(distance):
    x = (
        np.random.default_rng(0).standard_normal((300, 2))
        + distance * (np.arange(300) % 2)[:, None]
    )
    assert choose_count(x.round()) == 2


@pytest.mark.parametrize(("name", "min_count"), [("faithful", 2), ("galaxies", 3)])
def test_auto_selects_component_count(load_table, name, min_count):
    assert choose_count(load_table(name)) >= min_count


@pytest.mark.parametrize("count", [2, 3])
def test_auto_selects_the_simulated_component_count(count):
    centers = np.array([[0, 0], [6, 3], [0, 8]])[np.arange(272) % count]
    assert choose_count(centers + np.random.default_rng(0).standard_normal((272, 2))) == count
