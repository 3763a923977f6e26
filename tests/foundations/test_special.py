import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jmvn.foundations.special import (
    compute_log_gamma_ratio,
    compute_student_log_cdf,
    compute_student_quantile,
    interpolate_student_log_cdf,
)


def test_log_gamma_ratio_avoids_cancellation():
    x = np.array([1e-3, 0.5, 3.0, 40.0])
    expected = special.gammaln(x + 2.5) - special.gammaln(x)
    np.testing.assert_allclose(compute_log_gamma_ratio(x, 2.5), expected, rtol=1e-13)
    assert compute_log_gamma_ratio(jnp.float32(1e7), 1.0) == pytest.approx(np.log(1e7), rel=1e-6)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-8), (np.float32, 3e-4)])
def test_student_functions_match_scipy(dtype, tolerance):
    df = np.array([0.5, 1, 2.05, 7, 300, 1e7], dtype)[:, None]
    t = np.array([-30, -4, -1e-3, 0, 0.7, 5], dtype)
    expected = stats.t.logcdf(t.astype(float), df.astype(float))
    np.testing.assert_allclose(jax.jit(compute_student_log_cdf)(df, t), expected, rtol=tolerance)
    q = np.array([1e-8, 0.01, 0.3, 0.5, 0.975], dtype)
    expected = stats.t.ppf(q.astype(float), df.astype(float))
    np.testing.assert_allclose(
        jax.jit(compute_student_quantile)(df, q), expected, tolerance, tolerance
    )


@pytest.mark.parametrize("df", [2.0, 12.0, 250.0, 1e5])
def test_interpolated_log_cdf_matches_scipy(df):
    t = np.sinh(np.linspace(-4, 4, 201))
    actual = jax.jit(interpolate_student_log_cdf)(np.float64(df), t)
    np.testing.assert_allclose(actual, stats.t.logcdf(t, df), rtol=0, atol=1e-6)
