"""Arithmetic on log-weights that stays differentiable at a weight of zero.

The logarithm has no derivative there. So at a log-weight of -inf, and only there, the tangent is
that of the weight itself. Differentiable code must handle log-weights with these functions only.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jmvn.foundations.runtime_checks import is_traced
from jmvn.foundations.tracing import allow_rank_promotion


def encode_weights(weights: Array) -> Array:
    """The log-weights of non-negative `weights`."""
    is_zero = weights == 0
    return jnp.where(is_zero, weights - jnp.inf, jnp.log(jnp.where(is_zero, 1, weights)))


def encode_logits(logits: Array) -> Array:
    """Ordinary logarithms as log-weights: no finite change moves a logit of -inf."""
    return jnp.where(logits == -jnp.inf, -jnp.inf, logits) if is_traced(logits) else logits


def decode_weights(log_weights: Array) -> Array:
    return jnp.exp(log_weights) + _decode_zero_weights(log_weights)


def normalize_weights(log_weights: Array) -> Array:
    """Log-weights whose weights sum to 1 along the last axis."""
    # Subtracting an integer is exact, and preserves the precision of large log-weights.
    offset = jnp.trunc(jax.lax.stop_gradient(log_weights).max(-1, keepdims=True))
    shifted = scale_weights(log_weights, -offset)
    total = decode_weights(shifted).sum(-1, keepdims=True)
    return scale_weights(shifted, -jnp.log(total))


def update_weights(log_weights: Array, log_likelihoods: Array) -> Array:
    """The posterior log-weights, by Bayes's rule along the last axis."""
    # Far from every component the log-likelihoods are huge, and would round the weights off.
    supported = jnp.where(log_weights == -jnp.inf, -jnp.inf, log_likelihoods)
    relative = log_likelihoods - jax.lax.stop_gradient(supported.max(-1, keepdims=True))
    return scale_weights(log_weights, relative - log_weighted_sum(log_weights, relative)[..., None])


@jax.custom_jvp
def scale_weights(log_weights: Array, log_factors: Array) -> Array:
    """The log-weights of weights × factors."""
    return log_weights + log_factors


@scale_weights.defjvp
@allow_rank_promotion
def _scale_weights_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    (log_weights, log_factors), result = primals, scale_weights(*primals)
    is_zero, is_positive = log_weights == -jnp.inf, result != -jnp.inf
    factors = _exp_saturating(jnp.where(is_zero, log_factors, 0))
    weight_derivative = jnp.where(is_zero, factors, is_positive)
    factor_derivative = _decode_zero_weights(log_weights) * factors + is_positive
    return result, weight_derivative * tangents[0] + factor_derivative * tangents[1]


@jax.custom_jvp
def log_weighted_sum(log_weights: Array, log_values: Array) -> Array:
    """log Σ weights × values, over the last axis."""
    return jax.nn.logsumexp(log_weights + log_values, axis=-1)


@log_weighted_sum.defjvp
@allow_rank_promotion
def _log_weighted_sum_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    (log_weights, log_values), result = primals, log_weighted_sum(*primals)
    is_zero = log_weights == -jnp.inf
    ratios = _exp_saturating(jnp.where(is_zero, 0, log_weights) + log_values - result[..., None])
    responsibilities = ratios * (_decode_zero_weights(log_weights) + ~is_zero)
    return result, (ratios * tangents[0] + responsibilities * tangents[1]).sum(-1)


def get_max_derivative(dtype: jnp.dtype) -> float:
    """The bound on a derivative at a zero weight. Infinity would turn a zero tangent into NaN."""
    return float(jnp.finfo(dtype).max) * 2.0**-24  # leaves headroom for a sum over rows


def _exp_saturating(x: Array) -> Array:
    return jnp.exp(jnp.minimum(x, math.log(get_max_derivative(x.dtype))))


@jax.custom_jvp
def _decode_zero_weights(log_weights: Array) -> Array:
    """Zeros, with the tangents of the weights that are zero."""
    return jnp.zeros_like(log_weights)


_decode_zero_weights.defjvps(
    lambda tangent, _, log_weights: jnp.where(log_weights == -jnp.inf, tangent, 0)
)
