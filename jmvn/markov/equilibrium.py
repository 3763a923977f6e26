"""The stationary distribution, reversibility and the rate of convergence."""

import math

import jax.numpy as jnp
from jax import Array

from jmvn.foundations import control_flow
from jmvn.foundations.arguments import Numbers, promote_to_float
from jmvn.foundations.chunking import fold_blocks
from jmvn.foundations.errors import InputError
from jmvn.foundations.runtime_checks import jit_with_checks, mask_with_nan
from jmvn.markov.matrices import check_state_distribution, check_transition_matrix
from jmvn.markov.structure import find_recurrent_state


@jit_with_checks()
def stationary(P: Numbers) -> Array:
    """Compute the unique distribution π with π P = π. It is differentiable.

    The chain may be periodic, or have transient states. State reduction (Grassmann, Taksar and
    Heyman 1985) never subtracts, so even a tiny probability keeps its relative precision.

    Args:
        P: a transition matrix, of shape (n, n).

    Returns:
        π, of shape (n,).

    Raises:
        InputError: if `P` is not a transition matrix, or has several closed classes.

    Example:
        >>> import jmvn
        >>> print(jmvn.markov.stationary([[0.9, 0.1], [0.3, 0.7]]).round(4))
        [0.75 0.25]
    """
    P, is_valid = check_transition_matrix("P", P)
    root, is_unique = find_recurrent_state(P)
    # With that state first, every other state can reach one with a lower index.
    order = (jnp.arange(len(P)) + root) % len(P)
    return mask_with_nan(
        jnp.roll(_back_substitute(_eliminate_states(P[order][:, order])), root),
        is_valid & is_unique,
    )


@jit_with_checks()
def is_reversible(P: Numbers, distribution: Numbers = None) -> Array:
    """Test whether detailed balance, πᵢ Pᵢⱼ = πⱼ Pⱼᵢ, holds to within rounding error.

    Args:
        P: a transition matrix, of shape (n, n).
        distribution: π, of shape (n,). By default, the stationary distribution.

    Returns:
        A boolean scalar.

    Raises:
        InputError: if `P` is not a transition matrix, or `distribution` is invalid, or is omitted
            and not unique.

    Example:
        >>> import jmvn
        >>> print(jmvn.markov.is_reversible([[0.9, 0.1], [0.3, 0.7]]))
        True
    """
    P, _ = check_transition_matrix("P", P)
    if distribution is None:
        distribution = stationary(P)
    (distribution,) = promote_to_float(P.dtype, distribution=distribution)
    if distribution.ndim != 1:
        raise InputError(f"distribution must be a vector, but has shape {distribution.shape}.")
    flow = check_state_distribution("distribution", distribution, len(P))[:, None] * P
    limits = jnp.finfo(P.dtype)
    tolerance = math.sqrt(limits.eps) * (flow + flow.T) + limits.tiny / limits.eps
    return (abs(flow - flow.T) <= tolerance).all()


@jit_with_checks()
def spectral_gap(P: Numbers) -> Array:
    """Compute one minus the second-largest modulus of an eigenvalue.

    The distance to the stationary distribution decays as (1 − gap) to the power of the step count.

    Args:
        P: a transition matrix, of shape (n, n).

    Returns:
        A scalar from 0 to 1. It is 0 if the chain is periodic, or has several closed classes.

    Raises:
        InputError: if `P` is not a transition matrix.

    Example:
        >>> import jmvn
        >>> print(f"{jmvn.markov.spectral_gap([[0.9, 0.1], [0.3, 0.7]]):.4f}")
        0.4000
    """
    P, is_valid = check_transition_matrix("P", P)
    # Subtracting the same distribution from every row moves the eigenvalue 1 to 0, and no other.
    eigenvalues = jnp.linalg.eigvals(jnp.where(is_valid, P, 0) - 1 / len(P))
    return mask_with_nan(jnp.maximum(1 - abs(eigenvalues).max(), 0), is_valid)


def _eliminate_states(P: Array) -> Array:
    """Eliminate the states, last first, each time censoring the chain to those that remain."""
    state_count = len(P)

    def eliminate_state(P: Array, state: Array) -> tuple[Array, None]:
        is_earlier = jnp.arange(state_count) < state
        to_earlier = jnp.where(is_earlier, P[state], 0)
        exit_probabilities = to_earlier / jnp.where(to_earlier.sum() > 0, to_earlier.sum(), 1)
        return P + jnp.where(is_earlier, P[:, state], 0)[:, None] * exit_probabilities, None

    def eliminate_block(P: Array, offset: Array | int, count: int) -> Array:
        return control_flow.scan(
            eliminate_state, P, state_count - 1 - jnp.int32(offset) - jnp.arange(count)
        )[0]

    # In blocks, so that a gradient does not keep a matrix for each state.
    return fold_blocks(eliminate_block, P, state_count - 1, max(math.isqrt(state_count), 16))


def _back_substitute(reduced: Array) -> Array:
    """Restore the states in order, balancing each one's inflow against its outflow."""
    states = jnp.arange(len(reduced))

    def restore_state(distribution: Array, column: tuple[Array, ...]) -> tuple[Array, None]:
        is_new, entry_probabilities, exit_probability = column
        inflow = (distribution * entry_probabilities).sum()
        return jnp.where(is_new, inflow, distribution * exit_probability) / (
            inflow + exit_probability
        ), None

    inputs = states[:, None] == states, reduced.T, jnp.tril(reduced, -1).sum(1)
    initial = (states == 0).astype(reduced.dtype)
    return control_flow.scan(restore_state, initial, tuple(array[1:] for array in inputs))[0]
