import jax
import numpy as np
import pytest
from scipy import stats

import jmvn
from tests.reference import (
    FIRST_TABLE,
    build_first_prior,
    build_symmetric,
    compute_first_mean_posterior,
)

ROWS = np.array([[1.0, 0.0], [0.0, 1.0], [2.0, 2.0]])
POSTERIOR_COV = build_symmetric(
    [0.5344668, -0.2869853, -0.1825270, 0.2709701, -0.0295218, 0.2071856]
)


def build_unit_prior():
    return jmvn.NormalInverseWishart([0.0, 0.0], 1, 4, np.eye(2))


def test_mean_posterior_matches_mvnbayesian():
    posterior = compute_first_mean_posterior()
    np.testing.assert_allclose(posterior.mean, [77.90837, 14.01146, 4.12498], atol=1e-5)
    np.testing.assert_allclose(posterior.cov, POSTERIOR_COV, atol=1e-7)
    jacobian = jax.jacobian(
        lambda prior_mean: (
            jmvn.mean_posterior(FIRST_TABLE, jmvn.Gaussian(prior_mean, np.eye(3))).mean
        )
    )
    np.testing.assert_allclose(jacobian(build_first_prior().mean), POSTERIOR_COV, atol=1e-7)
    conditional = jmvn.conditional(posterior, [1, 2], [13, 4])
    assert conditional.mean[0] == pytest.approx(79.22612, abs=1e-5)
    assert conditional.cov[0, 0] == pytest.approx(0.006428716, abs=1e-9)
    accepted = jmvn.within(posterior.sample(jax.random.key(0), 10**6), [0], [78], 0.3)
    assert accepted.rate == pytest.approx(0.31610, abs=4 * np.sqrt(0.316 * 0.684 / 10**6))


def test_predictive_under_reference_prior_matches_least_squares():
    # These degrees of freedom are the reference prior of one column's regression on the others.
    vague = jmvn.NormalInverseWishart(FIRST_TABLE.mean, 25, 22, FIRST_TABLE.scatter)
    new_row = jmvn.conditional(jmvn.predictive(vague), [1, 2], [13, 4])
    assert new_row.df == 22
    assert new_row.loc[0] == pytest.approx(79.221, abs=5e-4)
    assert new_row.lower[0, 0] == pytest.approx(0.431, abs=5e-4)


def test_mean_posterior_of_21_rows_matches_mvnbayesian(real_table):
    rows = np.loadtxt(real_table("mvnbayesian_1"), delimiter=",", skiprows=1)
    posterior = jmvn.mean_posterior(rows[:21], build_first_prior())
    np.testing.assert_allclose(posterior.mean, [78.079410, 13.980063, 4.006232], atol=1e-6)


def test_mean_posterior_of_rows_matches_closed_form():
    mixing = np.linalg.cholesky(FIRST_TABLE.scatter / 24).T
    rows = FIRST_TABLE.mean + np.random.default_rng(0).standard_normal((21, 3)) @ mixing
    prior, precision = build_first_prior(), np.linalg.inv(np.cov(rows.T))
    expected_cov = np.linalg.inv(21 * precision + np.eye(3))
    posterior = jmvn.mean_posterior(rows, prior)
    np.testing.assert_allclose(posterior.cov, expected_cov)
    np.testing.assert_allclose(
        posterior.mean, expected_cov @ (precision @ rows.sum(0) + prior.mean)
    )


def test_posterior_and_predictive_match_closed_form():
    posterior, scale = (
        jmvn.posterior(ROWS, build_unit_prior()),
        np.array([[3.75, 1.75], [1.75, 3.75]]),
    )
    np.testing.assert_allclose([*posterior.mean, posterior.count, posterior.df], [0.75, 0.75, 4, 7])
    np.testing.assert_allclose(posterior.scale, scale)
    assert jmvn.predictive(posterior).df == 6
    np.testing.assert_allclose(jmvn.predictive(posterior).scale, scale * 5 / 24)


def test_evidence_is_the_product_of_one_step_predictions():
    posterior, total = build_unit_prior(), 0.0
    for row in ROWS:
        new_row = jmvn.predictive(posterior)
        total += stats.multivariate_t(new_row.loc, new_row.scale, float(new_row.df)).logpdf(row)
        posterior = jmvn.posterior(row[None], posterior)
    assert jmvn.log_evidence(ROWS, build_unit_prior()) == pytest.approx(total)
