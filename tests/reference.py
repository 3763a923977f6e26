"""Published values and helpers that several test files share."""

import numpy as np

import jmvn


def build_symmetric(upper_triangle):
    matrix = np.zeros((3, 3))
    matrix[np.triu_indices(3)] = upper_triangle
    return matrix + np.triu(matrix, 1).T


# The summary of `dataset1`, from Zhang Chen's R package MVNBayesian.
FIRST_TABLE = jmvn.Summary(
    25.0,
    np.array([75.0292, 15.124, 5.596]),
    24
    * build_symmetric(
        [54.198407666667, -30.484350833333, -17.098445, 21.0777, 5.302529166667, 10.2723]
    ),
)


def build_first_prior():
    return jmvn.Gaussian([80.0, 16.0, 3.0], np.eye(3))


def compute_first_mean_posterior():
    return jmvn.mean_posterior(FIRST_TABLE, build_first_prior())


def assert_chain_mean_close(draws, expected, atol=0.0):
    """The mean of draws (chains, draws, ...) is within Monte Carlo error, judged across chains."""
    means = np.asarray(draws, float).mean(1)
    standard_error = means.std(0, ddof=1) / np.sqrt(len(means))
    np.testing.assert_array_less(
        abs(means.mean(0) - np.asarray(expected)), 4.5 * standard_error + atol
    )


def compute_expected_covariances(posterior):
    """The inverse-Wishart mean of each component of a `MixturePosterior`."""
    components = posterior.components
    return np.asarray(components.scale / (components.df - components.dim - 1)[:, None, None])
