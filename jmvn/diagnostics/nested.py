"""Nested R-hat, for many short chains (Margossian et al. 2024)."""

from typing import Any

import jax.numpy as jnp
from chex import ArrayTree
from jax import Array

from jmvn.diagnostics.series import (
    Draws,
    map_columns,
    require_finite_columns,
    standardize_column,
)
from jmvn.diagnostics.stuck_chains import is_any_chain_stuck, is_constant, is_constant_by_chance
from jmvn.foundations.arguments import check_nonnegative_int
from jmvn.foundations.errors import InputError
from jmvn.foundations.runtime_checks import jit_with_checks, mask_with_nan


def nested_rhat(draws: ArrayTree, superchains: int) -> Any:
    """Compute nested R-hat: the convergence of many short chains, from as few as one draw each.

    Start the chains of a superchain at one point, and the superchains far apart. With M chains in
    each, the result then falls to at most about √(1 + 1/M) as warm-up grows.

    Args:
        draws: an array or a pytree, with leaves of shape (chains, draws, ...).
        superchains: the number of equal groups of consecutive chains.

    Returns:
        The draws' structure, without its two leading axes; infinite where chains are stuck.

    Raises:
        InputError: if `draws` has the wrong shape or a non-finite value, or `superchains` does not
            divide the chains into at least two groups of at least two draws.

    Example:
        >>> import jax, jmvn
        >>> print(jmvn.nested_rhat(jax.random.normal(jax.random.key(0), (1024, 1)), 4) < 1.01)
        True
    """
    return _compute_nested_rhat(Draws.from_tree(draws).normalize_units()[0], superchains)


@jit_with_checks(superchains=lambda value, name: check_nonnegative_int(value, name, 2))
def _compute_nested_rhat(draws: Draws, superchains: int) -> Any:
    series = draws.to_series()
    chains, length = series.shape[1:]
    if chains % superchains:
        raise InputError(f"superchains must divide the {chains} chains, but is {superchains}.")
    if chains * length == superchains:
        raise InputError("superchains leaves one draw in each group. Use fewer, or more chains.")

    def compute_for_column(column: Array) -> Array:
        groups = standardize_column(column)[0].reshape(superchains, -1, length)
        means = groups.mean(2)
        within = _compute_variance(means).mean() + _compute_variance(groups).mean()
        is_stuck = is_any_chain_stuck(is_constant(groups), length).any()
        is_stuck = (is_stuck & ~is_constant_by_chance(column, column)) | (within == 0)
        return jnp.where(is_stuck, jnp.inf, jnp.sqrt(1 + _compute_variance(means.mean(1)) / within))

    return draws.unflatten_columns(
        mask_with_nan(map_columns(compute_for_column, series), require_finite_columns(series))
    )


def _compute_variance(values: Array) -> Array:
    """The sample variance along the last axis, or zero for a single value."""
    return values.var(-1, ddof=min(values.shape[-1] - 1, 1))
