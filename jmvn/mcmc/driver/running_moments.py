"""Running means and variances, in constant memory."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from chex import ArrayTree, Numeric
from jax import Array

from jmvn.distributions.moments import Moments
from jmvn.foundations.pytree import pytree


@pytree
class RunningMoments:
    """The moments of one array so far, with a compensation term for each (Kahan 1965).

    Late in a long float32 run, an update is smaller than the rounding error of what it updates.
    """

    mean: Array
    var: Array
    mean_compensation: Array
    var_compensation: Array

    def merge_batch(
        self, mean: Array, var: Array, count: Numeric, previous_count: Numeric
    ) -> "RunningMoments":
        """Include the moments of `count` more draws, after `previous_count` earlier ones."""
        chex.assert_equal_shape([self.mean, mean, var])
        count = jnp.asarray(count, mean.dtype)
        weight = count / (jnp.asarray(previous_count, mean.dtype) + count)
        difference = mean - self.mean - self.mean_compensation
        mean_update = self.mean_compensation + weight * difference
        var_update = self.var_compensation + weight * (
            var - self.var + (1 - weight) * difference * difference
        )
        mean, var = self.mean + mean_update, self.var + var_update
        return RunningMoments(
            mean, var, mean_update - (mean - self.mean), var_update - (var - self.var)
        )


def create_accumulators(shapes: ArrayTree) -> Any:
    """An empty `RunningMoments` for each leaf."""
    return jax.tree.map(
        lambda leaf: RunningMoments(*[jnp.zeros(leaf.shape, jnp.result_type(leaf, float))] * 4),
        shapes,
    )


def add_moments(
    accumulators: Any, moments: Moments, count: Numeric, previous_count: Numeric
) -> Any:
    def merge_leaf(mean: Array, var: Array, accumulator: RunningMoments) -> RunningMoments:
        return accumulator.merge_batch(mean, var, count, previous_count)

    return jax.tree.map(merge_leaf, moments.mean, moments.var, accumulators)


def add_draws(accumulators: Any, draws: ArrayTree, previous_count: Numeric) -> Any:
    """Add the draws along each leaf's first axis."""

    def merge_leaf(leaf: Array, accumulator: RunningMoments) -> RunningMoments:
        leaf = leaf.astype(accumulator.mean.dtype)
        offsets = leaf - leaf[0]
        mean, var = leaf[0] + offsets.mean(0), offsets.var(0)
        return accumulator.merge_batch(mean, var, len(leaf), previous_count)

    return jax.tree.map(merge_leaf, draws, accumulators)


def get_moments(accumulators: Any) -> Moments:
    nodes, structure = jax.tree.flatten(accumulators, lambda node: isinstance(node, RunningMoments))
    means, variances = [node.mean for node in nodes], [node.var for node in nodes]
    return Moments(jax.tree.unflatten(structure, means), jax.tree.unflatten(structure, variances))
