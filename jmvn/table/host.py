"""Calling the core from host code: in float64, and on few enough shapes to compile rarely."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, cast

import chex
import jax
import numpy as np

from jmvn.foundations.arguments import check_nonnegative_int
from jmvn.foundations.errors import InputError


def with_float64[F: Callable[..., Any]](function: F) -> F:
    @functools.wraps(function)
    def call_in_scope(*args: Any, **kwargs: Any) -> Any:
        # The caller's JAX settings must not reach host code, whose raw keys are Threefry's.
        with (
            jax.enable_x64(True),
            jax.numpy_rank_promotion("allow"),
            jax.default_prng_impl("threefry2x32"),
        ):
            return function(*args, **kwargs)

    return cast(F, call_in_scope)


def derive_key(seed: int, *path: int) -> chex.PRNGKey:
    """A raw key for each `seed` and `path`. Made on the host, it compiles nothing."""
    sequence = np.random.SeedSequence(check_nonnegative_int(seed, "seed"), spawn_key=path)
    return cast(chex.PRNGKey, sequence.generate_state(2))


def to_numpy[T](tree: T) -> T:
    return jax.tree.map(np.asarray, tree)


def check_level(level: float) -> float:
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, but is {level!r}.")
    return float(level)


def iterate_chunks(
    count: int, width: int = 1, min_length: int = 1
) -> Iterator[tuple[slice, np.ndarray]]:
    """Split range(count) into chunks of a few standard lengths, for rows of `width` numbers.

    Yields each chunk's slice, and its indices, padded by repeating the last.
    """
    size = min_length
    while size < count and size * 16 * width <= 2**21:
        size *= 16
    for start in range(0, count, size):
        stop = min(start + size, count)
        yield slice(start, stop), np.minimum(np.arange(start, start + size), count - 1)


def map_rows[T](
    function: Callable[..., T], *arrays: chex.ArrayTree, width: int = 1, min_length: int = 1
) -> T:
    """Apply a compiled function to standard chunks of the arrays' rows, and concatenate results."""
    results = []
    for chunk, index in iterate_chunks(len(jax.tree.leaves(arrays)[0]), width, min_length):
        result = function(*jax.tree.map(lambda array, index=index: array[index], arrays))
        length = chunk.stop - chunk.start
        results.append(jax.tree.map(lambda leaf, length=length: np.asarray(leaf)[:length], result))
    if len(results) == 1:
        return results[0]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *results)


def get_padded_length(count: int) -> int:
    """`count` rounded up to a bucket size, to limit recompilation."""
    step = 1 << max(count.bit_length() - (1 if count < 2048 else 3), 6)
    return -(-count // step) * step


def pad_rows(array: np.ndarray, length: int, fill_value: float = 0) -> np.ndarray:
    if len(array) == length:
        return array
    result = np.full((length, *array.shape[1:]), fill_value, array.dtype)
    result[: len(array)] = array
    return result
