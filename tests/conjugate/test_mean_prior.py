import jax
import numpy as np
import pytest
from scipy import stats

import jmvn
from jmvn.conjugate.mean_prior import MeanPrior, apply_mean_prior
from tests.reference import FIRST_TABLE


@pytest.mark.parametrize(("center", "sd"), [(80.0, 1.0), (120.0, 3.0), (75.0, 1e6)])
def test_moments_of_the_mean_match_quadrature(center, sd):
    initial = jmvn.posterior(FIRST_TABLE)
    updated = jax.jit(apply_mean_prior)(
        initial, MeanPrior(np.array([0]), np.array([center]), np.array([sd]))
    )
    df, grid = float(initial.df) - 2, np.linspace(-100, 250, 200_001)
    scale = np.sqrt(initial.scale[0, 0] / (25 * df))
    weights = stats.t.pdf(grid, df, initial.mean[0], scale) * stats.norm.pdf(grid, center, sd)
    mean = np.average(grid, weights=weights)
    assert updated.posterior.mean[0] == pytest.approx(mean, rel=1e-8)
    assert updated.mean_variances[0] == pytest.approx(
        np.average((grid - mean) ** 2, weights=weights), rel=1e-6
    )
    if sd > 1e3:
        np.testing.assert_allclose(updated.posterior.scale, initial.scale, rtol=1e-8)
