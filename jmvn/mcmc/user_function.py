"""A user's function as a pytree, so that new data need no new compilation."""

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from jmvn.foundations.errors import InputError
from jmvn.foundations.pytree import pytree, static_field


@pytree
class UserFunction:
    """Calls `function` with `data` as its first arguments. Only `function` is static."""

    data: tuple[Any, ...]
    function: Callable[..., Any] = static_field()

    @staticmethod
    def from_callable(name: str, function: Any) -> "UserFunction":
        """Arrays count as data in a pytree's bound method, or in a pytree such as a `Partial`."""
        if not callable(function):
            raise InputError(f"{name} must be a function, not {type(function).__name__}.")
        if inspect.ismethod(function) and _is_data(function.__self__):
            return UserFunction((function.__self__,), function.__func__)
        if _is_data(function):
            return UserFunction((function,), _call_function)
        is_hashable = isinstance(function, Hashable)
        return UserFunction((), function if is_hashable else functools.partial(function))

    def __call__(self, *args: Any) -> Any:
        return self.function(*self.data, *args)


def _is_data(tree: Any) -> bool:
    # A Python integer may be a shape, so it must stay static.
    data_types = jax.Array | np.ndarray | np.generic | float
    return all(isinstance(leaf, data_types) for leaf in jax.tree.leaves(tree))


def _call_function(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)
