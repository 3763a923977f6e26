"""Propagating distributions, simulating paths, and building the Metropolis-Hastings matrix."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jmvn.foundations import control_flow
from jmvn.foundations.arguments import (
    Numbers,
    broadcast_batch_shapes,
    check_nonnegative_int,
    promote_to_float,
)
from jmvn.foundations.chunking import fold_blocks, get_block_length, set_rows
from jmvn.foundations.errors import InputError
from jmvn.foundations.linalg import embed_diagonal, matmul, matvec
from jmvn.foundations.noise.categorical import invert_cumulative
from jmvn.foundations.noise.requests import Uniform
from jmvn.foundations.noise.stream import RandomStream
from jmvn.foundations.runtime_checks import (
    as_array,
    is_traced,
    jit_with_checks,
    mask_with_nan,
    raise_on_differentiation,
    require,
)
from jmvn.markov.matrices import check_state_distribution, check_transition_matrix, normalize_rows


def evolve(p0: Numbers, P: Numbers, steps: Numbers) -> Array:
    """Compute the distribution after `steps` steps, by repeated squaring.

    Args:
        p0: the initial distribution, of shape (..., n).
        P: a transition matrix, of shape (n, n).
        steps: an integer, or integers that broadcast against the leading axes of `p0`.

    Returns:
        The distribution, of shape (..., n).

    Raises:
        InputError: if `P` is not a transition matrix, `p0` is not a distribution, or `steps` is not
            a non-negative integer.

    Example:
        >>> import jmvn
        >>> print(jmvn.markov.evolve([1.0, 0.0], [[0.5, 0.5], [0.0, 1.0]], [1, 2]))
        [[0.5  0.5 ]
         [0.25 0.75]]
    """
    steps = as_array("steps", steps)
    steps = steps if is_traced(steps) else np.asarray(steps)
    if steps.dtype.kind not in "iu":
        raise InputError(f"steps must be integers below 2⁶³, but has dtype {steps.dtype}.")
    max_steps = np.iinfo(steps.dtype).max if is_traced(steps) else int(steps.max(initial=1))
    step_bits = (steps[..., None] >> np.arange(max_steps.bit_length(), dtype=steps.dtype)) % 2 == 1
    return _apply_matrix_power(p0, P, step_bits, steps >= 0)


@jit_with_checks()
def _apply_matrix_power(p0: Numbers, P: Numbers, step_bits: Array, is_nonnegative: Array) -> Array:
    p0, P = promote_to_float(p0=p0, P=P)
    P, is_valid = check_transition_matrix("P", P)
    p0 = check_state_distribution("p0", p0, len(P))
    batch_shape = broadcast_batch_shapes(p0=p0.shape[:-1], steps=is_nonnegative.shape)

    def apply_bit(carry: tuple[Array, Array], bit: Array) -> tuple[tuple[Array, Array], None]:
        distribution, power = carry
        distribution = jnp.where(bit[..., None], matvec(power.T, distribution), distribution)
        # Without renormalization, a row's rounding error would double with every squaring.
        return (distribution, normalize_rows(matmul(power, power))), None

    initial = jnp.broadcast_to(p0, (*batch_shape, len(P)))
    (final, _), _ = control_flow.scan(apply_bit, (initial, P), jnp.moveaxis(step_bits, -1, 0))
    is_nonnegative = require(is_nonnegative, "steps must not be negative.")
    return mask_with_nan(final, jnp.broadcast_to(is_nonnegative & is_valid, batch_shape))


@jit_with_checks(steps=check_nonnegative_int)
def simulate(key: Array, P: Numbers, start: Numbers, steps: int) -> Array:
    """Simulate a path from each initial state in `start`.

    Args:
        key: a JAX key.
        P: a transition matrix, of shape (n, n).
        start: a state index, or an array of them.
        steps: the number of transitions. It must be static.

    Returns:
        State indices, of shape `start.shape + (steps + 1,)`. A path begins with its initial state.

    Raises:
        InputError: if `P` is not a transition matrix or is differentiated, `start` is not an
            integer from 0 to n − 1, or `steps` is negative.

    Example:
        >>> import jax
        >>> import jmvn
        >>> print(jmvn.markov.simulate(jax.random.key(0), [[0.0, 1.0], [1.0, 0.0]], 1, 4))
        [1 0 1 0 1]
    """
    P, is_valid = check_transition_matrix("P", P)
    if not jnp.issubdtype(jnp.result_type(start), jnp.integer):
        raise InputError("start must contain state indices. For a distribution, use evolve.")
    start = jnp.asarray(start)
    is_valid &= require((start >= 0) & (start < len(P)), f"start must be from 0 to {len(P) - 1}.")
    P, stream = raise_on_differentiation(P, "a drawn state"), RandomStream.from_key(key)
    # Rounding in the cumulative sum must not give an impossible transition a positive probability.
    cumulative = lax.cummax(jnp.where(P > 0, jnp.cumsum(P, 1), 0), 1)
    cumulative /= cumulative[:, -1:]

    def sample_transition(states: Array, uniforms: Array) -> tuple[Array, Array]:
        states = invert_cumulative(cumulative[states], uniforms)
        return states, states

    def extend_paths(
        carry: tuple[Array, Array], offset: Array | int, step_count: int
    ) -> tuple[Array, Array]:
        uniforms = stream.draw_grid(Uniform((start.size,), P.dtype), (offset, step_count), (0, 1))
        states, block = control_flow.scan(sample_transition, carry[0], uniforms[:, 0])
        return states, set_rows(carry[1], block.T, offset + 1, axis=1)

    initial_states = start.ravel().astype(jnp.int32)
    paths = jnp.broadcast_to(initial_states[:, None], (start.size, steps + 1))
    _, paths = fold_blocks(
        extend_paths, (initial_states, paths), steps, get_block_length(start.size)
    )
    return jnp.where(is_valid[..., None], paths.reshape(*start.shape, steps + 1), -1)


@jit_with_checks()
def metropolis(target: Numbers, proposal: Numbers) -> Array:
    """Build the Metropolis-Hastings transition matrix, which is in detailed balance with `target`.

    Args:
        target: a weight for each state, of shape (n,). The weights need not sum to 1.
        proposal: a transition matrix, which need not be symmetric.

    Returns:
        A transition matrix, of shape (n, n).

    Raises:
        InputError: if `proposal` is not a transition matrix, or `target` is negative, not finite or
            all zero.

    Example:
        >>> import jmvn
        >>> print(jmvn.markov.metropolis([2.0, 1.0], [[0.0, 1.0], [1.0, 0.0]]))
        [[0.5 0.5]
         [1.  0. ]]
    """
    target, proposal = promote_to_float(target=target, proposal=proposal)
    proposal, is_proposal_valid = check_transition_matrix("proposal", proposal)
    if target.shape != proposal.shape[:1]:
        raise InputError(f"target must have shape ({len(proposal)},), but has {target.shape}.")
    is_valid = require(
        ((target >= 0) & (target < jnp.inf)).all() & (target > 0).any(),
        "target must contain finite, non-negative weights, not all zero.",
    )
    forward_flow, reverse_flow = target[:, None] * proposal, target * proposal.T
    may_reject = reverse_flow < forward_flow
    accepted = jnp.where(
        may_reject, reverse_flow / jnp.where(may_reject, target[:, None], 1), proposal
    )
    rejected = jnp.maximum((proposal - accepted).sum(1), 0)
    return mask_with_nan(accepted + embed_diagonal(rejected), is_valid & is_proposal_valid)
