import jax
import pytest

from jmvn.conjugate import mixture_family
from scripts.calibrate import SIMULATIONS, compute_uniformity_p_value


@pytest.mark.parametrize("name", SIMULATIONS)
def test_ranks_are_uniform(name):
    assert compute_uniformity_p_value(SIMULATIONS[name], 1000) > 1e-3


def test_an_off_by_one_in_the_degrees_of_freedom_is_caught(monkeypatch):
    original = mixture_family.compute_bartlett_concentrations
    monkeypatch.setattr(
        mixture_family, "compute_bartlett_concentrations", lambda df, dim: original(df + 1, dim)
    )
    jax.clear_caches()
    assert compute_uniformity_p_value(SIMULATIONS["mixture_gibbs with missing values"], 1000) < 1e-6
    jax.clear_caches()
