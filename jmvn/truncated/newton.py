"""Damped Newton iteration, for the saddle point of a tilted box."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jmvn.foundations import control_flow
from jmvn.foundations.linalg import matvec

_MAX_ITERATIONS = 100
_INNER_TOLERANCE = 0.1

# The iteration, the damping factor, and (x, Newton step, inverse Jacobian).
_Carry = tuple[Array | int, Array, tuple[Array, Array, Array]]


def find_root(
    function: Callable[[Array], Array], initial_guess: Array, active_count: Array, is_nested: bool
) -> tuple[Array, Array]:
    """A root, and the inverse Jacobian there.

    Only the first `active_count` unknowns affect the others. A step is halved until the next one,
    by the same Jacobian, would be shorter (Deuflhard's test). If `is_nested`, the first unknown is
    held fixed until the other equations are nearly solved: far from their solution, its own
    equation can make the Jacobian singular.
    """
    tolerance = 10 * jnp.finfo(initial_guess.dtype).eps ** 0.6

    def compute_relative_norm(step: Array, x: Array) -> Array:
        return jnp.sqrt(jnp.square(step / (1 + abs(x))).sum())

    def take_step(carry: _Carry) -> _Carry:
        iteration, damping, (x, step, inverse) = carry
        trial = x - damping * step
        jacobian, value = jax.jacfwd(lambda x: (function(x),) * 2, has_aux=True)(trial)
        new_inverse = _invert_active_block(jacobian, active_count)
        if is_nested:
            constrained_inverse = (
                new_inverse - new_inverse[:, :1] * new_inverse[:1] / new_inverse[0, 0]
            )
            new_inverse = jnp.where(
                compute_relative_norm(matvec(constrained_inverse, value), trial) > _INNER_TOLERANCE,
                constrained_inverse,
                new_inverse,
            )
        candidate = trial, matvec(new_inverse, value), new_inverse
        is_improved = (iteration == 0) | (
            compute_relative_norm(matvec(inverse, value), x) < compute_relative_norm(step, x)
        )
        is_improved &= jnp.isfinite(candidate[1]).all()
        state = jax.tree.map(lambda new, old: jnp.where(is_improved, new, old), candidate, carry[2])
        return (
            iteration + 1,
            jnp.where(is_improved, jnp.minimum(2 * damping, 1), damping / 2),
            state,
        )

    def should_continue(carry: _Carry) -> Array:
        iteration, damping, (x, step, _) = carry
        return (iteration == 0) | (iteration < _MAX_ITERATIONS) & (
            damping * compute_relative_norm(step, x) > tolerance
        )

    initial_state = (
        initial_guess,
        jnp.zeros_like(initial_guess),
        jnp.zeros(2 * initial_guess.shape, initial_guess.dtype),
    )
    carry: _Carry = 0, jnp.ones((), initial_guess.dtype), initial_state
    _, damping, (x, step, inverse) = control_flow.while_loop(should_continue, take_step, carry)
    return x - damping * step, inverse


def _invert_active_block(matrix: Array, active_count: Array) -> Array:
    """Gauss-Jordan elimination, for a matrix that is the identity from column `active_count` on.

    The tilting equations' Jacobian is positive definite up to scaling, so no pivoting is needed.
    """
    indices = jnp.arange(len(matrix))

    def eliminate_column(k: Array, matrix: Array) -> Array:
        is_pivot = indices == k
        row = jnp.where(is_pivot, 1, matrix[k]) / matrix[k, k]
        return jnp.where(
            is_pivot[:, None], row, jnp.where(is_pivot, 0, matrix) - matrix[:, k, None] * row
        )

    return control_flow.fori_loop(0, active_count, eliminate_column, matrix)
