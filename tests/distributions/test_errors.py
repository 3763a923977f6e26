import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jmvn

ZERO, EYE = np.zeros(2), np.eye(2)
KEY = jax.random.key(0)


def build_standard_normal():
    return jmvn.Gaussian(ZERO, EYE)


INVALID_VALUES = {
    "cov is not positive definite": lambda: jmvn.Gaussian(ZERO, [[1.0, 2], [2, 1]]),
    "cov is not symmetric": lambda: jmvn.Gaussian(ZERO, [[1, 0.9], [0, 1]]),
    "cov is singular": lambda: jmvn.Gaussian(ZERO, [[1.0, 1], [1, 1]]),
    "mean holds NaN": lambda: jmvn.Gaussian([0, np.nan], EYE),
    "lower must be lower": lambda: jmvn.Gaussian.from_cholesky(ZERO, [[1.0, 1], [0, 1]]),
    "df must be positive": lambda: jmvn.StudentT(0, ZERO, EYE),
    "df must be finite and above 1": lambda: jmvn.NormalInverseWishart(ZERO, 1, 1, EYE),
    "weights must be": lambda: jmvn.Mixture([-1, 2], jmvn.Gaussian(EYE, EYE)),
    "x holds NaN": lambda: build_standard_normal().log_prob([0, np.nan]),
    "x holds NaN or an infinite": lambda: build_standard_normal().log_prob([np.inf, 0]),
    "values holds NaN": lambda: jmvn.conditional(build_standard_normal(), [0], [np.nan]),
    "q must lie": lambda: jmvn.quantile(build_standard_normal(), 95),
    "NaN or an infinite value in column 1": lambda: jmvn.posterior([[0, 1], [1, np.nan], [2, 0]]),
    "Column 0 of data is constant": lambda: jmvn.posterior([[0.1, 1], [0.1, 2], [0.1, 0]]),
    "too few rows": lambda: jmvn.posterior([[0.0, 1]]),
    "a sample covariance of 2 columns needs 3": lambda: jmvn.mean_posterior(
        EYE, build_standard_normal()
    ),
    "Row 1 of labels": lambda: jmvn.mixture_posterior([[0.0], [1], [3]], [0, 2, 1], 2),
    "relaxation must lie": lambda: jmvn.gibbs(build_standard_normal(), relaxation=2.0),
}
INVALID_STRUCTURES = {
    "given holds 2": lambda dist: jmvn.conditional(dist, [2], [0.0]),
    "given takes integers": lambda dist: jmvn.conditional(dist, [0.0], [0.0]),
    "given names every column": lambda dist: jmvn.conditional(dist, [0, 1], ZERO),
    "keep names a column twice": lambda dist: jmvn.marginal(dist, [1, -1]),
    "values must have shape": lambda dist: jmvn.conditional(dist, [0], ZERO),
    "x must have shape": lambda dist: dist.log_prob(np.zeros(1)),
    "cov must have shape": lambda dist: jmvn.Gaussian(dist.mean, np.eye(3)),
    "x has dtype complex": lambda dist: dist.log_prob(ZERO + 1j),
    "key must be one JAX key": lambda dist: dist.sample(0),
    "blocks leaves out": lambda dist: jmvn.gibbs(dist, blocks=[[0]]),
    "describes only the mean": jmvn.predictive,
}


@pytest.mark.parametrize("message", INVALID_VALUES)
def test_invalid_concrete_value_raises_with_its_cause(message):
    with pytest.raises(jmvn.InputError, match=message):
        INVALID_VALUES[message]()


@pytest.mark.parametrize("message", INVALID_STRUCTURES)
def test_invalid_shape_dtype_or_index_also_raises_under_jit(message):
    for call in INVALID_STRUCTURES[message], jax.jit(INVALID_STRUCTURES[message]):
        with pytest.raises(jmvn.InputError, match=message):
            call(build_standard_normal())


def test_invalid_traced_value_gives_nan_only_in_its_element_and_gradient():
    covs = jnp.array([EYE, [[1, 2], [2, 1]], [[1, 0.9], [0, 1]], [[1, 1], [1, 1]]])

    def compute_log_prob(mean, cov):
        return jmvn.Gaussian(mean, cov).log_prob(jnp.ones(2))

    results = jax.vmap(jax.value_and_grad(compute_log_prob, (0, 1)))(jnp.zeros((4, 2)), covs)
    for leaf in jax.tree.leaves(results):
        assert np.isfinite(leaf[0]).all() and np.isnan(leaf[1:]).all()


def test_rank_deficient_float32_matrices_are_all_rejected():
    factors = np.random.default_rng(0).standard_normal((5000, 3, 2)).astype(np.float32)
    batch = jax.vmap(jmvn.Gaussian, (None, 0))(np.zeros(3, np.float32), factors @ factors.mT)
    assert np.isnan(batch.lower[:, 0, 0]).all()


def test_float32_kernel_matrix_on_a_thousand_points_is_accepted():
    points = np.linspace(0, 10, 1000)
    cov = np.exp(-np.square(points[:, None] - points) / 2) + 4e-4 * np.eye(1000)
    x = np.linalg.cholesky(cov) @ np.random.default_rng(0).standard_normal(1000)
    x, mean, cov = (array.astype(np.float32) for array in (x, 0 * x, cov))
    actual = jax.jit(lambda cov: jmvn.Gaussian(mean, cov).log_prob(x))(cov)
    np.testing.assert_allclose(
        actual, jax.scipy.stats.multivariate_normal.logpdf(x, mean, cov), 1e-3
    )


def test_large_float32_matrices_with_a_dense_null_vector_are_all_rejected():
    factors = np.random.default_rng(0).standard_normal((50, 200, 400))
    factors -= factors.mean(1, keepdims=True)
    covs = (factors @ factors.mT).astype(np.float32)
    assert np.isfinite(jnp.linalg.cholesky(covs)).all((1, 2)).any()
    batch = jax.vmap(jmvn.Gaussian, (None, 0))(np.zeros(200, np.float32), covs)
    assert np.isnan(batch.lower[:, 0, 0]).all()
