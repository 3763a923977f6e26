import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jmvn

KEY = jax.random.key(0)
MEAN = np.array([1.0, -2.0, 0.5])
COV = np.array([[2.0, 0.6, -0.4], [0.6, 1.0, 0.2], [-0.4, 0.2, 0.5]])
S = np.array([[2.0, 1.0], [1.0, 2.0]])
X = np.random.default_rng(0).standard_normal((7, 3))


def assert_mean_close(draws, expected):
    draws = np.asarray(draws)
    assert (abs(draws.mean(0) - expected) < 4.5 * stats.sem(draws)).all()


def test_every_constructor_matches_scipy_density():
    for dist in (
        jmvn.Gaussian(MEAN, COV),
        jmvn.Gaussian.from_cholesky(MEAN, np.linalg.cholesky(COV)),
        jmvn.Gaussian.from_precision(MEAN, np.linalg.inv(COV)),
    ):
        np.testing.assert_allclose(dist.log_prob(X), stats.multivariate_normal(MEAN, COV).logpdf(X))
        np.testing.assert_allclose(dist.cov, COV)
    expected = stats.multivariate_t(MEAN, COV, 3.5).logpdf(X)
    np.testing.assert_allclose(jmvn.StudentT(3.5, MEAN, COV).log_prob(X), expected)


@pytest.mark.parametrize("dim", [3, 13])
def test_draws_and_densities_span_many_blocks(dim):
    cov = 0.9 ** abs(np.arange(dim)[:, None] - np.arange(dim))
    dist = jmvn.Gaussian(np.arange(dim), cov)
    draws = np.asarray(dist.sample(KEY, (150_001,)))
    assert len(np.unique(draws[:, 0])) == len(draws)
    assert_mean_close(draws, np.arange(dim))
    centered = draws - np.arange(dim)
    assert_mean_close(centered * centered[:, -1:], cov[-1])
    np.testing.assert_allclose(
        dist.log_prob(draws), stats.multivariate_normal(cov=cov).logpdf(centered)
    )


def test_student_draws_share_one_scale():
    offsets = np.asarray(jmvn.StudentT(4.0, MEAN, COV).sample(KEY, 50_000)) - MEAN
    radius = (offsets @ np.linalg.inv(COV) * offsets).sum(1)
    assert stats.kstest(radius / 3, stats.f(3, 4).cdf).pvalue > 1e-3


def test_batches_built_under_vmap():
    batch = jax.vmap(jmvn.Gaussian)(jnp.arange(4.0)[:, None], jnp.ones((4, 1, 1)))
    assert batch.sample(KEY).shape == (4, 1)
    draws = batch.sample(KEY, (5, 2))
    assert draws.shape == (5, 2, 4, 1)
    np.testing.assert_allclose(
        batch.log_prob(draws), stats.norm(np.arange(4)).logpdf(draws[..., 0])
    )
    np.testing.assert_allclose(batch.log_prob([1.0]), stats.norm(np.arange(4)).logpdf(1))


def test_inverse_wishart_moments_and_density():
    draws = jmvn.NormalInverseWishart([1.0, 2.0], 4, 10, S).sample(KEY, 200_000)
    assert_mean_close(draws.cov, S / 7)
    assert_mean_close((draws.cov - S / 7) ** 2, [[0.032653, 0.018878], [0.018878, 0.032653]])
    offsets = np.asarray(draws.mean) - [1, 2]
    assert_mean_close(offsets[:, :, None] * offsets[:, None], S / 7 / 4)
    density = jmvn.NormalInverseWishart([0.0, 0.0], 3, 4, S).log_prob(
        jmvn.Gaussian([1.0, 0], S / 2)
    )
    mean_log_density = stats.multivariate_normal(cov=S / 6).logpdf([1, 0])
    assert density - mean_log_density == pytest.approx(-2.020060, abs=1e-6)


def test_mixture_density_moments_and_labels():
    weights, means = np.array([0.2, 0.0, 0.8]), np.stack([MEAN, 9 * MEAN, -MEAN])
    mixture = jmvn.Mixture(weights, jmvn.Gaussian(means, np.stack([COV, COV, 2 * COV])))
    log_densities = np.array(
        [
            stats.multivariate_normal(m, c * COV).logpdf(X)
            for m, c in zip(means, [1, 1, 2], strict=True)
        ]
    )
    expected = special.logsumexp(log_densities, 0, weights[:, None])
    np.testing.assert_allclose(mixture.log_prob(X), expected)
    np.testing.assert_allclose(mixture.membership(X), np.exp(log_densities - expected).T * weights)
    draws, labels = map(np.asarray, mixture.sample_with_labels(KEY, 100_000))
    assert 1 not in labels
    assert_mean_close(labels == 0, 0.2)
    assert_mean_close(draws[labels == 0], MEAN)
    assert_mean_close(draws, mixture.mean)
    centered = draws - np.asarray(mixture.mean)
    assert_mean_close(centered[:, :, None] * centered[:, None], mixture.cov)


def test_pathwise_gradient_through_covariance_draws():
    def sample_variances(df):
        return jmvn.NormalInverseWishart([0.0, 0.0], 1, df, S).sample(KEY, 50_000).cov[:, 1, 1]

    assert_mean_close(jax.jit(jax.jacfwd(sample_variances))(10.0), -2 / 7**2)


def test_gradient_through_a_sampled_label_raises():
    components = jmvn.Gaussian([[0.0], [1.0]], [[1.0]])
    with pytest.raises(ValueError, match="draw_sensitivity"):
        jax.grad(lambda w: jmvn.Mixture(w, components).sample(KEY, 9).sum())(jnp.ones(2))
