import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jmvn
from tests.reference import assert_chain_mean_close

KEY = jax.random.key(0)


def sample_draws(kernel, draws=4000):
    return jmvn.run_chains(KEY, kernel, draws=draws, chains=32).draws


def test_hoffs_reading_scores(real_table):
    scale = np.array([[625, 312.5], [312.5, 625]])
    data = jmvn.summarize(pd.read_csv(real_table("hoff_reading")))
    draws = sample_draws(jmvn.semiconjugate_gibbs(data, jmvn.Gaussian([50, 50], scale), 4, scale))
    gain, contrast = np.diff(draws.mean)[..., 0], np.array([-1, 1])
    assert_chain_mean_close(gain[..., None] < [1.4495, 6.6109, 11.7479], [0.025, 0.5, 0.975])
    assert_chain_mean_close(gain > 0, 0.99289)
    assert_chain_mean_close(
        stats.norm.cdf(gain / np.sqrt(draws.cov @ contrast @ contrast)), 0.70589
    )


def test_murrays_two_modes(real_table):
    known_mean = jmvn.Gaussian([0.0, 0.0], 1e-12 * np.eye(2))
    x = pd.read_csv(real_table("murray"))
    cov = sample_draws(jmvn.semiconjugate_gibbs(x, known_mean, 2, 0.001 * np.eye(2))).cov
    assert_chain_mean_close(cov[..., 0, 1] ** 2 / (cov[..., 0, 0] * cov[..., 1, 1]), 0.6593**2)
    assert_chain_mean_close(cov[..., 0, 0], 3.2016)


def test_cholesterols_mean_is_the_maximum_likelihood_one(real_table):
    # With missing values in only the last column and a vague prior, the two coincide.
    vague = jmvn.Gaussian(np.full(3, 200.0), 1e10 * np.eye(3))
    x = pd.read_csv(real_table("cholesterol"))
    draws = sample_draws(jmvn.semiconjugate_gibbs(x, vague, 2.01, 1e-6 * np.eye(3)))
    assert_chain_mean_close(draws.mean, [253.9286, 230.6429, 222.2372])


def test_complete_rows_match_quadrature_over_the_mean():
    """With the covariance integrated out, the mean's posterior is known up to a constant."""
    row_count, df, scale = 22, 4, np.array([[4.0, 2.0], [2.0, 4.0]])
    x = np.random.default_rng(0).multivariate_normal([1.0, 2.0], scale, row_count)
    prior = jmvn.Gaussian([0.0, 0.0], scale / 4)
    draws = sample_draws(jmvn.semiconjugate_gibbs(jmvn.summarize(x), prior, df, scale))

    grid = np.mgrid[-4:6:100j, -4:6:100j].reshape(2, -1).T
    residuals = x - grid[:, None]
    scales = scale + residuals.mT @ residuals
    weights = stats.multivariate_normal(cov=scale / 4).pdf(grid)
    weights *= np.linalg.det(scales) ** (-(df + row_count) / 2)
    assert_chain_mean_close(draws.mean, np.average(grid, 0, weights))
    assert_chain_mean_close(draws.mean**2, np.average(grid**2, 0, weights))
    assert_chain_mean_close(draws.cov, np.average(scales, 0, weights) / (df + row_count - 3))


def test_a_bimodal_correlation_matches_quadrature_over_the_covariance():
    """Complete rows of small variance and no correlation favor a correlation near +1 or -1."""
    df, scale = 2, 0.001
    complete = np.array([[0.8, 1.1], [0.8, -1.1], [-1.2, 0.9], [-1.2, -0.9]])
    first, second = np.random.default_rng(0).normal(0, 3, (2, 4, 1))
    x = np.r_[complete, first * [1, np.nan], second * [np.nan, 1]]
    known_mean = jmvn.Gaussian([0.0, 0.0], 1e-12 * np.eye(2))
    cov = sample_draws(jmvn.semiconjugate_gibbs(x, known_mean, df, scale * np.eye(2))).cov

    log_sd1, log_sd2, fisher_z = np.mgrid[-2:4:60j, -2:4:60j, -6:6:80j]
    sd1, sd2, correlation = np.exp(log_sd1), np.exp(log_sd2), np.tanh(fisher_z)
    scatter, determinant = scale * np.eye(2) + complete.T @ complete, 1 - correlation**2
    trace = scatter[0, 0] / sd1**2 + scatter[1, 1] / sd2**2  # scatter is diagonal
    weights = (sd1**2 * sd2**2 * determinant) ** (-(df + len(complete) + 3) / 2)
    weights *= np.exp(-trace / determinant / 2) * (sd1 * sd2) ** 3 * determinant  # the Jacobian
    for values, sd in (first, sd1), (second, sd2):
        weights *= stats.norm.pdf(values[:, 0], 0, sd[..., None]).prod(-1)
    sampled = cov[..., 0, 1] / np.sqrt(cov[..., 0, 0] * cov[..., 1, 1])
    assert_chain_mean_close(sampled > 0, 0.5)
    assert_chain_mean_close(sampled**2, np.average(correlation**2, weights=weights))
    assert_chain_mean_close(cov[..., 0, 0], np.average(sd1**2, weights=weights))


def test_a_monotone_missing_pattern_gives_the_regression_estimate_of_the_mean():
    x = np.random.default_rng(0).multivariate_normal([1, 2, 3], np.eye(3) + 2, 28)
    x = x[np.argsort(x[:, 0])]
    x[19:, 2] = np.nan  # at random given the first column, so the observed mean is biased
    predictors = np.c_[np.ones(28), x[:, :2]]
    coefficients = np.linalg.lstsq(predictors[:19], x[:19, 2])[0]
    vague = jmvn.Gaussian(np.zeros(3), 1e10 * np.eye(3))
    draws = sample_draws(jmvn.semiconjugate_gibbs(x, vague, 2.01, 1e-6 * np.eye(3)))
    assert_chain_mean_close(draws.mean, [*x[:, :2].mean(0), predictors.mean(0) @ coefficients])


def test_pathwise_gradient_is_the_posterior_covariance():
    """Under a prior N(m, I), d E[mean] / dm is the mean's posterior covariance."""
    data = jmvn.summarize(np.random.default_rng(0).standard_normal((6, 2)))

    def sample_means(center):
        prior = jmvn.Gaussian(jnp.array([center, 0.0]), jnp.eye(2))
        return sample_draws(jmvn.semiconjugate_gibbs(data, prior, 4, jnp.eye(2)), 2000).mean

    draws, slopes = jax.jit(lambda center: jax.jvp(sample_means, (center,), (1.0,)))(0.5)
    centered = draws - draws.mean((0, 1))
    assert_chain_mean_close(slopes - centered * centered[..., :1], 0)


def test_reversed_bounds_raise():
    with pytest.raises(jmvn.InputError, match="In row 1, lower is not below upper"):
        prior = jmvn.Gaussian([0.0], [[1.0]])
        jmvn.semiconjugate_gibbs([[1.0], [np.nan]], prior, 2, [[1.0]], lower=1.0, upper=0.0)
