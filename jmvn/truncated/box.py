"""A distribution with bounds, in the one form that represents every distribution type."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jmvn.distributions.base import Distribution
from jmvn.distributions.conditioning import check_distribution
from jmvn.distributions.mixture import as_mixture
from jmvn.distributions.student_t import StudentT
from jmvn.foundations.arguments import Numbers, broadcast_batch_shapes
from jmvn.foundations.linalg import get_diagonal
from jmvn.foundations.pytree import pytree
from jmvn.foundations.runtime_checks import mask_with_nan, require
from jmvn.truncated.bounds import broadcast_bounds, check_bounds


@pytree
class BoxComponent:
    """A Student-t or, where `df` is None, a Gaussian."""

    loc: Array
    factor: Array
    df: Array | None


@pytree
class Box:
    """Bounds on a mixture, which may have just one component."""

    log_weights: Array
    components: BoxComponent
    lower: Array
    upper: Array

    @staticmethod
    def from_distribution(dist: Distribution, lower: Numbers, upper: Numbers) -> "Box":
        """Validate a user's arguments. Where any is invalid, all the bounds become NaN."""
        check_distribution(dist)
        lower, upper = broadcast_bounds(lower, upper, dist.dim, dist.dtype)
        broadcast_batch_shapes(
            dist=dist.batch_shape, lower=lower.shape[:-1], upper=upper.shape[:-1]
        )
        lower, upper = check_bounds(lower, upper)
        lower, upper = mask_with_nan((lower, upper), ~jnp.isnan(lower).any(-1))

        mixture = as_mixture(dist)
        components = mixture.components
        shape = (*mixture.batch_shape, mixture.log_weights.shape[-1])
        is_nonsingular = require(
            (get_diagonal(components.lower) != 0).all(-1),
            "dist has a column with zero scale, as from conditional_where. Use conditional.",
        )
        factor = mask_with_nan(components.lower, is_nonsingular)
        box_components = BoxComponent(
            jnp.broadcast_to(components.loc, (*shape, dist.dim)),
            jnp.broadcast_to(factor, (*shape, dist.dim, dist.dim)),
            jnp.broadcast_to(components.df, shape) if isinstance(components, StudentT) else None,
        )
        return Box(jnp.broadcast_to(mixture.log_weights, shape), box_components, lower, upper)

    @property
    def dim(self) -> int:
        return self.lower.shape[-1]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return jnp.broadcast_shapes(self.log_weights.shape[:-1], self.lower.shape[:-1])

    def map_batch[T](self, query: Callable[["Box", Array], T]) -> T:
        """Call `query(box, index)` on each box of a batch. The batch axes lead the result."""
        shape = self.batch_shape

        def broadcast_to_batch[U](tree: U, batch_rank: int) -> U:
            return jax.tree.map(
                lambda leaf: jnp.broadcast_to(leaf, shape + leaf.shape[batch_rank:]), tree
            )

        mixture = broadcast_to_batch((self.log_weights, self.components), self.log_weights.ndim - 1)
        # Bounds that the batch shares stay shared, so that all can skip the same unbounded columns.
        bounds_axis = 0 if self.lower.ndim > 1 else None
        bounds = (self.lower, self.upper)
        bounds = bounds if bounds_axis is None else broadcast_to_batch(bounds, self.lower.ndim - 1)

        def apply_query(
            mixture: tuple[Array, BoxComponent], bounds: tuple[Array, Array], index: Array
        ) -> T:
            return query(Box(*mixture, *bounds), index)

        mapped = apply_query
        for _ in shape:
            mapped = jax.vmap(mapped, (0, bounds_axis, 0))
        return mapped(mixture, bounds, jnp.arange(math.prod(shape)).reshape(shape))


def is_bounded(lower: Array, upper: Array) -> Array:
    return ~((lower == -jnp.inf) & (upper == jnp.inf))
