"""Conditioning on a mask of observed columns and on a set of allowed components."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jmvn.distributions.conditioning import conditional_where
from jmvn.distributions.mixture import Mixture, as_mixture
from jmvn.distributions.student_t import StudentT
from jmvn.foundations.pytree import replace_fields


class Condition(NamedTuple):
    """What is known exactly of one row, or of several rows that have the same columns observed.

    Attributes:
        observed: booleans of shape (d,).
        values: shape (..., d). Entries that are not observed may hold anything.
        allowed: booleans of shape (..., K) for the components that a row may come from, or None
            for all. If a mixture has K components for each posterior draw, they apply to each.
    """

    observed: chex.Array
    values: chex.Array
    allowed: chex.Array | None = None


def apply_condition(dist: StudentT | Mixture, condition: Condition) -> StudentT | Mixture:
    """`conditional_where`, restricted to the allowed components."""
    observed, values, allowed = condition
    dist = conditional_where(dist, observed, values)
    if allowed is None or not isinstance(dist, Mixture):
        return dist
    allowed = jnp.tile(allowed, dist.log_weights.shape[-1] // allowed.shape[-1])
    log_weights = jax.nn.log_softmax(jnp.where(allowed, dist.log_weights, -jnp.inf))
    return replace_fields(dist, log_weights=log_weights)


def compute_conditional_weights(dist: StudentT | Mixture, condition: Condition) -> Array:
    """The probability of each component given `condition`: shape (..., components)."""
    return jnp.exp(as_mixture(apply_condition(dist, condition)).log_weights)
