import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jmvn
from jmvn.truncated.interval import compute_interval_moments, compute_log_mass
from jmvn.truncated.univariate import compute_truncated_quantile

KEY = jax.random.key(0)
INF = np.inf
ENDPOINTS = [-INF, -1e4, -50, -8, -1.5, -0.25, 0, 0.5, 3, 6, 39, 300, INF]
WIDE_INTERVALS = np.array([(a, b) for a in ENDPOINTS for b in ENDPOINTS if a < b]).T
PROBABILITIES = np.array([2.0**-23, 0.001, 0.25, 0.5, 0.875, 1 - 2.0**-23])[:, None]
DTYPES = pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 2e-6)])


@jax.jit
def compute_interval_log_mass(lower, upper):
    return compute_log_mass(lower, upper, upper - lower)


def integrate_log_mass(lower, upper):
    """The log of the mass, for an interval over which the density changes little."""
    nodes, weights = np.polynomial.legendre.leggauss(40)
    points = lower[..., None] + (upper - lower)[..., None] * (nodes + 1) / 2
    return special.logsumexp(stats.norm.logpdf(points), -1, weights / 2) + np.log(upper - lower)


@DTYPES
def test_quantiles_match_scipy(dtype, tolerance):
    # SciPy is accurate in the lower tail only.
    expected = np.where(
        PROBABILITIES < 0.5,
        stats.truncnorm.ppf(PROBABILITIES, *WIDE_INTERVALS),
        -stats.truncnorm.ppf(1 - PROBABILITIES, *-WIDE_INTERVALS[::-1]),
    )
    actual = compute_truncated_quantile(*WIDE_INTERVALS.astype(dtype), PROBABILITIES.astype(dtype))
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@DTYPES
def test_masses_match_scipy(dtype, tolerance):
    lower, upper = np.where(WIDE_INTERVALS[0] > 0, -WIDE_INTERVALS[::-1], WIDE_INTERVALS)
    log_cdf = special.log_ndtr(upper)
    expected = log_cdf + np.log1p(-np.exp(special.log_ndtr(lower) - log_cdf))
    actual = compute_interval_log_mass(*WIDE_INTERVALS.astype(dtype))
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@DTYPES
def test_narrow_intervals_keep_relative_precision(dtype, tolerance):
    lower = np.array([0, -1e-30, 1e-3, -0.02, 1, -5, 20], dtype)[:, None]
    upper = (lower + np.geomspace(1e-29, 0.3, 200)).astype(dtype)
    lower, upper = (a[lower < upper] for a in np.broadcast_arrays(lower, upper))
    mass = integrate_log_mass(lower.astype(float), upper.astype(float))
    np.testing.assert_allclose(
        compute_interval_log_mass(lower, upper), mass, rtol=tolerance, atol=10 * tolerance
    )

    point = np.asarray(compute_truncated_quantile(lower, upper, dtype(0.3)), float)
    assert ((lower <= point) & (point <= upper)).all()
    resolved = upper - lower > 1e3 * np.spacing(abs(upper))
    lower, upper, point, mass = (a[resolved] for a in (lower, upper, point, mass))
    probability = np.exp(integrate_log_mass(lower.astype(float), point) - mass)
    assert (
        abs(probability - 0.3) < tolerance**0.6 + 4 * np.spacing(abs(upper)) / (upper - lower)
    ).all()


def test_moments_match_scipy():
    lower, upper = np.array([(-INF, INF), (-INF, -2), (-1, 3), (1, 1.1), (8, INF)]).T
    _, mean, shrinkage = jax.jit(compute_interval_moments)(lower, upper, upper - lower)
    expected = stats.truncnorm.stats(lower, upper)
    np.testing.assert_allclose((mean, 1 - shrinkage), expected, atol=1e-10)


def test_float32_draws_far_in_the_tail():
    draws = np.asarray(jmvn.truncated_normal(KEY, np.float32(6), np.float32(1e6), 200_000))
    assert draws.dtype == np.float32
    assert abs(draws.mean(dtype=float) - 6.158483) < 4 * draws.std() / draws.size**0.5
    assert stats.kstest(draws, stats.truncnorm(6, 1e6).cdf).pvalue > 1e-3


def test_gradients_match_finite_differences_with_infinite_bounds_too():
    def compute_quantile_and_mass(lower, upper, probability):
        return jnp.stack(
            [
                compute_truncated_quantile(lower, upper, probability),
                compute_interval_log_mass(lower, upper),
            ]
        )

    pairs = [(-INF, INF), (-INF, -30), (-1, 2), (-2, 1), (0, INF), (4, 4.001), (-9, -8)]
    args = np.vstack([np.transpose(pairs), np.full(len(pairs), 0.3)])
    derivatives = jax.jit(jax.vmap(jax.jacrev(compute_quantile_and_mass, (0, 1, 2)), out_axes=-1))(
        *args
    )
    for derivative, step in zip(derivatives, 1e-6 * np.eye(3)[..., None], strict=True):
        difference = (
            compute_quantile_and_mass(*args + step) - compute_quantile_and_mass(*args - step)
        ) / 2e-6
        np.testing.assert_allclose(derivative, difference, rtol=1e-5, atol=1e-6)


def test_float32_gradients_are_finite_on_every_interval():
    def sum_outputs(lower, upper):
        return (
            jmvn.truncated_normal(KEY, lower, upper) + compute_interval_log_mass(lower, upper)
        ).sum()

    assert np.isfinite(
        jax.jit(jax.grad(sum_outputs, (0, 1)))(*WIDE_INTERVALS.astype(np.float32))
    ).all()


@pytest.mark.parametrize(
    ("lower", "upper", "message"),
    [
        ([0.0, 1.0], [1.0, 0.0], "lower is above upper at index 1"),
        ([0.0, np.nan], [1.0, 1.0], "lower holds NaN"),
        ([0.0, 0.0], [np.nan, 1.0], "upper holds NaN"),
        ([INF, 0.0], [INF, 1.0], "lower equals upper at index 0"),
        ([0.0, 0.0], [1.0, 1.0, 1.0], "do not broadcast"),
    ],
)
def test_invalid_bounds_raise_with_their_cause(lower, upper, message):
    with pytest.raises(jmvn.InputError, match=message):
        jmvn.truncated_normal(KEY, lower, upper)


def test_bounds_must_broadcast_to_shape():
    with pytest.raises(jmvn.InputError, match="broadcasts to"):
        jmvn.truncated_normal(KEY, [0.0, 0.0], 1.0, (3, 1))


def test_invalid_traced_bounds_give_nan_only_in_their_draw():
    draw = jax.vmap(jax.value_and_grad(lambda lower: jmvn.truncated_normal(KEY, lower, 1.0)))
    for result in jax.jit(draw)(jnp.array([0.0, 2.0, np.nan])):
        assert np.isnan(result).tolist() == [False, True, True]
