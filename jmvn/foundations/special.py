"""Special functions that JAX lacks, or computes without the gradient or the precision required."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from jmvn.foundations import control_flow

LOG_2PI = math.log(2 * math.pi)

_ARGUMENT_SHIFT = 10  # from this argument on, Stirling's series is accurate to 1e-15
_STIRLING_COEFFICIENTS = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
_CHEBYSHEV_NODE_COUNT, _CHEBYSHEV_CENTER = 40, 8.0


@jax.jit
def compute_log_gamma_ratio(x: Array, step: Array | float) -> Array:
    """log Γ(x + step) − log Γ(x), accurate where x is so large that the two would cancel."""

    def evaluate_series(y: Array) -> Array:
        total = 0.0 * y
        for coefficient in _STIRLING_COEFFICIENTS[::-1]:
            total = total / (y * y) + coefficient
        return total / y

    x, step = jnp.broadcast_arrays(x, jnp.asarray(step, x.dtype))
    y = x + _ARGUMENT_SHIFT
    stirling = (y - 0.5) * jnp.log1p(step / y) + step * (jnp.log(y + step) - 1)
    shifts = jnp.log1p(step[..., None] / (x[..., None] + np.arange(_ARGUMENT_SHIFT, dtype=x.dtype)))
    return stirling + evaluate_series(y + step) - evaluate_series(y) - shifts.sum(-1)


def compute_student_log_density(df: Array, squared_radius: Array, dim: Array | int) -> Array:
    """The log-density of a standard Student-t in `dim` dimensions."""
    constant = compute_log_gamma_ratio(df / 2, dim / 2) - dim / 2 * jnp.log(math.pi * df)
    return constant - (df + dim) / 2 * jnp.log1p(squared_radius / df)


# With w² = df·log(1 + t²/df), the Student-t density is the normal's times a slowly varying factor.
# Its tail is then a short Gauss-Legendre sum, which has every derivative, in df too.


def compute_student_log_cdf(df: Array, t: Array) -> Array:
    """log P(T ≤ t) for a standard Student-t, accurate far into the lower tail."""
    return _reflect_log_tail(_compute_log_tail, df, t)


def interpolate_student_log_cdf(df: Array, t: Array) -> Array:
    """`compute_student_log_cdf` for one scalar `df`: to 1e-6, and several times as fast.

    The integral is computed at a few Chebyshev nodes, and not for every element of `t`.
    """

    def compute_asymptote(w: Array) -> Array:
        return _compute_density_correction(df, w) / (1 + w)

    def interpolate_log_tail(_: Array, w: Array) -> Array:
        # Clenshaw's recurrence, in a variable that maps the half-line to (-1, 1].
        v = (_CHEBYSHEV_CENTER - w) / (_CHEBYSHEV_CENTER + w)
        current = previous = jnp.zeros_like(v)
        for index in range(_CHEBYSHEV_NODE_COUNT - 1, 0, -1):
            current, previous = 2 * v * current + (coefficients[index] - previous), current
        integral = (v * current + coefficients[0] / 2 - previous) * compute_asymptote(w)
        return compute_student_log_density(df, 0 * df, 1) - w * w / 2 + jnp.log(integral)

    angles = np.pi * (np.arange(_CHEBYSHEV_NODE_COUNT) + 0.5) / _CHEBYSHEV_NODE_COUNT
    nodes = jnp.asarray(_CHEBYSHEV_CENTER * np.tan(angles / 2) ** 2, t.dtype)
    transform = np.cos(np.outer(np.arange(len(angles)), angles)) * 2 / len(angles)
    ratios = _integrate_tail(df, nodes) / compute_asymptote(nodes)
    coefficients = (transform.astype(t.dtype) * ratios).sum(1)
    return _reflect_log_tail(interpolate_log_tail, df, t)


def compute_student_quantile(df: Array, q: Array) -> Array:
    """The quantile of a standard Student-t, for q strictly between 0 and 1."""
    df, q = jnp.broadcast_arrays(df, q)
    tail = jnp.where(q > 0.5, 1 - q, q)

    def take_newton_step(_: Array, w: Array) -> Array:
        log_tail = _compute_log_tail(df, w)
        hazard = jnp.exp(
            compute_student_log_density(df, 0 * w, 1) - w * w / 2 - log_tail
        ) * _compute_density_correction(df, w)
        return w + (log_tail - jnp.log(tail)) / hazard

    # Derivatives converge along with the iterates.
    w = control_flow.fori_loop(0, 6, take_newton_step, lax.stop_gradient(-ndtri(tail)))
    t = w * jnp.exp(w * w / (2 * df)) / _compute_density_correction(df, w)
    return jnp.where(q > 0.5, t, -t)


def _reflect_log_tail(
    compute_log_tail: Callable[[Array, Array], Array], df: Array, t: Array
) -> Array:
    sign = jnp.where(t > 0, 1, -1).astype(t.dtype)
    log_tail = compute_log_tail(df, sign * t * jnp.sqrt(_compute_log1p_ratio(t * t / df)))
    return jnp.where(t > 0, jnp.log1p(-jnp.exp(log_tail)), log_tail)


@jax.jit
def _compute_log_tail(df: Array, w: Array) -> Array:
    return compute_student_log_density(df, 0 * df, 1) - w * w / 2 + jnp.log(_integrate_tail(df, w))


def _integrate_tail(df: Array, w: Array) -> Array:
    node_count, cutoff = (32, 72.0) if w.dtype == jnp.float64 else (16, 36.0)
    nodes, weights = (
        array.astype(w.dtype) / 2 for array in np.polynomial.legendre.leggauss(node_count)
    )
    span = cutoff / (jnp.sqrt(w * w + cutoff) + w)
    offsets = span[..., None] * (nodes + 0.5)
    decay = jnp.exp(-offsets * (w[..., None] + offsets / 2))
    return span * (
        weights * decay * _compute_density_correction(df[..., None], w[..., None] + offsets)
    ).sum(-1)


def _compute_density_correction(df: Array, w: Array) -> Array:
    """√(s / (1 − exp(−s))) at s = w²/df."""
    s = w * w / df
    is_small = s < _get_series_threshold(s)
    safe = jnp.where(is_small, 1, s)
    series = 1 + s / 2 + s * s * (1 / 12 - s * s * (1 / 720 - s * s / 30240))
    return jnp.sqrt(jnp.where(is_small, series, safe / (1 - jnp.exp(-safe))))


def _compute_log1p_ratio(x: Array) -> Array:
    """log(1 + x) / x."""
    is_small = x < _get_series_threshold(x) ** 3
    safe = jnp.where(is_small, 1, x)
    series = 1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5)))
    return jnp.where(is_small, series, jnp.log1p(safe) / safe)


def _get_series_threshold(x: Array) -> float:
    return 0.05 if x.dtype == jnp.float64 else 0.3
