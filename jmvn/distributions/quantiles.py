"""Quantiles of each column."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jmvn.distributions.base import Distribution
from jmvn.distributions.conditioning import check_distribution
from jmvn.distributions.elliptical import Elliptical
from jmvn.distributions.log_weights import log_weighted_sum
from jmvn.distributions.mixture import Mixture
from jmvn.foundations import control_flow
from jmvn.foundations.arguments import Numbers, promote_to_float
from jmvn.foundations.runtime_checks import jit_with_checks, mask_with_nan, require
from jmvn.foundations.tracing import allow_rank_promotion

_MAX_ITERATIONS = 100


@jit_with_checks()
def quantile(dist: Distribution, q: Numbers) -> Array:
    """Compute the quantiles of each column's marginal distribution.

    Args:
        dist: a `Gaussian`, `StudentT` or `Mixture`.
        q: probabilities from 0 to 1, of any shape.

    Returns:
        Quantiles of shape `q.shape + batch_shape + (d,)`.

    Raises:
        InputError: if `dist` has another type, or `q` is outside [0, 1].

    Example:
        >>> import jmvn
        >>> print(f"{jmvn.quantile(jmvn.StudentT(4, [0.0], [[1.0]]), 0.975)[0]:.3f}")
        2.776
    """
    check_distribution(dist)
    (q,) = promote_to_float(dist.dtype, q=q)
    is_valid = require((q >= 0) & (q <= 1), "q must lie between 0 and 1.")
    q = q.reshape(q.shape + (1,) * (len(dist.batch_shape) + 1))
    is_interior = (q > 0) & (q < 1)
    interior_q = jnp.where(is_interior, q, 0.5)
    if isinstance(dist, Mixture):
        result = _compute_mixture_quantile(dist, interior_q)
    else:
        assert isinstance(dist, Elliptical)
        result = dist.loc + compute_column_scales(dist) * dist._compute_standard_quantile(
            interior_q
        )
    return mask_with_nan(
        result + jnp.where(is_interior, 0, jnp.where(q > 0.5, jnp.inf, -jnp.inf)), is_valid
    )


def compute_column_scales(dist: Elliptical) -> Array:
    """The scale of each column's marginal: for a Gaussian, its standard deviation."""
    squared = jnp.square(dist.lower).sum(-1)
    return jnp.where(squared == 0, 0, jnp.sqrt(jnp.where(squared == 0, 1, squared)))


def _compute_mixture_quantile(dist: Mixture, q: Array) -> Array:
    """Solve for the quantile, in whichever tail is nearer, and differentiate implicitly."""
    components = dist.components
    sign = jnp.where(q > 0.5, -1, 1).astype(q.dtype)
    tail = jnp.where(q > 0.5, 1 - q, q)
    log_weights = dist.log_weights[..., None]
    weights = jnp.exp(log_weights)
    scales = compute_column_scales(components)
    is_observed = (scales == 0).all(-2)  # a column that `conditional_where` observed
    scales = jnp.where(scales == 0, 1, scales)
    locs = sign[..., None] * components.loc

    def standardize_columns(x: Array) -> Array:
        return (x[..., None, :] - locs) / scales

    @allow_rank_promotion
    def compute_residual(x: Array) -> Array:
        log_cdfs = components._compute_standard_log_cdf(standardize_columns(x))
        return log_weighted_sum(log_weights.mT, log_cdfs.mT) - jnp.log(tail)

    def compute_log_density(x: Array) -> Array:
        squared = jnp.moveaxis(jnp.square(standardize_columns(x)), -1, 0)
        log_densities = jnp.moveaxis(
            components._compute_radial_log_density(squared, 1), 0, -1
        ) - jnp.log(scales)
        return jax.nn.logsumexp(log_weights + log_densities, -2)

    # The mixture's quantile lies among its components' quantiles.
    candidates = lax.stop_gradient(
        locs + scales * components._compute_standard_quantile(tail[..., None])
    )
    low = jnp.where(log_weights == -jnp.inf, jnp.inf, candidates).min(-2)
    high = jnp.where(log_weights == -jnp.inf, -jnp.inf, candidates).max(-2)
    eps = jnp.finfo(q.dtype).eps

    def find_root(_: object, start: Array) -> Array:
        """Newton's method, which bisects whenever it would leave the bracket or slow down."""

        def take_step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            iteration, is_done, x, low, high, last_step = carry
            residual = compute_residual(x)
            low, high = jnp.where(residual < 0, x, low), jnp.where(residual < 0, high, x)
            newton_x = x - residual * jnp.exp(residual + jnp.log(tail) - compute_log_density(x))
            is_newton_valid = (
                (newton_x >= low) & (newton_x <= high) & (abs(newton_x - x) <= last_step / 2)
            )
            next_x = jnp.where(is_newton_valid, newton_x, (low + high) / 2)
            # Newton's step squares the error, so one step from a small residual is enough.
            is_stationary = ~(abs(residual) > 4 * eps) | ~(abs(next_x - x) > eps * abs(x))
            has_converged = is_stationary | (is_newton_valid & (abs(residual) < eps**0.6))
            next_x = jnp.where(is_done | is_stationary, x, next_x)
            return iteration + 1, is_done | has_converged, next_x, low, high, abs(next_x - x)

        def should_continue(carry: tuple[Array, ...]) -> Array:
            return (carry[0] < _MAX_ITERATIONS) & ~carry[1].all()

        is_done = jnp.broadcast_to(is_observed, start.shape)
        carry: tuple[Array, ...] = (jnp.int32(0), is_done, start, low, high, 2 * (high - low))
        return control_flow.while_loop(should_continue, take_step, carry)[2]

    def solve_tangent(linear_map: Callable[[Array], Array], y: Array) -> Array:
        return y / jnp.maximum(linear_map(jnp.ones_like(y)), jnp.finfo(y.dtype).tiny)

    start = lax.stop_gradient((weights * candidates).sum(-2))
    root = sign * lax.custom_root(compute_residual, start, find_root, solve_tangent)
    return jnp.where(is_observed, components.loc[..., 0, :], root)
