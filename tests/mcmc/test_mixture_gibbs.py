import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jmvn
from tests.reference import assert_chain_mean_close

KEY = jax.random.key(0)
LABELS = np.repeat([0, 1], [40, 20])
NOISE = np.random.default_rng(0).standard_normal((60, 2))


def test_switched_labels_are_undone_and_far_clusters_stay_exact_in_float32():
    with jax.enable_x64(False):
        x = (NOISE + 1e4 * LABELS[:, None]).astype(np.float32)
        kernel = jmvn.mixture_gibbs(x, 2, keep_labels=True)
        switched = jmvn.Mixture([0.5, 0.5], jmvn.Gaussian([[1e4, 1e4], [0, 0]], np.eye(2)))
        draws = jmvn.run_chains(KEY, kernel, draws=300, chains=32, init=switched, warmup=5).draws
    exact = jmvn.mixture_posterior(x.astype(float), LABELS, 2)
    components = exact.components
    assert (draws.labels == LABELS).all()
    assert_chain_mean_close(draws.weights, exact.weights)
    assert_chain_mean_close(
        draws.covs, components.scale / (components.df - 3)[:, None, None], atol=0.005
    )


def test_known_labels_hold_and_a_small_dirichlet_concentration_stays_finite():
    prior = jmvn.MixturePosterior(
        np.full(4, 1e-4), jmvn.NormalInverseWishart([0, 0], 1, 4, np.eye(2))
    )
    kernel = jmvn.mixture_gibbs(NOISE, 4, prior, labels=2 * LABELS, keep_summaries=True)
    draws = jmvn.run_chains(KEY, kernel, draws=50).draws
    assert draws.labels is None
    assert (draws.summaries.count == np.array([40, 0, 20, 0])).all()
    np.testing.assert_allclose(draws.weights.sum(-1), 1)


def test_chains_start_from_each_equally_likely_local_optimum():
    corner = NOISE[:15] + 50
    corner = np.r_[corner, corner[:, ::-1]]
    x = np.concatenate([corner * signs for signs in ([1, 1], [1, -1], [-1, 1], [-1, -1])])
    draws = jmvn.run_chains(KEY, jmvn.mixture_gibbs(x, 2), draws=20, chains=64, warmup=5).draws
    is_split_by_first = draws.covs[..., 0, 0, 0] < draws.covs[..., 0, 1, 1]
    assert abs(is_split_by_first.mean() - 0.5) < 4 * 0.5 / np.sqrt(64)
    assert jmvn.diagnose(draws.covs).rhat.max() > 1.2


@pytest.mark.parametrize(("overlap", "components"), [(0, 1), (3, 2)])
def test_a_rarely_observed_pair_has_the_exact_posterior(overlap, components):
    """With variances known from many rows, the correlation's posterior is a 1-D integral."""
    row_count, df, scale = 4000, 6.0, np.array([[4.0, 1.0], [1.0, 3.0]])
    x = stats.zscore(np.random.default_rng(0).standard_normal((2, row_count // 2)), 1).T
    joint_rows = np.array([[1.0, -1.5], [-0.5, 1.0], [0.3, 0.2]])[:overlap]
    x = np.r_[x * [1, np.nan], x * [np.nan, 1], joint_rows]
    prior = jmvn.NormalInverseWishart([0, 0], 1, df, scale)
    kernel = jmvn.mixture_gibbs(x, components, prior, labels=np.zeros(len(x), int))
    covs = jmvn.run_chains(KEY, kernel, draws=100, chains=16, warmup=30).draws.covs[:, :, 0]
    correlations = covs[..., 0, 1] / np.sqrt(covs[..., 0, 0] * covs[..., 1, 1])

    grid = np.linspace(-0.995, 0.995, 200)
    densities = [
        stats.invwishart(df, scale).pdf(cov)
        * stats.multivariate_normal(cov=cov).pdf(np.r_[joint_rows, [[0, 0]]]).prod()
        for cov in np.eye(2) + grid[:, None, None] * (1 - np.eye(2))
    ]
    for power in 1, 2:
        assert_chain_mean_close(correlations**power, np.average(grid**power, weights=densities))
    assert jmvn.diagnose(correlations).ess_bulk > 400


def test_a_pathwise_gradient_raises():
    def sum_means(center):
        prior = jmvn.NormalInverseWishart(center, 1, 4, jnp.eye(2))
        return jmvn.run_chains(KEY, jmvn.mixture_gibbs(NOISE, 2, prior), draws=2).draws.means.sum()

    with pytest.raises(ValueError, match="draw_sensitivity"):
        jax.eval_shape(jax.grad(sum_means), jnp.zeros(2))
