"""Properties of the transition graph: irreducibility, period and recurrence."""

import jax.numpy as jnp
from jax import Array

from jmvn.foundations import control_flow
from jmvn.foundations.arguments import Numbers
from jmvn.foundations.linalg import matmul
from jmvn.foundations.runtime_checks import jit_with_checks, require
from jmvn.markov.matrices import check_transition_matrix


@jit_with_checks()
def is_irreducible(P: Numbers) -> Array:
    """Test whether every state can be reached from every other.

    Args:
        P: a transition matrix, of shape (n, n).

    Returns:
        A boolean scalar.

    Raises:
        InputError: if `P` is not a transition matrix.

    Example:
        >>> import jmvn
        >>> print(jmvn.markov.is_irreducible([[0.9, 0.1], [0.3, 0.7]]))
        True
    """
    P, is_valid = check_transition_matrix("P", P)
    return _compute_reachability(P).all() & is_valid


@jit_with_checks()
def period(P: Numbers) -> Array:
    """Compute the greatest common divisor of the recurrent states' return times.

    Args:
        P: a transition matrix, of shape (n, n).

    Returns:
        An integer scalar: 1 if the chain is aperiodic.

    Raises:
        InputError: if `P` is not a transition matrix, or has several closed classes.

    Example:
        >>> import jmvn
        >>> print(jmvn.markov.period([[0.0, 1.0], [1.0, 0.0]]))
        2
    """
    P, is_valid = check_transition_matrix("P", P)
    root, is_unique = find_recurrent_state(P)
    adjacency, states = P > 0, jnp.arange(len(P), dtype=jnp.int32)

    def expand_frontier(level: Array, depth: Array) -> Array:
        reached = (adjacency & (depth == level)[:, None]).any(0)
        return jnp.where(reached & (depth < 0), level.astype(depth.dtype) + 1, depth)

    depth = control_flow.fori_loop(
        0, len(P), expand_frontier, (states == root).astype(jnp.int32) - 1
    )
    # A transition adds one to the depth, less a multiple of the period.
    depth_differences = jnp.where(adjacency & (depth >= 0)[:, None], depth[:, None] + 1 - depth, 0)
    candidates = states + 1
    occurs = jnp.zeros(len(P) + 1, bool).at[depth_differences].set(True)[1:]
    divides = ~(occurs & (candidates % candidates[:, None] != 0)).any(1)
    return jnp.where(divides & is_valid & is_unique, candidates, 0).max()


def find_recurrent_state(P: Array) -> tuple[Array, Array]:
    """A state that is reachable from every state, and whether one exists, which is required."""
    is_always_reachable = _compute_reachability(P).all(0)
    return jnp.argmax(is_always_reachable), require(
        is_always_reachable.any(),
        "P has several closed classes of states, and so several stationary distributions. "
        "Pass each class separately, or use evolve with an initial distribution.",
    )


def _compute_reachability(P: Array) -> Array:
    """Whether state j can be reached from state i, in no steps or more."""

    def double_path_length(_: Array, reachability: Array) -> Array:
        counts = reachability.astype(jnp.float32)
        return matmul(counts, counts) > 0

    return control_flow.fori_loop(
        0, len(P).bit_length(), double_path_length, (P > 0) | jnp.eye(len(P), dtype=bool)
    )
