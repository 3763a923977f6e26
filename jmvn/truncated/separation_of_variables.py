"""Genz's separation of variables: a box as a chain of intervals for standard normals."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jmvn.foundations import control_flow
from jmvn.foundations.linalg import get_diagonal, triangularize
from jmvn.foundations.pytree import pytree
from jmvn.truncated.box import BoxComponent, is_bounded
from jmvn.truncated.interval import compute_interval_moments

_TIE_BREAK_SLOPE = 1e-3


@pytree
class IntervalBounds:
    """Intervals, with their widths kept from before any shift could round them to zero."""

    lower: Array
    upper: Array
    width: Array

    @staticmethod
    def from_center(loc: Array, lower: Array, upper: Array) -> "IntervalBounds":
        return IntervalBounds(lower - loc, upper - loc, upper - lower)

    def scale_by(self, factor: Array | None) -> "IntervalBounds":
        """Scaled by a positive factor, if any. An infinite limit passes no gradient to it."""
        if factor is None:
            return self

        def scale_limit(limit: Array) -> Array:
            is_infinite = jnp.isinf(limit)
            return jnp.where(is_infinite, limit, jnp.where(is_infinite, 0, limit) * factor)

        return jax.tree.map(scale_limit, self)

    def subtract_center(self, center: Array) -> tuple[Array, Array, Array]:
        return self.lower - center, self.upper - center, self.width


@pytree
class SeparatedBox:
    """Columns `order` of a row are `loc + scales · y / scale`, where y = `unit_factor` @ z.

    z is standard normal. `scale` is 1 for a Gaussian, and the root of χ²/df for a Student-t. The
    row is in the box when y is within `limits` times `scale`.
    """

    order: Array
    rank: Array  # each column's index in that order
    scales: Array
    unit_factor: Array  # lower-triangular, with ones on the diagonal
    limits: IntervalBounds
    df: Array | None


def separate_variables(
    component: BoxComponent, lower: Array, upper: Array
) -> tuple[SeparatedBox, Array]:
    """Separate one component, and estimate a typical z inside the box."""
    limits, has_bound = (
        IntervalBounds.from_center(component.loc, lower, upper),
        is_bounded(lower, upper),
    )
    priorities, typical_z = _order_by_tightness(
        *lax.stop_gradient((component.factor, limits)), has_bound
    )
    # Counting compiles much faster than sorting.
    rank = (priorities[:, None] > priorities).sum(-1)
    order = jnp.argmax(rank == jnp.arange(len(rank))[:, None], -1)
    factor = triangularize(component.factor[order])
    scales = get_diagonal(factor)
    ordered = jax.tree.map(lambda limit: limit[order], limits).scale_by(1 / scales)
    return SeparatedBox(
        order, rank, scales, factor / scales[:, None], ordered, component.df
    ), typical_z


def _order_by_tightness(
    factor: Array, limits: IntervalBounds, has_bound: Array
) -> tuple[Array, Array]:
    """Greedily select the column least likely to be in bounds, given its predecessors' means.

    This concentrates the integrand's variation in the first coordinates. Unbounded columns go last.
    """
    dim = len(factor)
    columns = jnp.arange(dim)
    # Symmetric problems are full of ties, which rounding would break differently at each call.
    tie_breaker = 1 - _TIE_BREAK_SLOPE * columns.astype(factor.dtype) / dim

    def select_column(step: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        priorities, typical_z, center, residual_factor = carry
        scales = jnp.sqrt(jnp.square(residual_factor).sum(-1))
        standardized = [limit / scales for limit in limits.subtract_center(center)]
        log_masses, means, _ = compute_interval_moments(*standardized)
        tightest = jnp.argmin(
            jnp.where(has_bound & (priorities >= dim), log_masses * tie_breaker, jnp.inf)
        )
        direction = residual_factor[tightest] / scales[tightest]
        loading = (residual_factor * direction).sum(-1)
        return (
            jnp.where(columns == tightest, step, priorities),
            jnp.where(columns == step, means[tightest], typical_z),
            center + loading * means[tightest],
            residual_factor - loading[:, None] * direction,
        )

    zeros = jnp.zeros(dim, factor.dtype)
    priorities, typical_z, *_ = control_flow.fori_loop(
        0, has_bound.sum(), select_column, (dim + columns, zeros, zeros, factor)
    )
    return priorities, typical_z
