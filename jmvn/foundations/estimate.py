"""A Monte Carlo result."""

from typing import Any

from jmvn.foundations.pytree import pytree


@pytree
class Estimate:
    """A Monte Carlo estimate with its standard error.

    Attributes:
        value: the estimate: a number, an array or a pytree of arrays.
        error: the standard error of `value`, with the same structure.

    Example:
        >>> import jmvn
        >>> estimate = jmvn.Estimate(value=0.5, error=0.125)
        >>> estimate.value + 2 * estimate.error
        0.75
    """

    value: Any
    error: Any
