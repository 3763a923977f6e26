"""Derivatives of posterior means and predictions with respect to the prior and to each row."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from jmvn.conjugate.ensemble import build_ensemble
from jmvn.conjugate.mean_prior import MeanPrior
from jmvn.conjugate.mixture_family import MixturePosterior
from jmvn.conjugate.posterior import compute_log_evidence
from jmvn.conjugate.summary import Summary
from jmvn.distributions.marginals import compute_marginal_moments, compute_marginals
from jmvn.foundations.pytree import index_tree, replace_fields
from jmvn.mixtures.conditioning import Condition, apply_condition
from jmvn.mixtures.prior import resolve_prior


class Influence(NamedTuple):
    """The means of m targets, and their derivatives.

    Attributes:
        mean, sd: shape (m,).
        by_prior_mean: with respect to each prior mean, in prior standard deviations: shape (m, d).
        by_log_strength: with respect to the logarithm of the prior's sample size: shape (m,).
        by_summaries: with respect to the summaries, with a leading axis of length m. None if they
            were sampled.
    """

    mean: Array
    sd: Array
    by_prior_mean: Array
    by_log_strength: Array
    by_summaries: Summary | None


def compute_influence(
    summaries: Summary,
    prior: MixturePosterior | None,
    mean_prior: MeanPrior | None,
    columns: Array,
    condition: Condition | None,
    is_log: Array,
    is_sampled: bool,
) -> Influence:
    """Differentiate each component's posterior means or, given a `condition`, a new row's means.

    Args:
        summaries: leaves of shape (draws, components, ...).
        prior: None for the default, which is differentiated with respect to the summaries too.
        mean_prior: if there is one, it is perturbed and `prior` is not.
        columns: the indices of the target columns.
        condition: for one row, or None.
        is_log: the columns whose exponential is predicted, if there is a `condition`.
        is_sampled: whether the summaries are posterior draws under `prior`. Static.
    """

    def compute_targets(
        shifts: Array, log_strength: Array, data: Summary | None
    ) -> tuple[Array, tuple[Array, Array]]:
        data = data or summaries
        new_prior, new_mean_prior = resolve_prior(prior, index_tree(data, 0)), None
        if mean_prior is None:
            new_prior = _perturb_prior(new_prior, shifts, jnp.exp(log_strength))
        else:
            new_mean_prior = _perturb_mean_prior(mean_prior, shifts, log_strength)
        log_weights = None
        if is_sampled:
            # Importance weights that equal 1 here add the covariance with the prior's score.
            log_weights = jax.vmap(_compute_mixture_log_evidence, (None, 0))(new_prior, data)
            log_weights -= jax.lax.stop_gradient(log_weights)
        ensemble = build_ensemble(data, new_prior, new_mean_prior, log_weights)
        if condition is None:
            mean, sd = ensemble.compute_mean_moments()
        else:
            marginals = compute_marginals(apply_condition(ensemble.compute_predictive(), condition))
            # An observed column has zero scale, where the sd has no derivative.
            scale = jnp.where(condition.observed[:, None], 1, marginals.scale)
            mean, sd = compute_marginal_moments(marginals._replace(scale=scale), is_log)
        mean, sd = mean[..., columns].ravel(), sd[..., columns].ravel()
        return mean, (mean, sd)

    shifts = jnp.zeros(summaries.mean.shape[-1], summaries.mean.dtype)
    origin = shifts, jnp.zeros((), shifts.dtype), None if is_sampled else summaries
    derivatives, (mean, sd) = jax.jacrev(compute_targets, (0, 1, 2), has_aux=True)(*origin)
    return Influence(mean, sd, *derivatives)


def compute_row_influence(
    x: np.ndarray, labels: np.ndarray, summaries: Summary, gradient: Summary
) -> np.ndarray:
    """The derivative of one target with respect to each row's weight, by the chain rule, in NumPy.

    `summaries` are those of each label's rows, and `gradient` is the target's with respect to them.
    """
    chex.assert_trees_all_equal_shapes(summaries, gradient)
    derivatives = np.empty(len(x))
    for label in np.unique(labels):
        summary, partials = index_tree((summaries, gradient), label)
        offsets = x[labels == label] - summary.mean
        derivatives[labels == label] = (
            partials.count
            + offsets @ partials.mean / summary.count
            + ((offsets @ partials.scatter) * offsets).sum(1)
        )
    return derivatives


def _perturb_prior(prior: MixturePosterior, shifts: Array, strength: Array) -> MixturePosterior:
    """Shift the prior means in their own scale, and multiply the sample size by `strength`."""
    components = prior.components
    df, is_proper = components.predictive_df, components.count > 0
    divisors = jnp.where(is_proper, components.count * df, 1)[:, None]
    scales = jnp.sqrt(jnp.square(components.lower).sum(-1) / divisors)
    components = replace_fields(
        components,
        mean=components.mean + shifts * jax.lax.stop_gradient(scales),
        count=components.count * strength,
        df=components.df + (strength - 1) * jnp.where(is_proper, df, df + 1),
        lower=components.lower * jnp.sqrt(strength),
    )
    return replace_fields(prior, components=components)


def _perturb_mean_prior(prior: MeanPrior, shifts: Array, log_strength: Array) -> MeanPrior:
    mean = prior.mean + prior.sd * shifts[prior.columns]
    return MeanPrior(prior.columns, mean, prior.sd * jnp.exp(-log_strength / 2))


def _compute_mixture_log_evidence(prior: MixturePosterior, data: Summary) -> Array:
    """The log-density of labeled rows, up to a term that is the same for every draw."""
    log_evidence = compute_log_evidence(prior.components, data, allow_improper=True)
    return (log_evidence + gammaln(prior.concentration + data.count)).sum(-1)
