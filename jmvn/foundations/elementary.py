"""Elementary functions on restricted ranges, written so that a CPU vectorizes them."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


@jax.custom_jvp
def fast_log(x: Array) -> Array:
    """The logarithm of a positive, finite number. XLA's own is not vectorized in float64."""
    if x.dtype != jnp.float64:
        return jnp.log(x)
    bits = lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - np.float64(0.5**0.5).view(np.int64)) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = evaluate_polynomial([2 / (2 * k + 1) for k in range(9)], ratio * ratio)
    return exponent.astype(jnp.int32).astype(x.dtype) * math.log(2) + ratio * series


fast_log.defjvps(lambda tangent, _, x: tangent / x)


def compute_reduced_sine(x: Array) -> Array:
    """The sine on [-π/2, π/2], where no range reduction is needed."""
    terms = range(9 if x.dtype == jnp.float64 else 6)
    return x * evaluate_polynomial([(-1) ** k / math.factorial(2 * k + 1) for k in terms], x * x)


def evaluate_polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Evaluate by Horner's rule. `coefficients` start with the constant term."""
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total
