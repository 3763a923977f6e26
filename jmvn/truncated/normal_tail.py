"""The standard normal's upper tail and its inverse, as polynomials that a CPU vectorizes.

Neither underflows: the tail is given as a multiple of the density, and the inverse takes its log.
"""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev

from jmvn.foundations.elementary import evaluate_polynomial
from jmvn.foundations.special import LOG_2PI

_MAP_MIDPOINT = 4.0  # the point that the map of [0, ∞) onto [-1, 1) sends to 0
_MEDIAN_RADIUS = math.sqrt(2 * math.log(2))


def compute_mills_ratio(x: Array) -> Array:
    """P(Z > x) / φ(x), for x from 0 to infinity."""
    inverse = 1 / (x + _MAP_MIDPOINT)
    coefficients = _fit_polynomial(_compute_scaled_mills_ratio, 20 if x.dtype == jnp.float64 else 9)
    return inverse * _evaluate_even_odd(coefficients, 1 - 2 * _MAP_MIDPOINT * inverse)


def compute_tail_quantile(radius: Array) -> Array:
    """The x ≥ 0 at which P(Z > x) = exp(−radius² / 2)."""
    coefficients = _fit_polynomial(
        _compute_quantile_over_radius, 28 if radius.dtype == jnp.float64 else 12
    )
    return radius * _evaluate_even_odd(
        coefficients, 2 * jnp.sqrt(jnp.sqrt(_MEDIAN_RADIUS / radius)) - 1
    )


def _evaluate_even_odd(coefficients: tuple[float, ...], t: Array) -> Array:
    # Even and odd powers make two short dependency chains, which the processor runs in parallel.
    return evaluate_polynomial(coefficients[::2], t * t) + t * evaluate_polynomial(
        coefficients[1::2], t * t
    )


@functools.cache
def _fit_polynomial(function: Callable[[float], float], degree: int) -> tuple[float, ...]:
    series = chebyshev.chebinterpolate(np.vectorize(function), degree)
    return tuple(chebyshev.cheb2poly(series).tolist())


def _compute_scaled_mills_ratio(t: float) -> float:
    x = _MAP_MIDPOINT * (1 + t) / (1 - t)
    return (x + _MAP_MIDPOINT) * _compute_exact_mills_ratio(x)


def _compute_quantile_over_radius(t: float) -> float:
    x = radius = _MEDIAN_RADIUS * (2 / (t + 1)) ** 4
    for _ in range(12):  # Newton's method on the log of the tail
        ratio = _compute_exact_mills_ratio(x)
        x += ratio * (math.log(ratio) - LOG_2PI / 2 + (radius - x) * (radius + x) / 2)
    return x / radius


def _compute_exact_mills_ratio(x: float) -> float:
    if x < 3:
        return math.erfc(x / math.sqrt(2)) * math.exp((x * x + LOG_2PI) / 2) / 2
    # Laplace's continued fraction.
    return 1 / functools.reduce(lambda denominator, k: x + k / denominator, range(80, 0, -1), x)
