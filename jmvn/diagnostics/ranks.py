"""Rank normalization: sorting, quantiles and normal scores."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from jmvn.foundations import control_flow


def sort_floats(values: Array) -> Array:
    """Sort a vector of floats as integers: only a plain comparison gets XLA's fast sort."""
    bits = lax.bitcast_convert_type(values, f"int{8 * values.dtype.itemsize}")

    def mirror_negatives(bits: Array) -> Array:
        return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)

    ordered = lax.sort(mirror_negatives(bits), is_stable=False)
    return lax.bitcast_convert_type(mirror_negatives(ordered), values.dtype)


def build_score_table(size: int, dtype: jnp.dtype) -> Array:
    """Blom's normal scores for the ranks 1, 1.5, 2, ..., size. Ties share a mean rank."""
    lower_half = ndtri((jnp.arange(size, dtype=dtype) / 2 + 5 / 8) / (size + 1 / 4))
    return jnp.concatenate([lower_half, -lower_half[-2::-1]])


def compute_normal_scores(values: Array, ordered: Array, table: Array) -> Array:
    """Replace each of `values` by the normal score of its rank among them, given them `ordered`."""
    size = len(ordered)
    indices = lax.iota(jnp.int32, size)
    is_end_of_tie = jnp.append(ordered[1:] != ordered[:-1], True)
    last_indices = lax.cummin(jnp.where(is_end_of_tie, indices, size), reverse=True)
    return table[last_indices + indices][_find_first_index(ordered, values)]


def get_quantile(ordered: Array, level: float) -> Array:
    index, fraction = divmod(level * (len(ordered) - 1), 1)
    low, high = ordered[int(index)], ordered[int(index) + 1]
    return low + (high - low) * fraction


def _find_first_index(ordered: Array, values: Array) -> Array:
    """Where each value first occurs, by bisection. `jnp.searchsorted` compares more slowly."""
    size = len(ordered)
    iteration_count = size.bit_length()

    def bisect_once(iteration: Array, smaller_count: Array) -> Array:
        trial = smaller_count + (jnp.int32(1 << iteration_count - 1) >> iteration.astype(jnp.int32))
        return jnp.where(ordered.at[trial - 1].get(mode="clip") < values, trial, smaller_count)

    return control_flow.fori_loop(
        0, iteration_count, bisect_once, jnp.zeros(values.shape, jnp.int32)
    )
