"""Rank-normalized split R-hat and effective sample sizes (Vehtari et al. 2021)."""

from typing import Any

import jax
import jax.numpy as jnp
from chex import ArrayTree
from jax import Array, lax

from jmvn.diagnostics.correlation import MIN_DRAWS, compute_effective_sample_size
from jmvn.diagnostics.ranks import (
    build_score_table,
    compute_normal_scores,
    get_quantile,
    sort_floats,
)
from jmvn.diagnostics.series import (
    Draws,
    map_columns,
    require_finite_columns,
    split_chains,
    standardize_column,
)
from jmvn.diagnostics.stuck_chains import is_constant, is_constant_by_chance
from jmvn.foundations.pytree import pytree, replace_fields
from jmvn.foundations.runtime_checks import jit_with_checks, mask_with_nan


@pytree
class Diagnostics:
    """The result of `diagnose`. Each field has the draws' structure, without the two leading axes.

    Attributes:
        rhat: the chains' disagreement in location or scale. Aim for under 1.01.
        ess_bulk: the effective sample size for the center of the distribution. Aim for over 400.
        ess_tail: the smaller effective sample size of the 5% and 95% quantiles.
        mcse: the Monte Carlo standard error of the mean.

    Example:
        >>> import jax, jmvn
        >>> diagnostics = jmvn.diagnose(jax.random.normal(jax.random.key(0), (4, 1000)))
        >>> print(diagnostics.ess_bulk > 400, f"{diagnostics.mcse:.2f}")
        True 0.02
    """

    rhat: Any
    ess_bulk: Any
    ess_tail: Any
    mcse: Any


def diagnose(draws: ArrayTree) -> Diagnostics:
    """Compute convergence diagnostics for each coordinate of the draws.

    A coordinate that is constant for half of any chain is stuck: its R-hat and error are
    infinite, and its sample sizes zero. The exception is a discrete variable that leaves and
    returns to that value so rarely that a constant half is plausible.

    Args:
        draws: an array or a pytree, with leaves of shape (chains, draws, ...).

    Returns:
        `Diagnostics`, with `rhat`, `ess_bulk`, `ess_tail` and `mcse`.

    Raises:
        InputError: if `draws` has the wrong shape, under 10 draws a chain, or a non-finite value.

    Example:
        >>> import jax, jmvn
        >>> draws = jax.random.normal(jax.random.key(0), (4, 1000))
        >>> print(jmvn.diagnose(draws).rhat < 1.01, jmvn.diagnose(draws.at[0].set(0)).rhat)
        True inf
    """
    normalized, units = Draws.from_tree(draws, MIN_DRAWS).normalize_units()
    result = _diagnose_draws(normalized)
    mcse = jax.tree.map(lambda error, unit: unit.restore_error(error), result.mcse, units)
    return replace_fields(result, mcse=mcse)


@jit_with_checks()
def _diagnose_draws(draws: Draws) -> Diagnostics:
    series = lax.stop_gradient(draws.to_series())
    chains, length = series.shape[1:]
    scores = build_score_table(chains * (length - length % 2), series.dtype)
    results = map_columns(lambda column: _diagnose_column(column, scores), series)
    return Diagnostics(
        *map(draws.unflatten_columns, mask_with_nan(results, require_finite_columns(series)).T)
    )


def _diagnose_column(column: Array, scores: Array) -> Array:
    halves = split_chains(column)
    ordered = sort_floats(halves.ravel())
    bulk = compute_normal_scores(halves, ordered, scores)
    median = get_quantile(ordered, 0.5)
    folded = compute_normal_scores(abs(halves - median), sort_floats(abs(ordered - median)), scores)
    # Distances from the median are all equal for a Bernoulli(1/2) variable, so they are ignored.
    rhat = jnp.fmax(
        _compute_rhat(bulk), jnp.where((folded == folded[0, 0]).all(), 0, _compute_rhat(folded))
    )

    offsets, scale = standardize_column(column)
    if column.size > halves.size:  # the middle draws count towards the quantiles
        ordered = sort_floats(column.ravel())
    tails = [halves <= get_quantile(ordered, level) for level in (0.05, 0.95)]
    ess_bulk, ess_mean, *ess_tails = compute_effective_sample_size(
        jnp.stack([bulk, split_chains(offsets), *tails])
    )
    mcse = scale * jnp.sqrt(offsets.var(ddof=1) / ess_mean)

    results = jnp.stack([rhat, ess_bulk, jnp.minimum(*ess_tails), mcse])
    stuck_results = jnp.array([jnp.inf, 0, 0, jnp.inf], results.dtype)
    is_stuck = is_constant(halves).any() & ~is_constant_by_chance(column, halves)
    return jnp.where(is_stuck, stuck_results, results)


def _compute_rhat(halves: Array) -> Array:
    between, within = halves.mean(1).var(ddof=1), halves.var(1, ddof=1).mean()
    return jnp.sqrt(between / within + 1 - 1 / halves.shape[1])
