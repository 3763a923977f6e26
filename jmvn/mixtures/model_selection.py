"""Choosing the number of components by the log-density of held-out rows."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmvn.conjugate.posterior import posterior
from jmvn.conjugate.predictive import predictive
from jmvn.conjugate.summary import summarize
from jmvn.distributions.base import Distribution
from jmvn.mixtures.em import mixture_em
from jmvn.mixtures.missing_data import MissingData
from jmvn.mixtures.stochastic_em import complete_under_mixture

_FOLD_COUNT = 5
_MAX_NON_IMPROVING_FITS = 2


def select_component_count(
    key: chex.PRNGKey,
    x: np.ndarray,
    weights: np.ndarray,
    missing: MissingData | None,
    max_components: int,
) -> int:
    """The fewest components that score within one standard error of the better of the next two.

    Each comparison imputes the unknown cells under the smaller mixture. If that mixture is right,
    the imputed cells then hold no structure for a larger one to fit. The search runs on the host,
    so it cannot be traced.

    Args:
        key: for the starts of EM.
        x: rows of shape (n, d) in random order, with a starting value in each unknown cell.
        weights: how many times each row counts; zero for padding.
        missing: the unknown cells, from `locate_missing_data`.
        max_components: the largest number to try.
    """
    folds = np.arange(len(x)) % _FOLD_COUNT

    @functools.cache
    def impute_cells(component_count: int) -> chex.Array:
        if missing is None:
            return x
        return complete_under_mixture(x, weights, missing, component_count)

    @functools.cache
    def score_rows(component_count: int, imputing_count: int) -> np.ndarray:
        completed = impute_cells(imputing_count)
        return np.asarray(_score_held_out_rows(key, completed, weights, folds, component_count))

    for count in range(1, max_components):
        imputing_count = 1 if missing is None else count
        baseline = score_rows(count, imputing_count)
        larger_counts = range(count + 1, min(count + _MAX_NON_IMPROVING_FITS, max_components) + 1)
        is_usable = (weights > 0) & np.isfinite(baseline)
        gains = [(score_rows(k, imputing_count) - baseline)[is_usable] for k in larger_counts]
        totals = np.nan_to_num([gain @ weights[is_usable] for gain in gains], nan=-np.inf)
        if not _is_significant(gains[totals.argmax()], weights[is_usable]):
            return count
    return max_components


def _is_significant(gains: np.ndarray, weights: np.ndarray) -> bool:
    """Whether the weighted mean of `gains` exceeds its standard error."""
    if not len(gains):
        return False
    mean = np.average(gains, weights=weights)
    return bool(mean > np.sqrt(np.average((gains - mean) ** 2, weights=weights) / len(gains)))


@functools.partial(jax.jit, static_argnames="component_count")
def _score_held_out_rows(
    key: chex.PRNGKey, x: Array, weights: Array, folds: Array, component_count: int
) -> Array:
    """Each row's log-density under a fit to the other folds."""
    chex.assert_shape([weights, folds], (len(x),))

    def score_fold(fold: Array) -> Array:
        training_weights = weights * (folds != fold)
        dist: Distribution
        if component_count == 1:
            dist = predictive(posterior(summarize(x, training_weights)))
        else:
            dist = predictive(
                mixture_em(
                    key, x, component_count, weights=training_weights, steps=100, tolerance=1e-4
                )
            )
        return jnp.where(folds == fold, dist.log_prob(x), 0)

    return jax.lax.map(score_fold, jnp.arange(_FOLD_COUNT)).sum(0)
