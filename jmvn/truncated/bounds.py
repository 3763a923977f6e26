"""Validation and broadcasting of lower and upper bounds."""

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from jmvn.foundations.arguments import Numbers, check_trailing_shape, promote_to_float
from jmvn.foundations.runtime_checks import mask_with_nan, require


def check_bounds(lower: Array, upper: Array) -> tuple[Array, Array]:
    """Require `lower < upper`, and broadcast both. An invalid pair becomes NaN."""
    lower, upper = jnp.broadcast_arrays(lower, upper)
    for name, bound in (("lower", lower), ("upper", upper)):
        require(~jnp.isnan(bound), f"{name} holds NaN. For no bound, use -inf or inf.")
    location = " at index {index}" if lower.ndim else ""
    require(~(lower > upper), f"lower is above upper{location}. Swap the bounds.")
    is_valid = require(
        lower < upper,
        f"lower equals upper{location} in {lower.dtype}, so the interval is empty. "
        "For an exact value, use conditional.",
    )
    return mask_with_nan((lower, upper), is_valid)


def broadcast_bounds(lower: Numbers, upper: Numbers, dim: int, dtype: jnp.dtype) -> list[Array]:
    """Both bounds with a last axis of `dim`. A scalar applies to all columns; None is no bound."""
    named_bounds = {
        "lower": -jnp.inf if lower is None else lower,
        "upper": jnp.inf if upper is None else upper,
    }
    bounds = [
        bound if bound.ndim else jnp.full(dim, bound)
        for bound in promote_to_float(dtype, **named_bounds)
    ]
    for name, bound in zip(named_bounds, bounds, strict=True):
        check_trailing_shape(name, bound, dim)
    return bounds


def clip_rounding_error(x: Array, lower: Array | float, upper: Array | float) -> Array:
    """Clip an `x` that rounding took past a bound, without changing its gradient."""
    return stop_gradient(jnp.clip(x, lower, upper)) + (x - stop_gradient(x))
