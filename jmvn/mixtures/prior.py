"""The prior of a Gaussian mixture: a user's, or the default one."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jmvn.conjugate.default_prior import choose_default_prior
from jmvn.conjugate.mixture_family import (
    MixturePosterior,
    broadcast_prior,
    construct_mixture_posterior,
)
from jmvn.conjugate.posterior import compute_log_evidence
from jmvn.conjugate.summary import Summary, reduce_summaries
from jmvn.distributions.normal_inverse_wishart import NormalInverseWishart
from jmvn.foundations.arguments import Numbers, check_type
from jmvn.foundations.errors import InputError
from jmvn.foundations.linalg import (
    cholesky,
    compute_gram,
    compute_outer_product,
    embed_diagonal,
    get_diagonal,
    invert_lower,
)
from jmvn.foundations.pytree import construct_unchecked, index_tree
from jmvn.foundations.runtime_checks import mask_with_nan, require

# The prior's strength is in pseudo-rows of the pooled covariance. The evidence often favors more
# than this limit, because that covariance was itself fitted to these rows.
_MAX_STRENGTH_PER_COLUMN = 4.0
_STRENGTH_GRID_SIZE = 20


def as_mixture_prior(
    prior: object, component_count: int, dim: int, dtype: jnp.dtype
) -> MixturePosterior:
    """A user's prior, with a flat Dirichlet if it has none."""
    check_type("prior", prior, MixturePosterior, NormalInverseWishart)
    if isinstance(prior, NormalInverseWishart):
        prior = MixturePosterior(jnp.ones(component_count, prior.dtype), prior)
    assert isinstance(prior, MixturePosterior)
    if prior.components.mean.shape != (component_count, dim):
        raise InputError(
            f"prior must have {component_count} components of {dim} columns, "
            f"but its means have shape {prior.components.mean.shape}."
        )
    return jax.tree.map(lambda leaf: leaf.astype(dtype), prior)


def resolve_prior(prior: MixturePosterior | None, data: Summary) -> MixturePosterior:
    """`prior` if there is one, or else the default for components with these summaries."""
    return choose_default_mixture_prior(data) if prior is None else prior


def choose_default_mixture_prior(data: Summary, min_strength: Numbers = 1e-6) -> MixturePosterior:
    """The prior for components with summaries `data`. One component gets `choose_default_prior`.

    It centers every covariance on the pooled one WITHIN components, which excludes the distances
    between them. Its strength, in pseudo-rows from `min_strength` up, is weighted by the evidence:
    high if the covariances are similar, and low if one is far smaller than the rest.
    """
    component_count, dim = data.mean.shape
    if component_count == 1:
        return broadcast_prior(choose_default_prior(index_tree(data, 0)), 1)
    total = reduce_summaries(data)
    is_varying = require(
        get_diagonal(total.scatter) > 0,
        "Column {index} of x is constant, so the default prior has no scale for it. "
        "Drop the column, or pass a prior.",
    )
    cholesky_factor = _factor_prior_covariance(data, get_diagonal(total.scatter) / total.count)
    # The table's total variance, relative to that within a component.
    whitened_variance = (
        compute_gram(invert_lower(cholesky_factor).T) * total.scatter
    ).sum() / total.count
    variance_ratio = dim + jnp.maximum(whitened_variance, 0)
    # However weak the prior, a component's collinear scatter must factorize after rounding.
    rounding_ridge = (
        16 * dim * jnp.finfo(cholesky_factor.dtype).eps * embed_diagonal(get_diagonal(data.scatter))
    )

    def build_prior(log_strength: Array) -> NormalInverseWishart:
        strength = jnp.full(component_count, jnp.exp(log_strength))
        return construct_unchecked(
            NormalInverseWishart,
            mean=jnp.broadcast_to(total.mean, data.mean.shape),
            count=strength / (1 + strength) / variance_ratio,
            df=dim + 1 + strength,
            lower=cholesky(
                strength[:, None, None] * compute_gram(cholesky_factor) + rounding_ridge
            ),
        )

    grid = jnp.linspace(
        jnp.log(min_strength),
        math.log(_MAX_STRENGTH_PER_COLUMN * dim),
        _STRENGTH_GRID_SIZE,
        dtype=cholesky_factor.dtype,
    )
    log_evidences = jax.vmap(lambda point: compute_log_evidence(build_prior(point), data).sum())(
        grid
    )
    # An average, unlike a maximum, is smooth in the data.
    log_strength = (jax.nn.softmax(jnp.nan_to_num(log_evidences, nan=-jnp.inf)) * grid).sum()
    # Broad components are insensitive to a weak prior, so reduce it further for the narrow ones.
    log_strength += jnp.log(0.1 + 0.9 * jax.nn.sigmoid(log_strength))
    return mask_with_nan(
        construct_mixture_posterior(
            jnp.ones(component_count, cholesky_factor.dtype), build_prior(log_strength)
        ),
        is_varying.all(),
    )


def pool_scatters(data: Summary, variances: Array) -> tuple[Array, Array, Array]:
    """The scatter within components, its degrees of freedom, and positive variances from it."""
    scatter = data.scatter.sum(0)
    scatter_df = jnp.maximum(data.count - 1, 0).sum()
    return scatter, scatter_df, (get_diagonal(scatter) + 1e-9 * variances) / (scatter_df + 1e-9)


def _factor_prior_covariance(data: Summary, variances: Array) -> Array:
    """The Cholesky factor of the covariance that every component's prior is centered on.

    It has the pooled variances, and the correlations that `choose_default_prior` infers from the
    pooled scatter. A fixed ridge, as in EM's M-step, would inflate small residual variances.
    """
    scatter, scatter_df, pooled_variances = pool_scatters(data, variances)
    scatter_df, scales = jnp.maximum(scatter_df, 1), jnp.sqrt(pooled_variances)
    scatter = jnp.where(
        jnp.eye(len(pooled_variances), dtype=bool),
        scatter_df,
        scatter / compute_outer_product(scales),
    )
    ridge = compute_gram(choose_default_prior(Summary(scatter_df + 1, 0 * scales, scatter)).lower)
    return (
        cholesky(scatter + ridge)
        * (scales * jax.lax.rsqrt(scatter_df + get_diagonal(ridge)))[:, None]
    )
