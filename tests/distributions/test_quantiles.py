import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jmvn

RNG = np.random.default_rng(1)
FACTOR = RNG.standard_normal((4, 6))
MEAN, COV = 2 * RNG.standard_normal(4), FACTOR @ FACTOR.T


def test_quantiles_invert_scipy_cdf():
    q = np.array([1e-12, 0.02, 0.3, 0.5, 0.9, 1 - 1e-6])
    locs, scales, df = np.array([-1e4, 0.0, 2.0]), np.array([1e-2, 1.0, 30.0]), [2.5, 4.0, 50.0]
    components = jmvn.StudentT(df, locs[:, None], scales[:, None, None] ** 2)
    points = np.asarray(jmvn.quantile(jmvn.Mixture([0.1, 0.6, 0.3], components), q))
    np.testing.assert_allclose(
        stats.t.cdf(points, df, locs, scales) @ [0.1, 0.6, 0.3], q, rtol=1e-7
    )
    expected = stats.norm.ppf([[0], [0.1], [1]], MEAN, np.sqrt(np.diag(COV)))
    np.testing.assert_allclose(jmvn.quantile(jmvn.Gaussian(MEAN, COV), [0, 0.1, 1]), expected)


def test_second_derivative_of_a_mixture_quantile():
    def compute_upper_quantile(df):
        components = jmvn.StudentT(df, jnp.array([[0.0], [2.0]]), jnp.eye(1))
        return jmvn.quantile(jmvn.Mixture(jnp.array([0.3, 0.7]), components), 0.9)[0]

    difference = (
        compute_upper_quantile(4.001)
        - 2 * compute_upper_quantile(4.0)
        + compute_upper_quantile(3.999)
    ) / 1e-6
    assert jax.jit(jax.hessian(compute_upper_quantile))(4.0) == pytest.approx(
        float(difference), rel=1e-5
    )
