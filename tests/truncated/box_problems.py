"""Boxes with known results. Padding gives them one shape, so that they share one compilation."""

import numpy as np
from scipy import linalg

import jmvn

INF = np.inf
DIM = 50


def pad_problem(mean, cov, lower, upper):
    """The same problem with independent, unbounded columns added."""
    count = len(cov)

    def pad_vector(values, padding):
        return np.concatenate([np.broadcast_to(values, count), np.full(DIM - count, padding)])

    dist = jmvn.Gaussian(pad_vector(mean, 0.0), linalg.block_diag(cov, np.eye(DIM - count)))
    return dist, pad_vector(lower, -INF), pad_vector(upper, INF)


def build_equicorrelated_cov(dim, correlation=0.5):
    return (1 - correlation) * np.eye(dim) + correlation


def build_autoregressive_cov(dim, correlation):
    return correlation ** abs(np.arange(dim)[:, None] - np.arange(dim))


def build_botev_problem(dim):
    """Example I of Botev (2017)."""
    return pad_problem(0, np.linalg.inv(build_equicorrelated_cov(dim)), 0.5, 1)


def build_skewed_pair():
    return pad_problem(0.5, [[1, 1.2], [1.2, 2]], [-1, -INF], [0.5, 1])


def get_mean_posterior():
    """The mean posterior in MVNBayesian's introduction, as a mean and a covariance."""
    cov = [
        [0.5344668, -0.2869853, -0.1825270],
        [-0.2869853, 0.2709701, -0.0295218],
        [-0.1825270, -0.0295218, 0.2071856],
    ]
    return np.array([77.90837, 14.01146, 4.12498]), np.array(cov)


def build_separated_mixture():
    """A mixture whose components lie far apart, with very different box probabilities."""
    scales = np.stack(
        [build_autoregressive_cov(5, 0.95), 2 * build_equicorrelated_cov(5), np.eye(5)]
    )
    locs = np.array([[0.0, 0, 0, 0, 0], [1, 0, 0, 1, 60], [1, 1, 1, 1, 1]])
    dist = jmvn.Mixture([0.7, 0.3, 0.0], jmvn.StudentT([2.0, 12.0, 5.0], locs, scales))
    return dist, np.array([0.5, -1, -INF, -2, -INF]), np.array([INF, 3, 2, INF, INF])


def sample_by_naive_rejection(dist, lower, upper, count=600_000):
    """Draws from a mixture of Student-ts in a box, by NumPy and brute force."""
    rng, components = np.random.default_rng(0), dist.components
    blocks = []
    for k, size in enumerate(rng.multinomial(count, np.asarray(dist.weights))):
        normals = rng.standard_normal((size, dist.dim)) @ np.asarray(components.lower[k]).T
        scales = np.sqrt(rng.chisquare(components.df[k], (size, 1)) / float(components.df[k]))
        blocks.append(np.asarray(components.loc[k]) + normals / scales)
    rows = np.concatenate(blocks)
    return rows[((lower <= rows) & (rows <= upper)).all(-1)]


def assert_same_deciles(draws, reference, effective=None):
    """Each column of `draws` has the reference's deciles, to within Monte Carlo error."""
    draws = np.reshape(draws, (-1, reference.shape[-1]))
    levels = np.arange(1, 10)[:, None] / 10
    fractions = (draws[:, None] < np.quantile(reference, levels[:, 0], 0)).mean(0)
    variance = levels * (1 - levels) * (1 / (effective or len(draws)) + 1 / len(reference))
    assert abs((fractions - levels) / np.sqrt(variance)).max() < 4.5
