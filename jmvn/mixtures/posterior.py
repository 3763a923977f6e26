"""Closed-form posteriors of a mixture whose labels are known."""

import jax
import jax.numpy as jnp
from jax import Array

from jmvn.conjugate.mixture_family import MixturePosterior
from jmvn.conjugate.posterior import update_mean
from jmvn.conjugate.summary import Summary, center_rows, check_weighted_rows, summarize_in_blocks
from jmvn.distributions.gaussian import Gaussian
from jmvn.distributions.mixture import Mixture
from jmvn.distributions.normal_inverse_wishart import NormalInverseWishart
from jmvn.foundations.arguments import Numbers, check_positive_int, check_type, promote_to_float
from jmvn.foundations.errors import InputError
from jmvn.foundations.linalg import invert_lower
from jmvn.foundations.pytree import index_tree, replace_fields
from jmvn.foundations.runtime_checks import jit_with_checks, mask_with_nan, require
from jmvn.mixtures.prior import as_mixture_prior, choose_default_mixture_prior, resolve_prior

MixturePrior = MixturePosterior | NormalInverseWishart | None


def mixture_posterior(
    x: Numbers,
    labels: Numbers,
    components: int,
    prior: MixturePrior = None,
    *,
    weights: Numbers = None,
) -> MixturePosterior:
    """The posterior of a mixture, given which component each row came from.

    Args:
        x: rows of shape (n, d).
        labels: integers from 0 to K − 1, or responsibilities of shape (n, K).
        components: the number of components, K. A component may be empty.
        prior: a `NormalInverseWishart` for every component, or a `MixturePosterior` whose
            components the labels index. The default adapts to the scale within components.
        weights: frequency weights of shape (n,).

    Returns:
        A `MixturePosterior` ordered by decreasing weight; ties go to the smaller mean.

    Raises:
        InputError: if `x` is not finite, `labels` or `weights` is invalid, or `prior` has the
            wrong shape; with the default prior, also if a column is constant.

    Example:
        >>> import jmvn
        >>> x = [[0.0], [0.2], [5.0], [5.1], [5.3], [5.4]]
        >>> print(jmvn.mixture_posterior(x, [0, 0, 1, 1, 1, 1], 2).concentration)
        [5. 3.]
    """
    return _compute_mixture_posterior(*center_rows(x, weights), labels, components, prior, weights)


def mixture_mean_posterior(
    x: Numbers, labels: Numbers, components: int, prior: Gaussian | None = None, cov: Numbers = None
) -> Mixture:
    """A `mean_posterior` for each component, weighted by its fraction of the rows.

    It describes the components' MEANS. For a new row, use `mixture_posterior`.

    Args:
        x: rows of shape (n, d).
        labels: integers from 0 to K − 1, or responsibilities of shape (n, K).
        components: the number of components, K.
        prior: a `Gaussian` over every component's mean, or a batch of one for each label. By
            default it has the mean and the variance of each column of `x`.
        cov: the covariance within components, shared or of shape (K, d, d). By default, its
            expectation under `mixture_posterior`, which exists for very small components too.

    Returns:
        A `Mixture` of Gaussians, ordered by decreasing weight.

    Raises:
        InputError: if `x` is not finite, `labels` is invalid, `prior` or `cov` has the wrong
            shape, or `cov` is not positive definite.

    Example:
        >>> import jmvn
        >>> x = [[0.0], [0.2], [5.0], [5.1], [5.3], [5.4]]
        >>> means = jmvn.mixture_mean_posterior(x, [0, 0, 1, 1, 1, 1], 2)
        >>> print(means.components.mean[:, 0].round())
        [5. 0.]
    """
    return _compute_mixture_mean_posterior(*center_rows(x), labels, components, prior, cov)


def summarize_by_label(x: Array, labels: Numbers, component_count: int, weights: Array) -> Summary:
    """A summary of each component's rows."""
    data = summarize_in_blocks(x, to_responsibilities(labels, component_count, weights) * weights)
    message = "x holds NaN or an infinite value. For missing values, use mixture_gibbs."
    return mask_with_nan(data, require(jnp.isfinite(data.scatter).all(), message))


