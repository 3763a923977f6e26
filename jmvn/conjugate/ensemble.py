"""The posterior as an average of closed forms, one per draw of the unknown cells and labels."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmvn.conjugate.mean_prior import MeanPrior, apply_mean_prior
from jmvn.conjugate.mixture_family import (
    MixturePosterior,
    request_parameter_noise,
    sample_mixture_parameters,
)
from jmvn.conjugate.predictive import predictive
from jmvn.conjugate.summary import Summary
from jmvn.distributions.mixture import Mixture
from jmvn.distributions.moments import compute_mixture_moments
from jmvn.distributions.student_t import StudentT
from jmvn.foundations.linalg import get_diagonal
from jmvn.foundations.noise.categorical import sample_categorical
from jmvn.foundations.noise.requests import Uniform
from jmvn.foundations.noise.stream import RandomStream
from jmvn.foundations.pytree import construct_unchecked, index_tree, pytree, replace_fields


@pytree
class PosteriorEnsemble:
    """A closed-form posterior for each draw of the unknown labels and cells."""

    log_weights: Array  # (draws,)
    posteriors: MixturePosterior  # leaves (draws, components, ...)
    mean_variances: Array  # (draws, components, d)

    def compute_predictive(self) -> StudentT | Mixture:
        """The distribution of a new row. Its components are ordered by draw, then by component."""
        by_draw = predictive(self.posteriors)
        components = jax.tree.map(
            lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), by_draw.components
        )
        if components.batch_shape == (1,):
            return index_tree(components, 0)
        log_weights = (self.log_weights[:, None] + by_draw.log_weights).ravel()
        return construct_unchecked(Mixture, log_weights=log_weights, components=components)

    def compute_mean_moments(self) -> tuple[Array, Array]:
        """The posterior mean and sd of each component's mean: shape (components, d)."""
        means, variances = self.posteriors.components.mean, self.mean_variances
        moments = compute_mixture_moments(
            self.log_weights, means.swapaxes(0, 1), variances.swapaxes(0, 1)
        )
        return moments.mean, jnp.sqrt(moments.var)

    def sample_parameters(self, key: chex.PRNGKey) -> Mixture:
        """One posterior draw of the weights, means and covariances, as a mixture of Gaussians."""
        (_, component_count, dim), dtype = self.mean_variances.shape, self.mean_variances.dtype
        requests = Uniform((), dtype), request_parameter_noise(component_count, dim, dtype)
        uniform, noise = RandomStream.from_key(key).draw(requests)
        posterior = index_tree(self.posteriors, sample_categorical(self.log_weights, uniform))
        return sample_mixture_parameters(posterior, noise)


def build_ensemble(
    summaries: Summary,
    prior: MixturePosterior,
    mean_prior: MeanPrior | None,
    log_weights: Array | None = None,
) -> PosteriorEnsemble:
    """Update `prior` by each draw's summaries, and then by `mean_prior`, which reweights the draws.

    The leaves of `summaries` have shape (draws, components, ...). `log_weights` default to equal.
    """
    chex.assert_rank(summaries.count, 2)
    if log_weights is None:
        log_weights = jnp.zeros(len(summaries.count), summaries.mean.dtype)
    posteriors = jax.vmap(prior.update_with)(summaries)
    components = posteriors.components
    if mean_prior is None:
        excess_df = jnp.maximum(components.df - components.dim - 1, 0)
        variances = jnp.square(components.lower).sum(-1) / (components.count * excess_df)[..., None]
    else:
        update = jax.lax.map(
            lambda draw: apply_mean_prior(index_tree(draw, 0), mean_prior), components
        )
        components, variances = index_tree(
            (update.posterior, update.mean_variances), np.s_[:, None]
        )
        log_weights += update.log_evidence
    posteriors = replace_fields(posteriors, components=components)
    return PosteriorEnsemble(jax.nn.log_softmax(log_weights), posteriors, variances)


def average_draws(summaries: Summary) -> Summary:
    """The average of `summaries` over their leading axis of draws."""
    return jax.tree.map(lambda leaf: leaf.mean(0), summaries)


def collapse_draws(summaries: Summary, prior: MixturePosterior) -> MixturePosterior:
    """One conjugate posterior that approximates the ensemble of `summaries`.

    It updates `prior` by the average summary, discounted by the fraction of missing information
    about the means (Rubin 1987) in the column where that is largest.
    """
    average = average_draws(summaries)
    within = get_diagonal(average.scatter) / jnp.maximum(average.count, 1)[:, None] ** 2
    between = summaries.mean.var(0)
    fraction = jnp.where(between > 0, within / (within + between), 1).min(-1)
    scatter = average.scatter * fraction[:, None, None]
    return prior.update_with(Summary(average.count * fraction, average.mean, scatter))
