"""The standard normal on an interval, accurate far into the tails and however narrow it is."""

from typing import Any

import jax
from jax import Array

from jmvn.foundations.arguments import (
    Numbers,
    Shape,
    broadcast_batch_shapes,
    normalize_shape,
    promote_to_float,
)
from jmvn.foundations.errors import InputError
from jmvn.foundations.noise.requests import Uniform
from jmvn.foundations.noise.stream import RandomStream
from jmvn.foundations.runtime_checks import jit_with_checks
from jmvn.truncated.bounds import check_bounds, clip_rounding_error
from jmvn.truncated.interval import compute_quantile_and_log_mass


@jit_with_checks(shape=lambda shape, name: None if shape is None else normalize_shape(shape, name))
def truncated_normal(
    key: Array, lower: Numbers, upper: Numbers, shape: Shape | None = None
) -> Array:
    """Draw standard normals truncated to an interval. They are differentiable in both bounds.

    Args:
        key: a JAX key.
        lower: the lower bounds, which may be -inf.
        upper: the upper bounds, which may be inf.
        shape: the shape of the result. By default, the broadcast shape of the bounds.

    Returns:
        Independent draws between `lower` and `upper`.

    Raises:
        InputError: if the bounds do not broadcast to `shape`, a bound is NaN, or `lower` is not
            below `upper`.

    Example:
        >>> import jax
        >>> import jmvn
        >>> draws = jmvn.truncated_normal(jax.random.key(0), 30.0, float("inf"), (1000,))
        >>> print(f"{draws.mean():.2f}")
        30.03
    """
    lower, upper = promote_to_float(lower=lower, upper=upper)
    requested_shape: Any = () if shape is None else shape
    result_shape = broadcast_batch_shapes(
        lower=lower.shape, upper=upper.shape, shape=requested_shape
    )
    if shape is not None and result_shape != shape:
        raise InputError(f"shape is {shape}, but with the bounds it broadcasts to {result_shape}.")
    uniform = RandomStream.from_key(key).draw(Uniform(result_shape, lower.dtype))
    return compute_truncated_quantile(*check_bounds(lower, upper), uniform)


@jax.jit
def compute_truncated_quantile(lower: Array, upper: Array, uniform: Array) -> Array:
    """The quantile at `uniform` of a standard normal between the bounds. Nothing is checked."""
    lower, upper, uniform = promote_to_float(lower=lower, upper=upper, uniform=uniform)
    return clip_rounding_error(
        compute_quantile_and_log_mass(lower, upper, upper - lower, uniform)[0], lower, upper
    )
