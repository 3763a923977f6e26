"""Univariate marginals of a Student-t or a mixture of them: moments, quantiles and modes."""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array

from jmvn.distributions.mixture import Mixture, as_mixture
from jmvn.distributions.modes import find_modes
from jmvn.distributions.moments import compute_mixture_moments
from jmvn.distributions.quantiles import compute_column_scales, quantile
from jmvn.distributions.student_t import SharedDfStudentT, StudentT
from jmvn.foundations.pytree import construct_unchecked


class Marginals(NamedTuple):
    """Mixtures of univariate Student-ts. Components lie along the last axis of each field."""

    log_weights: Array
    df: Array
    loc: Array
    scale: Array


def compute_marginals(dist: StudentT | Mixture) -> Marginals:
    """Each column's marginal: `log_weights` and `df` (..., K), `loc` and `scale` (..., d, K)."""
    mixture = as_mixture(dist)
    log_weights, components = mixture.log_weights, mixture.components
    assert isinstance(components, StudentT)
    scale = jnp.broadcast_to(compute_column_scales(components), components.loc.shape)
    df = jnp.broadcast_to(components.df, log_weights.shape)
    return Marginals(log_weights, df, components.loc.mT, scale.mT)


def compute_marginal_moments(marginals: Marginals, is_log: Array) -> tuple[Array, Array]:
    """The mean and sd of each marginal or, where `is_log`, of its exponential.

    The exponential of a Student-t has no mean, so there each component counts as the log-normal
    with the same mean and variance of the logarithm.
    """
    log_weights, df, means, scale = marginals
    variances = jnp.where(df > 2, scale**2 * df / jnp.where(df > 2, df - 2, 1), jnp.inf)
    is_log = is_log[..., None]
    log_variances = jnp.where(is_log, variances, 0)
    lognormal_means = jnp.exp(jnp.where(is_log, means, 0) + log_variances / 2)
    means = jnp.where(is_log, lognormal_means, means)
    variances = jnp.where(is_log, lognormal_means**2 * jnp.expm1(log_variances), variances)
    # A component whose weight underflows must not contribute an infinite moment.
    has_weight = jnp.exp(log_weights) > 0
    means, variances = (jnp.where(has_weight, each, 0)[..., None] for each in (means, variances))
    moments = compute_mixture_moments(log_weights, means, variances)
    return moments.mean[..., 0], jnp.sqrt(moments.var[..., 0])


def summarize_marginals(
    marginals: Marginals,
    is_log: Array,
    probabilities: Array,
    max_modes: int,
    has_one_df: bool = False,
) -> tuple[Array, Array]:
    """Summary statistics of n marginals that share one `df` of shape (K,).

    Returns:
        The mean, sd and quantiles, of shape (n, 2 + len(probabilities)), and the modes, as from
        `find_modes`. `is_log` affects only the moments. If `max_modes` is 1, the mode is taken to
        be the first quantile, which should be the median. `has_one_df` says that all entries of
        `df` are equal.
    """
    log_weights, df, loc, scale = marginals
    chex.assert_shape([log_weights, loc, scale], (len(is_log), len(df)))
    components = construct_unchecked(
        StudentT, df=df, loc=loc[..., None], lower=scale[..., None, None]
    )
    components = SharedDfStudentT(components) if has_one_df else components
    mixture = construct_unchecked(Mixture, log_weights=log_weights, components=components)
    dist: StudentT | Mixture = mixture
    if len(df) == 1:  # a single Student-t's quantile needs no root finding
        dist = construct_unchecked(StudentT, df=df[0], loc=loc, lower=scale[..., None])
    quantiles = quantile(dist, probabilities)[..., 0]
    modes = find_modes(mixture, max_modes) if max_modes > 1 else quantiles[0, :, None]
    return jnp.vstack([*compute_marginal_moments(marginals, is_log), quantiles]).T, modes
