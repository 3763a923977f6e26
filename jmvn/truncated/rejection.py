"""Exact, independent draws inside a box, by rejection from minimax tilted proposals."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jmvn.distributions.base import Distribution
from jmvn.foundations import control_flow
from jmvn.foundations.arguments import Numbers, Shape, normalize_shape
from jmvn.foundations.chunking import get_block_length
from jmvn.foundations.errors import ConvergenceError
from jmvn.foundations.noise.requests import Uniform
from jmvn.foundations.noise.stream import RandomStream
from jmvn.foundations.runtime_checks import (
    jit_with_checks,
    mask_with_nan,
    raise_on_differentiation,
    require,
)
from jmvn.truncated.box import Box
from jmvn.truncated.envelope import Envelope

_MAX_PROPOSALS_PER_DRAW = 10_000  # on average
_MAX_DRAW_DEFICIT = 8  # draws below that rate, so that a random run of rejections does not fail
_MIN_BLOCK_LENGTH = 32


@jit_with_checks(shape=normalize_shape)
def sample_box(
    key: Array, dist: Distribution, lower: Numbers, upper: Numbers, shape: Shape = ()
) -> Array:
    """Draw exact, independent rows from `dist` truncated to a box.

    Args:
        key: a JAX key.
        dist: a `Gaussian`, `StudentT` or `Mixture`.
        lower: the lower bounds: shape (..., d), or one number for every column. They may be -inf.
        upper: the upper bounds, likewise. They may be inf.
        shape: the number of draws, or their shape. It must be static.

    Returns:
        Draws of shape `shape + batch_shape + (d,)`.

    Raises:
        InputError: if a shape is wrong, a bound is NaN, or `lower` is not below `upper`, or the
            draws are differentiated.
        ConvergenceError: if fewer than one proposal in 10,000 is accepted, as can happen with a
            hundred or more tightly bounded columns. `gibbs` with bounds has no such limit.

    Example:
        >>> import jax
        >>> import jmvn
        >>> joint = jmvn.Gaussian([0.0, 0.0], [[2.0, 1.0], [1.0, 2.0]])
        >>> draws = jmvn.sample_box(jax.random.key(0), joint, 8.0, 9.0, 5)
        >>> print(draws.shape, ((draws >= 8) & (draws <= 9)).all())
        (5, 2) True
    """
    stream, draw_shape = RandomStream.from_key(key), normalize_shape(shape, "shape")
    boxes = raise_on_differentiation(
        Box.from_distribution(dist, lower, upper), "rejection sampling"
    )
    draws, is_complete = boxes.map_batch(
        lambda box, index: _sample_by_rejection(
            stream.fold_in(index), Envelope.from_box(box), math.prod(draw_shape)
        )
    )
    is_complete = require(
        is_complete,
        f"sample_box accepted fewer than one proposal in {_MAX_PROPOSALS_PER_DRAW:,}: lower and "
        "upper constrain too many columns. "
        "Use run_chains with gibbs(dist, lower=lower, upper=upper).",
        error=ConvergenceError,
    )
    draws = jnp.moveaxis(mask_with_nan(draws, is_complete), -2, 0)
    return draws.reshape(draw_shape + draws.shape[1:])


def _sample_by_rejection(
    stream: RandomStream, envelope: Envelope, draw_count: int
) -> tuple[Array, Array]:
    """The first `draw_count` accepted proposals, and whether that many were accepted."""
    dim, dtype = envelope.box.dim, envelope.box.lower.dtype
    width = dim * (dim if len(envelope.log_masses) > 1 else 1)
    block_length = min(
        get_block_length(width, 0.25), max(1 << draw_count.bit_length(), _MIN_BLOCK_LENGTH)
    )

    def process_block(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        block_index, accepted_count, draws = carry
        requests = envelope.request_noise(), Uniform((), dtype)
        noise, uniforms = jax.tree.map(
            lambda leaf: leaf[0], stream.draw_grid(requests, (block_index, 1), (0, block_length))
        )
        proposals = jax.vmap(envelope.sample_proposal)(noise)
        is_accepted = uniforms < jnp.exp(proposals.log_acceptance)
        indices = jnp.where(is_accepted, accepted_count + jnp.cumsum(is_accepted) - 1, draw_count)
        draws = draws.at[indices].set(proposals.row, mode="drop")
        return block_index + 1, accepted_count + is_accepted.sum(), draws

    def should_continue(carry: tuple[Array, Array, Array]) -> Array:
        block_index, accepted_count, _ = carry
        is_within_budget = (
            block_index * (block_length / _MAX_PROPOSALS_PER_DRAW)
            < accepted_count + _MAX_DRAW_DEFICIT
        )
        return envelope.is_valid & (accepted_count < draw_count) & is_within_budget

    initial_carry = jnp.uint32(0), jnp.array(0), jnp.zeros((draw_count, dim), dtype)
    _, accepted_count, draws = control_flow.while_loop(
        should_continue, process_block, initial_carry
    )
    return draws, accepted_count >= draw_count
