"""Conditioning by tolerance: selecting the draws that lie near given values."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jmvn.foundations.arguments import (
    Indices,
    Numbers,
    check_trailing_shape,
    normalize_indices,
    normalize_ints,
    promote_to_float,
)
from jmvn.foundations.errors import InputError
from jmvn.foundations.pytree import pytree
from jmvn.foundations.runtime_checks import jit_with_checks, mask_with_nan, require, require_finite


@pytree
class ToleranceResult:
    """The result of `within`.

    Attributes:
        draws: all the draws, of shape (..., d).
        mask: whether each draw is within the tolerance.
        distance: the Euclidean distance of each draw from the given values.
        rate: the fraction of draws within the tolerance.

    Example:
        >>> import jmvn
        >>> result = jmvn.within([[0.0, 5.0], [3.0, 6.0]], [0], [0.2], 0.5)
        >>> print(result.mask, result.rejected)
        [ True False] [[3. 6.]]
    """

    draws: Array
    mask: Array
    distance: Array
    rate: Array

    @property
    def accepted(self) -> Array:
        """The draws within the tolerance. Their number varies, so under jit use `mask`."""
        return self.draws[self.mask]

    @property
    def rejected(self) -> Array:
        """The draws outside the tolerance. Their number varies, so under jit use `mask`."""
        return self.draws[~self.mask]


@jit_with_checks(given=normalize_ints)
def within(draws: Numbers, given: Indices, values: Numbers, tolerance: Numbers) -> ToleranceResult:
    """Select the draws whose columns `given` lie within `tolerance` of `values`.

    Use this when the tolerance is part of the condition. For exact values, `conditional` is
    unbiased and discards no draws.

    Args:
        draws: shape (..., draws, d).
        given: static column indices.
        values: a value for each column in `given`.
        tolerance: the maximum Euclidean distance.

    Returns:
        A `ToleranceResult`.

    Raises:
        InputError: if a shape or an index is invalid, `draws` or `values` is not finite, or
            `tolerance` is negative.

    Example:
        >>> import jmvn
        >>> result = jmvn.within([[0.0, 5.0], [3.0, 6.0]], [0], [0.2], 0.5)
        >>> print(result.accepted, result.rate)
        [[0. 5.]] 0.5
    """
    (draws,) = promote_to_float(draws=draws)
    if draws.ndim < 2 or draws.size == 0:
        raise InputError(f"draws must have shape (..., draws, d), but has {draws.shape}.")
    given_columns = np.array(normalize_indices(given, "given", draws.shape[-1]), int)
    values, tolerance = promote_to_float(draws.dtype, values=values, tolerance=tolerance)
    values = jnp.atleast_1d(values)
    check_trailing_shape("values", values, len(given_columns))
    if values.ndim > 1 or tolerance.ndim:
        raise InputError("within takes one set of values and one tolerance. Use vmap for many.")
    is_valid = require_finite("values", values) & require_finite("draws", draws, draws.ndim)
    is_valid &= require(tolerance >= 0, "tolerance must be zero or more.")
    distance = mask_with_nan(jnp.linalg.norm(draws[..., given_columns] - values, axis=-1), is_valid)
    mask = distance <= tolerance
    return ToleranceResult(
        draws, mask, distance, mask_with_nan(mask.mean(dtype=draws.dtype), is_valid)
    )
