"""The sensitivity of a posterior expectation to the prior, from existing draws."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from chex import ArrayTree
from jax import Array

from jmvn.diagnostics.monte_carlo_error import (
    are_chains_stuck,
    compute_mean_and_error,
    evaluate_at_draws,
)
from jmvn.diagnostics.series import Draws, map_indices, require_finite_columns
from jmvn.foundations.arguments import promote_to_float
from jmvn.foundations.errors import InputError
from jmvn.foundations.estimate import Estimate
from jmvn.foundations.runtime_checks import as_array_tree, jit_with_checks, mask_with_nan, require


def draw_sensitivity(
    draws: ArrayTree,
    function: Callable[[Any], Any] | None,
    log_prior: Callable[[Any, Any], Array],
    params: ArrayTree,
) -> Estimate:
    """Differentiate a posterior expectation with respect to the prior's parameters.

    It is the posterior covariance of the function with ∂ log prior / ∂ params (Giordano, Broderick
    and Jordan 2018). Nothing is differentiated through the sampler, so any sampler will do, and
    the function may be a step or an indicator.

    Args:
        draws: from the posterior at `params`, with leaves of shape (chains, draws, ...).
        function: maps one draw to an array or a pytree. None means the draw itself.
        log_prior: `log_prior(params, draw)` is one number: the terms of the log-posterior that
            depend on `params`. It need not be normalized, but its support must not depend on them.
        params: an array or any pytree.

    Returns:
        A `value`, laid out as by `jax.jacobian`, and its Monte Carlo `error`, which accounts for
        autocorrelation.

    Raises:
        InputError: if `draws` has the wrong shape, `log_prior` does not return one number, or it,
            its gradient or `function` is not finite at a draw.

    Example:
        With a prior N(m, 1) and one observation of variance 1, d E[x] / dm is 1/2:

        >>> import jax, jmvn
        >>> draws = jax.random.normal(jax.random.key(0), (4, 5000)) * 0.5**0.5
        >>> slope = jmvn.draw_sensitivity(draws, None, lambda m, x: -((x - m) ** 2) / 2, 0.0)
        >>> print(f"{slope.value:.1f} ± {slope.error:.3f}")
        0.5 ± 0.005
    """
    checked = Draws.from_tree(draws)
    params = jax.tree.map(
        lambda leaf: promote_to_float(params=leaf)[0], as_array_tree("params", params)
    )
    if not callable(log_prior) or not jax.tree.leaves(params):
        raise InputError("log_prior must be a function of (params, draw), and params not empty.")

    def compute_log_prior(params: ArrayTree, draw: Any) -> Array:
        value = jnp.asarray(log_prior(params, draw))
        if value.ndim:
            raise InputError(f"log_prior must return one number, not shape {value.shape}. Sum it.")
        return value

    source = checked.normalize_units()[0]
    values = source if function is None else evaluate_at_draws(function, checked)
    prior = evaluate_at_draws(
        lambda draw: jax.value_and_grad(compute_log_prior)(params, draw), checked
    )
    log_priors, scores = prior.tree
    return _estimate_covariance(values, Draws(scores), log_priors, source)


@jit_with_checks()
def _estimate_covariance(
    values: Draws, scores: Draws, log_priors: Array, source: Draws
) -> Estimate:
    value_series, score_series = values.to_series(), scores.to_series()
    is_in_support = require(
        jnp.isfinite(log_priors).all(),
        "log_prior is NaN or infinite at a draw. The draws must come from the posterior at params.",
    )
    is_valid = require_finite_columns(value_series, "The function of the draws")[:, None]
    is_valid &= require_finite_columns(score_series, "The gradient of log_prior") & is_in_support
    value_series, score_series = _center_series(value_series), _center_series(score_series)

    def estimate_pair(index: Array) -> tuple[Array, Array]:
        return compute_mean_and_error(
            value_series[index // len(score_series)] * score_series[index % len(score_series)]
        )

    value, error = map_indices(estimate_pair, is_valid.size, value_series[0].size)
    error = jnp.where(are_chains_stuck(source), jnp.inf, error)

    def as_jacobian(flat: Array) -> Any:
        by_value = values.unflatten_columns(mask_with_nan(flat.reshape(is_valid.shape), is_valid))
        return jax.tree.map(scores.unflatten_columns, by_value)

    return Estimate(as_jacobian(value), as_jacobian(error))


def _center_series(series: Array) -> Array:
    offsets = series - series[:, :1, :1]
    return offsets - offsets.mean((1, 2), keepdims=True)
