"""Probabilities, moments and draws given one row's `Condition` and a box on its other columns."""

import chex
import jax.numpy as jnp
from jax import Array

from jmvn.distributions.conditioning import select_columns
from jmvn.distributions.mixture import Mixture, as_mixture
from jmvn.distributions.student_t import StudentT
from jmvn.foundations.estimate import Estimate
from jmvn.foundations.linalg import embed_diagonal
from jmvn.foundations.pytree import replace_fields
from jmvn.mixtures.conditioning import Condition, apply_condition
from jmvn.truncated.conditioning import compute_box_log_weights, compute_box_lognormal_moments
from jmvn.truncated.probability import box_log_prob
from jmvn.truncated.rejection import sample_box

Box = tuple[chex.Array, chex.Array]  # lower and upper bounds, infinite at observed columns


def compute_conditional_box_log_prob(
    key: chex.PRNGKey,
    dist: StudentT | Mixture,
    condition: Condition,
    columns: Array,
    box: Box,
    given_box: Box | None,
    point_count: int,
) -> Estimate:
    """log P(box | condition, given_box), where `given_box` contains `box`.

    The bounds have shape (d,), and are finite only at the traced indices `columns`.
    """
    marginal = select_columns(condition_with_full_rank(dist, condition), columns)
    if given_box is None:
        return box_log_prob(key, marginal, box[0][columns], box[1][columns], points=point_count)
    lower_bounds, upper_bounds = (
        jnp.stack([inner[columns], outer[columns]])
        for inner, outer in zip(box, given_box, strict=True)
    )
    both = box_log_prob(key, marginal, lower_bounds, upper_bounds, points=point_count)
    return Estimate(both.value[0] - both.value[1], jnp.hypot(*both.error))


def compute_weights_in_box(
    key: chex.PRNGKey, dist: StudentT | Mixture, condition: Condition, columns: Array, box: Box
) -> Array:
    """The probability of each component, given `condition` and a `box` on `columns`."""
    log_weights, components = _condition_components(dist, condition)
    return jnp.exp(compute_box_log_weights(key, log_weights, components, columns, box))


def compute_lognormal_moments_in_box(
    key: chex.PRNGKey,
    dist: StudentT | Mixture,
    condition: Condition,
    columns: Array,
    box: Box,
    target: Array,
) -> tuple[Array, Array]:
    """The mean and sd of exp(x[target]), given `condition` and a `box` on `columns`."""
    log_weights, components = _condition_components(dist, condition)
    return compute_box_lognormal_moments(key, log_weights, components, columns, box, target)


def sample_conditional(
    key: chex.PRNGKey, dist: StudentT | Mixture, condition: Condition, box: Box | None, count: int
) -> Array:
    """Draws of shape (count, d), given `condition` and an optional `box` on all d columns."""
    if box is None:
        return apply_condition(dist, condition).sample(key, count)
    draws = sample_box(key, condition_with_full_rank(dist, condition), *box, count)
    return jnp.where(condition.observed, condition.values, draws)


def condition_with_full_rank(dist: StudentT | Mixture, condition: Condition) -> StudentT | Mixture:
    """The conditional, with unit scale at the observed columns so that it has a density.

    That changes the probability of no box that leaves those columns unbounded.
    """
    dist = apply_condition(dist, condition)
    identity = embed_diagonal(jnp.asarray(condition.observed, dist.dtype))
    if isinstance(dist, Mixture):
        components = replace_fields(dist.components, lower=dist.components.lower + identity)
        return replace_fields(dist, components=components)
    return replace_fields(dist, lower=dist.lower + identity)


def _condition_components(dist: StudentT | Mixture, condition: Condition) -> tuple[Array, StudentT]:
    mixture = as_mixture(condition_with_full_rank(dist, condition))
    assert isinstance(mixture.components, StudentT)
    return mixture.log_weights, mixture.components
