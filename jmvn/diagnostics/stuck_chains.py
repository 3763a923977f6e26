"""Whether a constant chain is stuck, or samples a discrete variable that rarely changes."""

import math

import jax.numpy as jnp
from jax import Array

_MIN_STUCK_LENGTH = 100  # a converged Metropolis chain can reject dozens of proposals in a row
_SIGNIFICANCE_LEVEL = 1e-5


def is_constant(series: Array) -> Array:
    """Whether each chain has one value throughout."""
    return (series == series[..., :1]).all(-1)


def is_any_chain_stuck(is_constant_chain: Array, draw_count: int) -> Array:
    """Whether the constant chains, along the last axis, are too long or too many for chance."""
    return (
        is_constant_chain.any(-1)
        if draw_count >= _MIN_STUCK_LENGTH
        else is_constant_chain.all(-1) & (draw_count > 1)
    )


def is_constant_by_chance(column: Array, segments: Array) -> Array:
    """Whether a variable that mixes could leave one of `segments` constant.

    The constant value must be recurrent, which no value of a continuous variable is, and the
    transitions to it must be few enough that a segment could contain none.

    Args:
        column: shape (chains, draws).
        segments: the chains or their halves, of which at least one is constant.
    """
    is_constant_segment, segment_count = is_constant(segments), len(segments)
    if segment_count == 1:
        return jnp.array(False)
    at_value = column == segments[jnp.argmax(is_constant_segment), 0]
    arrival_count = (at_value[:, 1:] & ~at_value[:, :-1]).sum()
    run_count = arrival_count + at_value[:, 0].sum()
    is_recurrent = (arrival_count > 0) & (run_count > jnp.maximum(at_value[:, -1].sum(), 1))
    # With n arrivals in k segments, some segment has none with probability at most k(1 − 1/k)ⁿ.
    max_arrivals = math.log(_SIGNIFICANCE_LEVEL / segment_count) / math.log1p(-1 / segment_count)
    return is_recurrent & (arrival_count < math.ceil(max_arrivals)) & ~is_constant_segment.all()
