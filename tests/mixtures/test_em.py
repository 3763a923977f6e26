import jax
import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import jmvn
from tests.reference import compute_expected_covariances

KEY = jax.random.key(0)
IRIS, SPECIES = load_iris(return_X_y=True)


def test_em_recovers_iris():
    for seed in range(3):
        fitted = jmvn.predictive(
            jmvn.mixture_em(jax.random.key(seed), IRIS, 3, weights=np.ones(150))
        )
        assert adjusted_rand_score(SPECIES, fitted.membership(IRIS).argmax(1)) >= 0.85


def test_em_steps_match_scikit_learn():
    weak_prior = jmvn.NormalInverseWishart(IRIS.mean(0), 1e-9, 3.001, 1e-9 * np.eye(4))
    repeats = 1e8  # so that the prior is negligible
    actual = jmvn.mixture_em(
        KEY, IRIS, 3, weak_prior, weights=np.full(150, repeats), labels=SPECIES, restarts=1, steps=2
    )
    covs = [np.cov(cluster_rows.T, ddof=0) for cluster_rows in IRIS.reshape(3, 50, 4)]
    start = {"weights_init": [1 / 3] * 3, "means_init": IRIS.reshape(3, 50, 4).mean(1)}
    with pytest.warns(match="did not converge"):
        expected = GaussianMixture(
            3, reg_covar=0, max_iter=2, precisions_init=np.linalg.inv(covs), **start
        ).fit(IRIS)
    np.testing.assert_allclose(
        compute_expected_covariances(actual),
        expected.covariances_[np.argsort(-expected.weights_)],
        rtol=1e-6,
    )


def test_em_does_not_inflate_a_narrow_cluster_variance():
    x = np.random.default_rng(0).standard_normal((150, 4)) * np.repeat([1, 1, 0.003], 50)[:, None]
    fitted = jmvn.mixture_em(KEY, x + 9 * SPECIES[:, None], 3, weights=np.ones(150))
    narrow_index = np.argmax(fitted.components.mean[:, 0])
    np.testing.assert_allclose(
        np.diag(compute_expected_covariances(fitted)[narrow_index]), x[100:].var(0), rtol=0.15
    )


def test_em_never_collapses_on_equal_rows_or_a_coarse_column():
    x = np.random.default_rng(0).standard_normal((150, 4))
    x[:20], x[20:, 3] = 3.0, np.arange(130) % 2
    covs = compute_expected_covariances(jmvn.mixture_em(KEY, x, 3, weights=np.ones(150)))
    assert np.linalg.eigvalsh(covs).min() > 1e-4


def test_distant_narrow_clusters_keep_their_covariances_in_float32():
    row_count = 20_000
    rng, labels = np.random.default_rng(0), np.arange(row_count) % 3 // 2
    noise = rng.standard_normal((row_count, 5)) @ np.linalg.cholesky(0.5 * np.eye(5) + 0.5).T
    x = (noise + 1e4 * labels[:, None]).astype(np.float32)
    expected = [np.cov(noise[labels == k].T) for k in (0, 1)]
    with jax.enable_x64(False):
        for posterior in jmvn.mixture_posterior(x, labels, 2), jmvn.mixture_em(KEY, x, 2):
            np.testing.assert_allclose(compute_expected_covariances(posterior), expected, atol=0.01)
