"""Monte Carlo averages with their standard errors."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from chex import ArrayTree
from jax import Array

from jmvn.diagnostics.correlation import MIN_DRAWS, compute_mcse
from jmvn.diagnostics.series import (
    Draws,
    map_columns,
    require_finite_columns,
    standardize_column,
)
from jmvn.diagnostics.stuck_chains import is_any_chain_stuck, is_constant, is_constant_by_chance
from jmvn.diagnostics.units import normalize_leaf
from jmvn.foundations import control_flow
from jmvn.foundations.errors import InputError
from jmvn.foundations.estimate import Estimate
from jmvn.foundations.runtime_checks import jit_with_checks, mask_with_nan
from jmvn.foundations.tracing import call_with_auto_sharding

_MIN_CHAINS_FOR_BETWEEN_ERROR = 32  # enough for a stable variance of the chains' means


def expectation(draws: ArrayTree, function: Callable[[Any], Any] | None = None) -> Estimate:
    """Average a function of the draws, with an error that accounts for autocorrelation.

    Args:
        draws: an array or a pytree, with leaves of shape (chains, draws, ...).
        function: maps one draw to an array or a pytree. By default, the draw itself.

    Returns:
        A `value` and an `error`, each shaped like the function's result. The error is infinite if
        a chain is stuck.

    Raises:
        InputError: if `draws` has the wrong shape or is one chain of under 10 draws, or a value to
            average is not finite.

    Example:
        >>> import jax, jmvn
        >>> points = jax.random.uniform(jax.random.key(0), (4, 10_000, 2))
        >>> pi = jmvn.expectation(points, lambda point: 4 * (point @ point < 1))
        >>> print(f"{pi.value:.1f} ± {pi.error:.3f}")
        3.1 ± 0.008
    """
    checked = Draws.from_tree(draws)
    source, units = checked.normalize_units()
    if function is not None:
        return _estimate_expectation(evaluate_at_draws(function, checked), source)
    result = _estimate_expectation(source, source)
    return Estimate(
        jax.tree.map(lambda mean, unit: unit.restore_mean(mean), result.value, units),
        jax.tree.map(lambda error, unit: unit.restore_error(error), result.error, units),
    )


def evaluate_at_draws(function: Callable[[Any], Any], draws: Draws) -> Draws:
    """Apply a user's `function` to every draw."""
    if not callable(function):
        raise InputError(f"function must take one draw, but is a {type(function).__name__}.")
    if any(normalize_leaf(leaf)[1].scale is not None for leaf in jax.tree.leaves(draws.tree)):
        raise InputError(
            "draws holds float64 values outside the range of float32, in which JAX would evaluate "
            "a function of them. Enable jax_enable_x64, or rescale the draws."
        )
    tree = jax.tree.map(jnp.asarray, draws.tree)
    return Draws(call_with_auto_sharding(jax.vmap(jax.vmap(function)), tree))


def are_chains_stuck(draws: Draws) -> Array:
    """Whether chains are constant in every column, and not because changes are rare."""
    series = jax.lax.stop_gradient(draws.to_series())

    def is_unexplained() -> Array:
        is_by_chance = jax.vmap(is_constant_by_chance)(series, series)
        is_fixed = (series == series[:, :1, :1]).all((1, 2))
        return ~(is_by_chance.any() & (is_by_chance | is_fixed).all())

    is_suspected = is_any_chain_stuck(is_constant(series).all(0), series.shape[-1])
    return control_flow.cond(is_suspected, is_unexplained, lambda: is_suspected)


def compute_mean_and_error(column: Array) -> tuple[Array, Array]:
    """The mean of (chains, draws), and its standard error."""
    chains, length = column.shape
    if chains == 1 and length < MIN_DRAWS:
        raise InputError(f"draws is one chain of {length}, and needs at least {MIN_DRAWS}.")
    offsets, scale = standardize_column(column)
    mean = column[0, 0] + scale * offsets.mean()
    if chains < _MIN_CHAINS_FOR_BETWEEN_ERROR and length >= MIN_DRAWS:
        return mean, compute_mcse(column)
    # Chains are independent, however short they are.
    return mean, scale * offsets.mean(1).std(ddof=1) / math.sqrt(chains)


@jit_with_checks()
def _estimate_expectation(values: Draws, source: Draws) -> Estimate:
    series = values.to_series()
    value, error = map_columns(compute_mean_and_error, series)
    error = jnp.where(are_chains_stuck(source), jnp.inf, error)
    is_valid = require_finite_columns(series, "draws, or the function of them,")
    return Estimate(*map(values.unflatten_columns, mask_with_nan((value, error), is_valid)))
