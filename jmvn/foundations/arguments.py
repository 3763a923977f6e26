"""Validation of what is known at trace time: types, shapes, dtypes and static indices."""

import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jmvn.foundations.errors import InputError

# Public functions also take nested lists and data frames, which `ArrayLike` excludes.
Numbers = Any
Shape = int | Sequence[int]
Indices = int | Sequence[int]


def promote_to_float(dtype: DTypeLike | None = None, /, **arrays: Numbers) -> list[Array]:
    """Cast named arrays to `dtype` or, by default, to the float type that they promote to."""
    for name, array in arrays.items():
        if not hasattr(array, "dtype") and not isinstance(array, int | float):
            raise InputError(f"{name} must be an array of numbers, not {type(array).__name__}.")
        input_dtype = jnp.result_type(array)
        if not (
            input_dtype in (np.float32, np.float64, np.bool_)
            or jnp.issubdtype(input_dtype, np.integer)
        ):
            raise InputError(f"{name} has dtype {input_dtype}. Cast it to float32 or float64.")
    if dtype is None:
        dtype = jnp.result_type(*arrays.values(), float)
    return [jnp.asarray(array, dtype) for array in arrays.values()]


def check_type(name: str, value: object, *types: type) -> None:
    if not isinstance(value, types):
        expected = " or ".join(cls.__name__ for cls in types)
        raise InputError(f"{name} must be a {expected}, not {type(value).__name__}.")


def check_trailing_shape(name: str, array: Array, *sizes: int) -> None:
    """Raise unless the shape of `array` ends in `sizes`."""
    if array.shape[max(array.ndim - len(sizes), 0) :] != sizes:
        expected = ", ".join(map(str, sizes))
        raise InputError(f"{name} must have shape (..., {expected}), but has {array.shape}.")


def check_rows(name: str, array: Array) -> None:
    if array.ndim != 2 or array.shape[1] == 0:
        raise InputError(
            f"{name} must have shape (rows, columns), but has {array.shape}. "
            "For one column use x[:, None]; for many tables use jax.vmap."
        )


def broadcast_batch_shapes(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """Broadcast the batch shapes of named arguments."""
    try:
        return jnp.broadcast_shapes(*shapes.values())
    except ValueError:
        description = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise InputError(f"The leading axes do not broadcast: {description}.") from None


def check_int(value: Any, name: str) -> int:
    if isinstance(value, jax.core.Tracer):
        raise InputError(f"{name} must be static: pass Python integers, not traced values.")
    try:
        if not isinstance(value, bool | np.bool_):
            return operator.index(value)
    except TypeError:
        pass
    raise InputError(f"{name} takes integers, but got {value!r}.")


def check_nonnegative_int(value: object, name: str, minimum: int = 0) -> int:
    if (number := check_int(value, name)) < minimum:
        raise InputError(f"{name} must be at least {minimum}, but is {number}.")
    return number


def check_positive_int(value: object, name: str) -> int:
    return check_nonnegative_int(value, name, 1)


def normalize_ints(value: Any, name: str) -> tuple[int, ...]:
    """Convert an integer or a sequence of integers to a tuple."""
    is_sequence = isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0
    return tuple([check_int(item, name) for item in (value if is_sequence else [value])])


def normalize_shape(value: object, name: str) -> tuple[int, ...]:
    return tuple([check_nonnegative_int(size, name) for size in normalize_ints(value, name)])


def normalize_indices(indices: Any, name: str, dim: int) -> list[int]:
    """Check column indices against `dim`, counting negative ones from the end."""
    for index in indices:
        if not -dim <= index < dim:
            raise InputError(f"{name} holds {index}, but the columns are 0 to {dim - 1}.")
    normalized = [index % dim for index in indices]
    if len(set(normalized)) < len(normalized):
        raise InputError(f"{name} names a column twice: {list(indices)}. List each once.")
    return normalized