def shift_means(posterior: MixturePosterior, origin: Numbers) -> MixturePosterior:
    mean = posterior.components.mean
    components = replace_fields(posterior.components, mean=mean + jnp.asarray(origin, mean.dtype))
    return replace_fields(posterior, components=components)


def center_prior(
    prior: MixturePrior, component_count: int, x: Array, origin: Numbers
) -> MixturePosterior | None:
    """A user's prior, if any, moved to the origin that `x` is measured from."""
    if prior is None:
        return None
    return shift_means(as_mixture_prior(prior, component_count, x.shape[1], x.dtype), -origin)


def to_responsibilities(labels: Numbers, component_count: int, weights: Array) -> Array:
    """`labels` as checked responsibilities of shape (K, n)."""
    row_count, is_ignored = len(weights), weights == 0
    if jnp.shape(labels) == (row_count, component_count):
        (responsibilities,) = promote_to_float(weights.dtype, labels=labels)
        responsibilities = jnp.where(
            is_ignored[:, None] & ~jnp.isfinite(responsibilities), 0, responsibilities
        )
        is_valid = (
            (responsibilities >= -1e-4).all(1) & (abs(responsibilities.sum(1) - 1) < 1e-3)
        ) | is_ignored
        message = "Row {index} of labels is not a set of responsibilities that sum to 1."
        return mask_with_nan(responsibilities.T, require(is_valid, message).all())
    if jnp.shape(labels) != (row_count,):
        raise InputError(
            f"labels must have shape ({row_count},) or ({row_count}, {component_count}), "
            f"but has shape {jnp.shape(labels)}."
        )
    one_hot = labels == jnp.arange(component_count)[:, None]
    message = f"Row {{index}} of labels is not an integer from 0 to {component_count - 1}."
    return mask_with_nan(
        one_hot.astype(weights.dtype), require(one_hot.any(0) | is_ignored, message).all()
    )


@jit_with_checks(components=check_positive_int)
def _compute_mixture_posterior(
    x: Numbers,
    origin: Numbers,
    labels: Numbers,
    components: int,
    prior: MixturePrior,
    weights: Numbers,
) -> MixturePosterior:
    x, weights = check_weighted_rows(x, weights)
    data = summarize_by_label(x, labels, components, weights)
    posterior = resolve_prior(center_prior(prior, components, x, origin), data).update_with(data)
    return shift_means(index_tree(posterior, posterior.argsort_components()), origin)


@jit_with_checks(components=check_positive_int)
def _compute_mixture_mean_posterior(
    x: Numbers,
    origin: Numbers,
    labels: Numbers,
    components: int,
    prior: Gaussian | None,
    cov: Numbers,
) -> Mixture:
    x, weights = check_weighted_rows(x, None)
    origin, dim = jnp.asarray(origin, x.dtype), x.shape[1]
    data = summarize_by_label(x, labels, components, weights)
    posterior = choose_default_mixture_prior(data).update_with(data)
    if prior is None:
        prior = Gaussian.from_cholesky(x.mean(0) + origin, jnp.diag(x.std(0)))
    if cov is None:
        cov = posterior.components.scale / posterior.components.predictive_df[:, None, None]
    check_type("prior", prior, Gaussian)
    likelihood = Gaussian(data.mean, cov)
    if prior.dim != dim or {prior.batch_shape, likelihood.batch_shape} - {(), (components,)}:
        raise InputError(
            f"prior and cov must have {dim} columns, and batch shape () or ({components},). "
            f"prior has {prior.dim} columns, and the batch shapes are {prior.batch_shape} "
            f"and {likelihood.batch_shape}."
        )

    def broadcast_gaussian(dist: Gaussian) -> Gaussian:
        mean = jnp.broadcast_to(dist.mean, data.mean.shape).astype(x.dtype)
        return replace_fields(
            dist, mean=mean, lower=jnp.broadcast_to(dist.lower, data.scatter.shape).astype(x.dtype)
        )

    data = replace_fields(data, mean=data.mean + origin)
    means = jax.vmap(update_mean)(
        broadcast_gaussian(prior), data, invert_lower(broadcast_gaussian(likelihood).lower)
    )
    return Mixture(*index_tree((data.count, means), posterior.argsort_components()))
