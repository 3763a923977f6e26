"""Validation of transition matrices and of distributions over their states."""

from jax import Array

from jmvn.foundations.arguments import Numbers, check_trailing_shape, promote_to_float
from jmvn.foundations.errors import InputError
from jmvn.foundations.runtime_checks import mask_with_nan, require

_TOLERANCE = 1e-5  # passes float32 rounding, and thirds written to six places


def check_transition_matrix(name: str, matrix: Numbers) -> tuple[Array, Array]:
    """A user's transition matrix, with rows that sum to 1 exactly, and whether it is valid."""
    (matrix,) = promote_to_float(**{name: matrix})
    if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1]:
        raise InputError(
            f"{name} must be a square matrix, but has shape {matrix.shape}. Use vmap for many."
        )
    is_nonnegative = require(
        (matrix >= 0).all(1), f"{name} has a negative or NaN entry in row {{index}}."
    )
    is_normalized = require(
        abs(matrix.sum(1) - 1) <= _TOLERANCE,
        f"Row {{index}} of {name} does not sum to 1. Row i contains the probabilities of moving "
        "from state i: transpose a matrix whose columns sum to 1.",
    )
    is_valid = (is_nonnegative & is_normalized).all()
    return mask_with_nan(normalize_rows(matrix), is_valid), is_valid


def check_state_distribution(name: str, distribution: Array, state_count: int) -> Array:
    check_trailing_shape(name, distribution, state_count)
    is_valid = (distribution >= 0).all(-1) & (abs(distribution.sum(-1) - 1) <= _TOLERANCE)
    message = f"{name} must contain a probability for each state: none negative, and summing to 1."
    return mask_with_nan(normalize_rows(distribution), require(is_valid, message))


def normalize_rows(weights: Array) -> Array:
    return weights / weights.sum(-1, keepdims=True)
