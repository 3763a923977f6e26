"""Means and variances, and those of a mixture from those of its components."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jmvn.distributions.log_weights import decode_weights, get_max_derivative
from jmvn.foundations.linalg import compute_outer_product
from jmvn.foundations.pytree import pytree


@pytree
class Moments:
    """Elementwise means and variances.

    Attributes:
        mean: an array, or a pytree of arrays.
        var: the variance of each entry of `mean`, with the same structure.

    Example:
        >>> import jmvn
        >>> joint = jmvn.Gaussian([0.0, 0.0], [[2.0, 1.0], [1.0, 2.0]])
        >>> moments = jmvn.full_conditionals(joint, [1.0, 3.0])
        >>> print(moments.var.round(2))
        [1.5 1.5]
    """

    mean: Any
    var: Any


def average_components(log_weights: Array, values: Array, event_rank: int = 1) -> Array:
    """Average `values` (..., K, *event) under normalized `log_weights` (..., K)."""
    log_weights = log_weights.reshape(log_weights.shape + (1,) * event_rank)
    # A component of zero weight must not propagate its infinite variance.
    is_ignored = (log_weights == -jnp.inf) & ~jnp.isfinite(values)
    values = jnp.where(is_ignored, get_max_derivative(values.dtype), values)
    return (decode_weights(log_weights) * values).sum(-1 - event_rank)


def compute_mixture_moments(log_weights: Array, means: Array, variances: Array) -> Moments:
    """Each column's moments, from the components' `means` and `variances` (..., K, d)."""
    mean = average_components(log_weights, means)
    squares = variances + jnp.square(means - mean[..., None, :])
    return Moments(mean, average_components(log_weights, squares))


def compute_mixture_covariance(log_weights: Array, means: Array, covariances: Array) -> Array:
    """The covariance, from the components' `means` (..., K, d) and `covariances` (..., K, d, d)."""
    offsets = means - average_components(log_weights, means)[..., None, :]
    return average_components(log_weights, covariances + compute_outer_product(offsets), 2)
