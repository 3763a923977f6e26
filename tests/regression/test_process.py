"""One particle's evidence and posterior, against dense NumPy."""

import jax
import numpy as np
import pytest
from scipy import stats

from jmvn.regression.effects import compute_contrast_quantiles, compute_deletion_shifts
from jmvn.regression.exact import compute_log_evidence
from jmvn.regression.posterior import Particles, build_surface, prepare_data
from jmvn.regression.warp import Warp
from tests.regression.dense_process import build_covariance, condition_on_rows, sample_prior

ROW_COUNT = 14
IS_CATEGORICAL = np.array([False, True, False])
RNG = np.random.default_rng(0)
X = np.column_stack([RNG.uniform(-1, 1, 18), RNG.integers(0, 3, 18), RNG.uniform(-1, 1, 18)])
X[:2, 0], X[2:4, 2], X[-1] = (-1, 1), (-1, 1), (1.5, 7, 0)  # the last has a level of its own
Y = (np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + RNG.normal(0, 0.1, 18))[:ROW_COUNT]
WEIGHTS = RNG.uniform(0.5, 2, ROW_COUNT)
PARTICLES = sample_prior(RNG, 3, 8)


def to_table_units(x):
    return np.where(IS_CATEGORICAL, x, 170 + 10 * x)


def prepare_rows(weights):
    x = to_table_units(X[:ROW_COUNT])
    return prepare_data(x, Y[:, None], IS_CATEGORICAL, False, weights, None, None)


@jax.jit
def build_one_particle(particle, weights=WEIGHTS):
    particles = Particles(particle[None, None], None)
    return build_surface(jax.random.key(0), prepare_rows(weights), particles)


def compute_expected(particle):
    cov, noise = build_covariance(particle, X, IS_CATEGORICAL)
    return condition_on_rows(cov, noise / WEIGHTS, Y)


def test_evidence_matches_up_to_a_constant():
    @jax.jit
    @jax.vmap
    def compute_evidence(particle):
        output = jax.tree.map(lambda leaf: leaf[0], prepare_rows(WEIGHTS).outputs)
        return compute_log_evidence(output, particle)

    expected = [compute_expected(particle)[0] for particle in PARTICLES]
    np.testing.assert_allclose(np.diff(compute_evidence(PARTICLES)), np.diff(expected), atol=1e-4)


@pytest.mark.parametrize("particle", PARTICLES, ids=range(len(PARTICLES)))
def test_prediction_and_contrast_match(particle):
    surface, (_, loc, scale) = build_one_particle(particle), compute_expected(particle)
    points = to_table_units(X[ROW_COUNT:])
    actual = surface.predict(points, noise=False).components
    np.testing.assert_allclose(actual.loc.ravel(), loc, atol=1e-5)
    np.testing.assert_allclose(actual.scale.ravel(), np.diag(scale), rtol=1e-4)
    assert (actual.df == ROW_COUNT - 1).all()

    contrast, probabilities = np.array([0.5, -0.5, -1.0, 1.0]), np.array([0.5, 0.05, 0.95])
    expected = stats.t(ROW_COUNT - 1, contrast @ loc, np.sqrt(contrast @ scale @ contrast))
    quantiles = jax.jit(compute_contrast_quantiles)(
        surface, points[None], contrast[None], probabilities
    )
    np.testing.assert_allclose(quantiles.ravel(), expected.ppf(probabilities), atol=1e-4)


def test_deletion_shift_is_that_of_omitting_the_row():
    point = to_table_units(X[ROW_COUNT : ROW_COUNT + 1])
    surface = build_one_particle(PARTICLES[0])
    shifts = jax.jit(compute_deletion_shifts)(surface, point, np.zeros(1))[0]
    for row in 5, 9:
        without = build_one_particle(PARTICLES[0], WEIGHTS * (np.arange(ROW_COUNT) != row))
        expected = without.predict(point).mean - surface.predict(point).mean
        assert shifts[row] == pytest.approx(expected.item(), abs=1e-9)


@pytest.mark.parametrize("rate", [0.0, 0.3, 40.0])
def test_warp_is_an_increasing_bijection_with_the_stated_slope(rate):
    warp, y = Warp(np.float64(rate), np.float64(5)), np.array([-3, 0.2, 4.0, 9.0])
    np.testing.assert_allclose(warp.unwarp_values(warp.warp_values(y)), y, rtol=1e-12)
    differences = (warp.warp_values(y + 1e-6) - warp.warp_values(y - 1e-6)) / 2e-6
    np.testing.assert_allclose(warp.compute_slope(y), differences, rtol=1e-6)
    np.testing.assert_array_equal(warp.warp_values(np.array([-np.inf, np.inf])), [-np.inf, np.inf])
