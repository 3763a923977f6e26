"""Prior predictive tests of one component's sample means. These run on the host, in NumPy."""

from typing import NamedTuple

import chex
import numpy as np

from jmvn.conjugate.mean_prior import MeanPrior
from jmvn.conjugate.summary import Summary
from jmvn.distributions.normal_inverse_wishart import NormalInverseWishart


class ConflictTest(NamedTuple):
    """F-tests of the sample means of m columns against one prior.

    Attributes:
        columns, prior_mean, sample_mean: shape (m,).
        scores: each difference between the means, in standard errors.
        p_values: two-sided, of each score.
        joint_p_value: of all m differences together.
    """

    columns: np.ndarray
    prior_mean: np.ndarray
    sample_mean: np.ndarray
    scores: np.ndarray
    p_values: np.ndarray
    joint_p_value: float


def compute_conflict_tests(
    summaries: Summary, prior: NormalInverseWishart | None, mean_prior: MeanPrior | None
) -> list[ConflictTest]:
    """A test for each prior that is not None. The leaves of `summaries` have an axis of draws."""
    chex.assert_rank(summaries.mean, 2)
    count, means = float(summaries.count.mean()), np.asarray(summaries.mean)
    scatter, df = np.asarray(summaries.scatter).mean(0), count - 1
    between_draws = np.cov(means.T, ddof=0).reshape(scatter.shape)
    hypotheses = []  # columns, prior mean, and the prior covariance of the mean
    if prior is not None:
        factor = np.asarray(prior.lower)
        scatter, df = scatter + factor @ factor.T, df + float(prior.predictive_df)
        prior_cov = scatter / df / float(prior.count)
        hypotheses.append((np.arange(prior.dim), np.asarray(prior.mean), prior_cov))
    if mean_prior is not None:
        columns, mean = np.asarray(mean_prior.columns), np.asarray(mean_prior.mean)
        hypotheses.append((columns, mean, np.diag(mean_prior.sd**2)))
    tests = []
    for columns, mean, prior_cov in hypotheses:
        sampling_cov = (scatter / df / count + between_draws)[np.ix_(columns, columns)]
        tests.append(
            _compare_means(columns, mean, means.mean(0)[columns], prior_cov + sampling_cov, df)
        )
    return tests


def _compare_means(
    columns: np.ndarray, prior_mean: np.ndarray, sample_mean: np.ndarray, cov: np.ndarray, df: float
) -> ConflictTest:
    from scipy.special import fdtrc

    scales = np.sqrt(np.diag(cov))
    scores = (sample_mean - prior_mean) / scales
    statistic = scores @ np.linalg.solve(cov / np.outer(scales, scales), scores) / len(columns)
    p_values, joint_p_value = fdtrc(1, df, scores**2), fdtrc(len(columns), df, statistic)
    return ConflictTest(columns, prior_mean, sample_mean, scores, p_values, joint_p_value)
