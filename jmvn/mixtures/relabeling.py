"""Undoing label switching, by matching each draw's components to those of a reference fit."""

import chex
import jax.numpy as jnp
from jax import Array

from jmvn.foundations import control_flow
from jmvn.foundations.linalg import compute_gram, compute_half_log_det, einsum, matvec
from jmvn.mixtures.responsibilities import WhitenedMixture


def match_components(
    reference: WhitenedMixture, weights: Array, means: Array, covs: Array
) -> Array:
    """For each component of `reference`, the index of the matching component of one draw.

    The cost is the cross-entropy of the reference's component under the drawn one. Matching is
    greedy, by decreasing weight, so a nearly empty component cannot displace a large one.
    """
    chex.assert_equal_shape([means, reference.means])
    offsets = matvec(reference.whiteners, means[:, None] - reference.means)
    traces = einsum("kab,jab->kj", covs, compute_gram(reference.whiteners.mT))
    costs = (jnp.square(offsets).sum(-1) + traces) / 2
    costs -= reference.log_weights + compute_half_log_det(reference.whiteners)
    costs = jnp.nan_to_num(costs, nan=0)
    indices = jnp.arange(len(weights))

    def assign_component(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        pending_weights, order = carry
        source = jnp.argmax(pending_weights)
        target = jnp.argmin(jnp.where(order < 0, costs[source], jnp.inf))
        return jnp.where(indices == source, -1, pending_weights), jnp.where(
            indices == target, source, order
        )

    return control_flow.fori_loop(
        0, len(weights), assign_component, (weights, jnp.full_like(indices, -1))
    )[1]
