"""The probability of a box, by tilted separation of variables over randomly shifted lattices."""

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from jmvn.distributions.base import Distribution
from jmvn.distributions.log_weights import decode_weights, scale_weights
from jmvn.foundations.arguments import Numbers, check_positive_int
from jmvn.foundations.chunking import fill_blocks, get_block_length, get_rows
from jmvn.foundations.elementary import fast_log
from jmvn.foundations.estimate import Estimate
from jmvn.foundations.noise.requests import Uniform
from jmvn.foundations.noise.stream import RandomStream
from jmvn.foundations.pytree import pytree
from jmvn.foundations.runtime_checks import jit_with_checks, mask_with_nan
from jmvn.truncated.bounds import clip_rounding_error
from jmvn.truncated.box import Box, BoxComponent, is_bounded
from jmvn.truncated.lattice import build_generating_vector, compute_lattice_coordinate
from jmvn.truncated.tilting import TiltedBox, find_minimax_tilt

_SHIFT_COUNT = 16  # independent copies of the lattice, whose variance gives the error
_MIN_LATTICE_SIZE = 16


@jit_with_checks(points=check_positive_int)
def box_log_prob(
    key: Array, dist: Distribution, lower: Numbers, upper: Numbers, *, points: int = 2**14
) -> Estimate:
    """Estimate the log-probability that a row lies in a box.

    With a fixed key, the estimate is differentiable in the distribution and the bounds.

    Args:
        key: a JAX key.
        dist: a `Gaussian`, `StudentT` or `Mixture`.
        lower: the lower bounds: shape (..., d), or one number for every column. They may be -inf.
        upper: the upper bounds, likewise. They may be inf.
        points: the number of integrand evaluations. They are divided among a mixture's components,
            and each component's count is rounded up to a power of two, of at least 256.

    Returns:
        An `Estimate` of the log-probability, with the standard error of that logarithm. Both have
        the broadcast batch shape of `dist` and the bounds.

    Raises:
        InputError: if a shape is wrong, a bound is NaN, or `lower` is not below `upper`.

    Example:
        >>> import jax
        >>> import jmvn
        >>> joint = jmvn.Gaussian([0.0, 0.0], [[2.0, 1.0], [1.0, 2.0]])
        >>> estimate = jmvn.box_log_prob(jax.random.key(0), joint, 0.0, float("inf"))
        >>> print(f"{jax.numpy.exp(estimate.value):.4f}")
        0.3333
    """
    stream = RandomStream.from_key(key)
    return Box.from_distribution(dist, lower, upper).map_batch(
        lambda box, _: _estimate_log_prob(stream, box, points)
    )


@pytree
class _LatticeSums:
    """For each shift of the lattice, the mean weight is `total` · exp(`log_offset`)."""

    log_offset: Array
    total: Array
    normalizer: Array  # the same rule's value for 1, up to a constant


def _estimate_log_prob(stream: RandomStream, box: Box, points: int) -> Estimate:
    component_count, dtype = len(box.log_weights), box.lower.dtype
    lattice_size = max(
        1 << (-(-points // (component_count * _SHIFT_COUNT)) - 1).bit_length(), _MIN_LATTICE_SIZE
    )
    shifts = stream.draw(Uniform((component_count, _SHIFT_COUNT, box.dim + 1), dtype))
    block_length = get_block_length(component_count * lattice_size * box.dim, 16)

    def integrate_component(component: BoxComponent, shifts: Array) -> _LatticeSums:
        tilted = find_minimax_tilt(component, box.lower, box.upper)
        bounded_count = is_bounded(box.lower, box.upper).sum()
        return fill_blocks(
            lambda *block: _compute_lattice_sums(
                tilted, get_rows(shifts, *block), lattice_size, bounded_count
            ),
            _SHIFT_COUNT,
            block_length,
        )

    sums = jax.vmap(integrate_component)(box.components, shifts)
    chex.assert_shape(jax.tree.leaves(sums), (component_count, _SHIFT_COUNT))
    log_offsets = box.log_weights[:, None] + sums.log_offset
    log_offset = lax.stop_gradient(jnp.maximum(log_offsets.max(), jnp.finfo(dtype).min))
    totals = sums.total * decode_weights(
        scale_weights(box.log_weights[:, None], sums.log_offset - log_offset)
    )
    normalizers = sums.normalizer.mean(-1, keepdims=True)
    masses = totals.mean(-1, keepdims=True) / normalizers
    residuals = (totals - masses * sums.normalizer) / (normalizers * masses.sum())
    value = log_offset + jnp.log(masses.sum())
    rounding_error = jnp.finfo(dtype).eps * (box.dim + abs(lax.stop_gradient(value)))
    error = jnp.sqrt(
        jnp.square(residuals).sum() / (_SHIFT_COUNT * (_SHIFT_COUNT - 1)) + rounding_error**2
    )
    return mask_with_nan(
        Estimate(clip_rounding_error(value, -jnp.inf, 0), error), ~jnp.isnan(value)
    )


def _compute_lattice_sums(
    tilted: TiltedBox, shifts: Array, lattice_size: int, bounded_count: Array
) -> _LatticeSums:
    generating_vector = jnp.asarray(build_generating_vector(lattice_size, shifts.shape[-1]))

    def get_uniforms(k: Array | int) -> Array:
        return compute_lattice_coordinate(
            generating_vector[k], shifts[:, k], lattice_size, shifts.dtype
        )

    shape = (len(shifts) * lattice_size,)
    if tilted.log_scale is None:
        log_weights = tilted.sample_proposal(get_uniforms, None, shape, bounded_count)[1]
        normalizers = jnp.ones_like(log_weights)
    else:
        scales, log_ratios, normalizers = propose_scales(
            *tilted.get_radial_parameters(), get_uniforms(0)
        )
        log_weights = tilted.sample_proposal(
            lambda k: get_uniforms(k + 1), scales, shape, bounded_count
        )[1]
        log_weights += log_ratios
    log_weights = log_weights.reshape(-1, lattice_size)
    log_offset = lax.stop_gradient(jnp.maximum(log_weights.max(-1), jnp.finfo(shifts.dtype).min))
    totals = jnp.exp(log_weights - log_offset[:, None]).mean(-1)
    return _LatticeSums(
        tilted.log_bound + log_offset, totals, normalizers.reshape(-1, lattice_size).mean(-1)
    )


def propose_scales(
    df: Array, saddle_log_scale: Array | float, uniforms: Array
) -> tuple[Array, Array, Array]:
    """A Student-t's scales, their log-weights, and the weights they would have with no tilt.

    The log of the scale is drawn from a logistic distribution with heavier tails than its own,
    which needs no Gamma quantile. Dividing by the untilted weights then normalizes the density.
    """
    logit = fast_log(uniforms / (1 - uniforms))
    untilted = logit * (0.5 * lax.rsqrt(df) + 1 / df)
    log_proposal = fast_log(uniforms * (1 - uniforms))

    def compute_log_ratio(log_scale: Array) -> Array:
        return df * (log_scale - jnp.expm1(2 * log_scale) / 2) - log_proposal

    log_scales = untilted + saddle_log_scale
    return jnp.exp(log_scales), compute_log_ratio(log_scales), jnp.exp(compute_log_ratio(untilted))
