"""Statistics of a mixture's draws that are invariant to label switching."""

import chex
import jax.numpy as jnp
from jax import Array

from jmvn.distributions.gaussian import Gaussian
from jmvn.distributions.mixture import Mixture
from jmvn.foundations.linalg import cholesky, get_diagonal
from jmvn.foundations.pytree import construct_unchecked


def compute_monitored_statistics(weights: Array, means: Array, covs: Array, rows: Array) -> Array:
    """Each draw's log-density at the m `rows`, then the mean and the variance of each column.

    `weights` has shape (chains, draws, K), and the result (chains, draws, m + 2d).
    """
    chex.assert_rank([weights, means, covs, rows], [3, 4, 5, 2])
    components = construct_unchecked(Gaussian, mean=means, lower=cholesky(covs))
    mixture = construct_unchecked(Mixture, log_weights=jnp.log(weights), components=components)
    log_densities = jnp.moveaxis(mixture.log_prob(rows[:, None, None]), 0, -1)
    return jnp.concatenate([log_densities, mixture.mean, get_diagonal(mixture.cov)], -1)
