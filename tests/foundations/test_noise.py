import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import special, stats

from jmvn.foundations.noise.gamma import (
    request_gamma_noise,
    sample_log_gamma,
    transform_to_log_gamma,
)
from jmvn.foundations.noise.requests import Normal, Uniform
from jmvn.foundations.noise.stream import RandomStream
from jmvn.foundations.noise.threefry import hash_threefry

STREAM = RandomStream.from_key(jax.random.key(0))


def test_hash_matches_jax_threefry():
    key, counters = jnp.array([7, 2**31 + 5], jnp.uint32), jnp.arange(64, dtype=jnp.uint32)
    actual = jnp.concatenate(hash_threefry(key, counters[:32], counters[32:]))
    np.testing.assert_array_equal(actual, threefry_2x32(key, counters))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_normals_and_uniforms_are_independent_and_correctly_distributed(dtype):
    count = 1_000_000
    draw = jax.jit(lambda s: s.draw((Normal((2, count), dtype), Uniform((2, count), dtype))))
    normals, uniforms = (np.asarray(x, float) for x in draw(STREAM))
    assert stats.kstest(normals.ravel(), "norm").pvalue > 1e-3
    assert stats.kstest(uniforms.ravel(), "uniform").pvalue > 1e-3
    assert uniforms.min() > 0 and uniforms.max() < 1
    assert stats.binomtest((abs(normals) > 4).sum(), 2 * count, 2 * special.ndtr(-4)).pvalue > 1e-3
    # The two rows are the two halves of each Box-Muller pair.
    correlations = np.corrcoef([*normals, *normals**2, *uniforms]) - np.eye(6)
    assert abs(correlations).max() < 4.5 / np.sqrt(count)


def test_noise_does_not_depend_on_block_boundaries():
    request = Normal((3,), np.float64)
    full_grid = STREAM.draw_grid(request, (0, 40), (0, 6))
    np.testing.assert_allclose(
        STREAM.draw_grid(request, (7, 5), (2, 3)), full_grid[7:12, 2:5], rtol=1e-14
    )
    assert len(np.unique(full_grid)) == full_grid.size


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg", "philox4x32"])
def test_every_key_type_gives_distinct_numbers_under_vmap(impl):
    keys = jax.random.split(jax.random.key(1, impl=impl), 3)
    draws = jax.vmap(lambda key: RandomStream.from_key(key).draw(Normal((4,), np.float64)))(keys)
    np.testing.assert_allclose(
        draws[2], RandomStream.from_key(keys[2]).draw(Normal((4,), np.float64))
    )
    assert len(np.unique(draws)) == 12


@jax.jit
def sample_with_both_gamma_methods(concentrations):
    noise = STREAM.fold_in(1).draw(request_gamma_noise(concentrations.shape, concentrations.dtype))
    return jnp.stack(
        [sample_log_gamma(STREAM, concentrations), transform_to_log_gamma(noise, concentrations)]
    )


@pytest.mark.parametrize("concentration", [1e-4, 0.3, 1.0, 4.5, 1e6])
def test_gamma_draws_match_scipy(concentration):
    for logs in sample_with_both_gamma_methods(jnp.full(50_000, concentration)):
        assert stats.kstest(logs, stats.loggamma(concentration).cdf).pvalue > 1e-3


def test_gamma_gradient_is_unbiased():
    concentrations = jnp.full(50_000, 2.5)
    for derivatives in jax.jvp(
        sample_with_both_gamma_methods, (concentrations,), (jnp.ones_like(concentrations),)
    )[1]:
        assert abs(derivatives.mean() - special.polygamma(1, 2.5)) < 4 * stats.sem(derivatives)
