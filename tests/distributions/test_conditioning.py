import gmr
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jmvn

RNG = np.random.default_rng(1)
FACTORS = RNG.standard_normal((3, 4, 6))
WEIGHTS, MEANS, COVS = (
    np.array([0.5, 0.2, 0.3]),
    2 * RNG.standard_normal((3, 4)),
    FACTORS @ FACTORS.mT,
)
X = RNG.standard_normal((5, 4))


@pytest.fixture(params=["gaussian", "student", "mixture"], scope="module")
def dist(request):
    if request.param == "gaussian":
        return jmvn.Gaussian(MEANS[0], COVS[0])
    if request.param == "student":
        return jmvn.StudentT(3.0, MEANS[0], COVS[0])
    return jmvn.Mixture(WEIGHTS, jmvn.StudentT([3.0, 5.0, 9.0], MEANS, COVS))


def test_joint_is_marginal_times_conditional(dist):
    conditional_log_prob = jmvn.conditional(dist, [3, 1], X[:, [3, 1]]).log_prob(X[:, [0, 2]])
    np.testing.assert_allclose(
        jmvn.marginal(dist, [1, 3]).log_prob(X[:, [1, 3]]) + conditional_log_prob, dist.log_prob(X)
    )


def test_sequential_masked_and_full_conditionals_match_conditional(dist):
    x = X[0]
    direct = jmvn.conditional(dist, [0, 1, 3], x[[0, 1, 3]])
    sequential = jmvn.conditional(jmvn.conditional(dist, [1], x[[1]]), [0, 2], x[[0, 3]])
    masked = jmvn.conditional_where(dist, [True, True, False, True], x * [1, 1, np.nan, 1])
    moments = jmvn.full_conditionals(dist, x)
    np.testing.assert_allclose(
        [sequential.mean[0], masked.mean[2], moments.mean[2]], direct.mean[0]
    )
    np.testing.assert_allclose(
        [sequential.cov[0, 0], masked.cov[2, 2], moments.var[2]], direct.cov[0, 0]
    )
    expected = [x[0], x[1], jmvn.quantile(direct, 0.9)[0], x[3]]
    np.testing.assert_allclose(jmvn.quantile(masked, 0.9), expected)


def test_mixture_conditional_matches_gmr():
    expected = gmr.GMM(3, WEIGHTS, MEANS, COVS).condition([0, 2], X[0, :2])
    actual = jmvn.conditional(jmvn.Mixture(WEIGHTS, jmvn.Gaussian(MEANS, COVS)), [0, 2], X[0, :2])
    np.testing.assert_allclose(actual.weights, expected.priors)
    np.testing.assert_allclose(actual.components.mean, expected.means)
    np.testing.assert_allclose(actual.components.cov, expected.covariances)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extreme_conditions_and_zero_weights_stay_finite(dtype):
    def compute_conditional_mean(weights, means, x):
        mixture = jmvn.Mixture(weights, jmvn.Gaussian(means, jnp.eye(2, dtype=dtype)))
        return jmvn.conditional(mixture, [0], x).mean[0]

    arguments = [np.array(a, dtype) for a in ([1, 1, 0], [[0, 0], [1, 5], [100, 9]], [100])]
    value, gradients = jax.jit(jax.value_and_grad(compute_conditional_mean, (0, 1, 2)))(*arguments)
    assert value == pytest.approx(5)
    assert all(np.isfinite(gradient).all() for gradient in gradients)


@pytest.mark.parametrize(("dtype", "log10_condition"), [(np.float32, 4), (np.float64, 12)])
@settings(max_examples=20)
@given(seed=st.integers(0, 10**6))
def test_conditional_is_accurate_for_ill_conditioned_and_rescaled_covariances(
    dtype, log10_condition, seed
):
    rng = np.random.default_rng(seed)
    rotation, units = np.linalg.qr(rng.standard_normal((4, 4)))[0], 10 ** rng.uniform(-6, 6, 4)
    cov = rotation * np.logspace(0, -log10_condition, 4) @ rotation.T
    x = np.linalg.cholesky(cov) @ rng.standard_normal(4)
    dist = jmvn.Gaussian(np.zeros(4, dtype), (cov * np.outer(units, units)).astype(dtype))
    actual = jmvn.conditional(dist, [1, 2, 3], (x * units)[1:])
    precision = np.linalg.inv(cov)[0]
    sd = precision[0] ** -0.5
    assert abs(actual.mean[0] / units[0] + precision[1:] @ x[1:] / precision[0]) < 0.02 * sd
    assert actual.lower[0, 0] / units[0] == pytest.approx(sd, rel=0.02)
