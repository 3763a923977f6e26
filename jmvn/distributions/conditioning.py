"""Marginals and exact conditionals, written once for every distribution over rows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmvn.distributions.base import Distribution
from jmvn.distributions.elliptical import Elliptical, compute_squared_norm
from jmvn.distributions.gaussian import Gaussian
from jmvn.distributions.log_weights import update_weights
from jmvn.distributions.mixture import Mixture, construct_mixture
from jmvn.distributions.moments import Moments
from jmvn.distributions.normal_inverse_wishart import NormalInverseWishart
from jmvn.distributions.student_t import StudentT
from jmvn.foundations.arguments import (
    Indices,
    Numbers,
    broadcast_batch_shapes,
    check_trailing_shape,
    check_type,
    normalize_indices,
    normalize_ints,
    promote_to_float,
)
from jmvn.foundations.chunking import map_row_blocks
from jmvn.foundations.errors import InputError
from jmvn.foundations.linalg import (
    compute_half_log_det,
    get_diagonal,
    invert_lower,
    matvec,
    triangularize,
)
from jmvn.foundations.pytree import pytree, replace_fields
from jmvn.foundations.runtime_checks import jit_with_checks, mask_with_nan, require, require_finite


def check_distribution(dist: object) -> None:
    check_type("dist", dist, Gaussian, StudentT, Mixture)


@jit_with_checks(keep=normalize_ints)
def marginal[D: Distribution](dist: D, keep: Indices) -> D:
    """Compute the marginal distribution of some columns.

    Args:
        dist: a `Gaussian`, `StudentT` or `Mixture`.
        keep: static indices of the columns to keep.

    Returns:
        A distribution of the same type, whose columns are in their original order.

    Raises:
        InputError: if `dist` has another type, or `keep` is empty, out of range or has a duplicate.

    Example:
        >>> import jmvn
        >>> joint = jmvn.Gaussian([0.0, 0.0], [[2.0, 1.0], [1.0, 2.0]])
        >>> print(jmvn.marginal(joint, [1]).var.round(2))
        [2.]
    """
    check_distribution(dist)
    columns = sorted(normalize_indices(keep, "keep", dist.dim))
    if not columns:
        raise InputError("keep is empty. Name at least one column.")
    return select_columns(dist, columns)


def select_columns[D](dist: D, columns: list[int] | Array) -> D:
    """The marginal of `columns`, in that order, unchecked. The indices may be traced."""
    if isinstance(dist, Mixture):
        return replace_fields(dist, components=select_columns(dist.components, columns))
    indices = np.array(columns) if isinstance(columns, list) else columns
    if isinstance(dist, NormalInverseWishart):
        mean, factor = dist.mean[..., indices], _select_factor(dist.lower, columns)
        return replace_fields(dist, mean=mean, df=dist.df - (dist.dim - len(columns)), lower=factor)
    assert isinstance(dist, Elliptical)
    return dist._replace_loc_and_factor(dist.loc[..., indices], _select_factor(dist.lower, columns))


@jit_with_checks(given=normalize_ints)
def conditional[D: Distribution](dist: D, given: Indices, values: Numbers) -> D:
    """Compute the exact distribution of the other columns, given the values of some.

    Args:
        dist: a `Gaussian`, `StudentT` or `Mixture`.
        given: static indices of the observed columns.
        values: their values, in the order of `given`. Leading axes give a batch of results.

    Returns:
        A distribution of the same type over the other columns, in their original order.

    Raises:
        InputError: if `dist` has another type, `given` is out of range, has a duplicate or includes
            every column, or `values` has the wrong shape or is not finite.

    Example:
        >>> import jmvn
        >>> joint = jmvn.Gaussian([0.0, 0.0], [[2.0, 1.0], [1.0, 2.0]])
        >>> print(f"{jmvn.conditional(joint, [1], [3.0]).mean[0]:.2f}")
        1.50
    """
    check_distribution(dist)
    given_columns = normalize_indices(given, "given", dist.dim)
    values = jnp.atleast_1d(promote_to_float(dist.dtype, values=values)[0])
    check_trailing_shape("values", values, len(given_columns))
    broadcast_batch_shapes(values=values.shape[:-1], dist=dist.batch_shape)
    given_count = len(given_columns)
    free_columns = [j for j in range(dist.dim) if j not in given_columns]
    if not free_columns:
        raise InputError("given names every column, so no column remains. Use log_prob instead.")
    if not given_columns:
        return dist

    def condition_component(component: Elliptical, values: Array) -> tuple[Elliptical, Array]:
        cholesky_factor = _select_factor(component.lower, given_columns + free_columns)
        given_factor = cholesky_factor[..., :given_count, :given_count]
        whitener = invert_lower(given_factor)
        loadings = cholesky_factor[..., given_count:, :given_count]

        def compute_location(values: Array) -> tuple[Array, Array]:
            whitened = matvec(whitener, values - component.loc[..., np.array(given_columns)])
            loc = component.loc[..., np.array(free_columns)] + matvec(loadings, whitened)
            return loc, compute_squared_norm(whitened)

        loc, squared_radius = map_row_blocks(
            compute_location, values, len(component.batch_shape), component._get_row_width()
        )
        residual_factor = cholesky_factor[..., given_count:, given_count:]
        return _build_conditional(
            component,
            squared_radius,
            given_count,
            compute_half_log_det(given_factor),
            loc,
            residual_factor,
        )

    values = mask_with_nan(values, require_finite("values", values))
    return _condition_components(dist, condition_component, values)


@jit_with_checks()
def conditional_where[D: Distribution](dist: D, observed: Numbers, x: Numbers) -> D:
    """Condition on a traced mask, so that a new pattern of missing values needs no compilation.

    Args:
        dist: a `Gaussian`, `StudentT` or `Mixture`.
        observed: booleans of shape (..., d). One mask for many rows is factorized once.
        x: rows of shape (..., d). Entries that are not observed are ignored.

    Returns:
        A distribution of the same type over all d columns, with each observed one fixed at its
        value. Use its `mean`, `cov`, `sample` and `quantile`: it has no density.

    Raises:
        InputError: if `dist` has another type, a shape is wrong, `observed` is not boolean, or an
            observed entry of `x` is not finite.

    Example:
        >>> import jmvn
        >>> joint = jmvn.Gaussian([0.0, 0.0], [[2.0, 1.0], [1.0, 2.0]])
        >>> print(jmvn.conditional_where(joint, [False, True], [float("nan"), 3.0]).mean.round(2))
        [1.5 3. ]
    """
    check_distribution(dist)
    if jnp.result_type(observed) != np.bool_:
        raise InputError(f"observed must contain booleans, not {jnp.result_type(observed)}.")
    (x,) = promote_to_float(dist.dtype, x=x)
    check_trailing_shape("observed", observed, dist.dim)
    check_trailing_shape("x", x, dist.dim)
    broadcast_batch_shapes(observed=observed.shape[:-1], x=x.shape[:-1], dist=dist.batch_shape)
    x = jnp.where(observed, x, 0)
    x = mask_with_nan(
        x, require(jnp.isfinite(x).all(-1), "x is NaN or infinite where it is observed.")
    )

    def condition_component(
        component: Elliptical, x: Array, observed: Array
    ) -> tuple[Elliptical, Array]:
        partition = PartitionedFactor.from_mask(component.lower, observed)
        whitened = matvec(partition.whitener, x - component.loc)
        loc = jnp.where(observed, x, component.loc + matvec(partition.loadings, whitened))
        observed_count = observed.sum(-1).astype(x.dtype)
        return _build_conditional(
            component,
            compute_squared_norm(whitened),
            observed_count,
            partition.half_log_det,
            loc,
            partition.residual_factor,
        )

    return _condition_components(dist, condition_component, x, observed)


@pytree
class PartitionedFactor:
    """A Cholesky factor, partitioned into observed and other columns, in the original order."""

    whitener: Array  # of the observed columns; zero elsewhere
    half_log_det: Array  # half the log-determinant of the observed block
    loadings: Array  # from whitened observations to every column
    residual_factor: Array  # of the conditional scale; zero at observed columns

    @staticmethod
    def from_mask(cholesky_factor: Array, observed: Array) -> "PartitionedFactor":
        vector_shape = jnp.broadcast_shapes(cholesky_factor.shape[:-1], observed.shape)
        # Each column's index once the observed ones come first, with no sort.
        rank = jnp.where(
            observed,
            jnp.cumsum(observed, -1),
            jnp.cumsum(~observed, -1) + observed.sum(-1, keepdims=True),
        )
        rank = jnp.broadcast_to(rank - 1, vector_shape)
        order = jnp.argmax(rank[..., None, :] == jnp.arange(vector_shape[-1])[:, None], -1)

        def gather_rows(matrix: Array, index: Array) -> Array:
            matrix = jnp.broadcast_to(matrix, (*vector_shape, vector_shape[-1]))
            return jnp.take_along_axis(matrix, index[..., None], -2, mode="clip")

        def restore_order(matrix: Array) -> Array:
            return gather_rows(gather_rows(matrix, rank).mT, rank).mT

        sorted_factor = triangularize(gather_rows(cholesky_factor, order))
        factor, inverse = restore_order(sorted_factor), restore_order(invert_lower(sorted_factor))
        return PartitionedFactor(
            whitener=jnp.where(observed[..., :, None] & observed[..., None, :], inverse, 0),
            half_log_det=jnp.where(observed, jnp.log(get_diagonal(factor)), 0).sum(-1),
            loadings=jnp.where(observed[..., None, :], factor, 0),
            residual_factor=jnp.where(observed[..., :, None] | observed[..., None, :], 0, factor),
        )


@jit_with_checks()
def full_conditionals(dist: Distribution, x: Numbers) -> Moments:
    """Compute the mean and variance of each column, given all the other columns of `x`.

    Args:
        dist: a `Gaussian`, `StudentT` or `Mixture`.
        x: rows of shape (..., d), whose leading axes broadcast against `batch_shape`.

    Returns:
        `Moments`, whose `mean` and `var` have shape (..., d).

    Raises:
        InputError: if `dist` has another type, or `x` has the wrong shape or is not finite.

    Example:
        >>> import jmvn
        >>> joint = jmvn.Gaussian([0.0, 0.0], [[2.0, 1.0], [1.0, 2.0]])
        >>> print(jmvn.full_conditionals(joint, [1.0, 3.0]).mean.round(2))
        [1.5 0.5]
    """
    check_distribution(dist)
    (x,) = promote_to_float(dist.dtype, x=x)
    check_trailing_shape("x", x, dist.dim)
    broadcast_batch_shapes(x=x.shape[:-1], dist=dist.batch_shape)

    def condition_component(component: Elliptical, x: Array) -> tuple[Elliptical, Array]:
        # The coordinate that is not conditioned on becomes a new first batch axis.
        whitener = invert_lower(component.lower)
        whitened = matvec(whitener, x - component.loc)
        precision = jnp.broadcast_to(jnp.square(whitener).sum(-2), whitened.shape)
        residual = matvec(whitener.mT, whitened) / precision
        loc, residual, precision = (
            jnp.moveaxis(a, -1, 0) for a in (x - residual, residual, precision)
        )
        squared_radius = jnp.maximum(compute_squared_norm(whitened) - precision * residual**2, 0)
        observed_half_log_det = compute_half_log_det(component.lower) + jnp.log(precision) / 2
        cholesky_factor = jax.lax.rsqrt(precision)[..., None, None]
        return _build_conditional(
            component,
            squared_radius,
            component.dim - 1,
            observed_half_log_det,
            loc[..., None],
            cholesky_factor,
        )

    conditionals = _condition_components(
        dist, condition_component, mask_with_nan(x, require_finite("x", x))
    )
    moments = Moments(
        jnp.moveaxis(conditionals.mean[..., 0], 0, -1),
        jnp.moveaxis(conditionals.cov[..., 0, 0], 0, -1),
    )
    return mask_with_nan(moments, ~jnp.isnan(x).any(-1))


def _condition_components(
    dist: Any, condition_component: Callable[..., tuple[Any, Array]], *conditions: Array
) -> Any:
    """Condition a distribution, or each component of a mixture, which is then reweighted."""
    if not isinstance(dist, Mixture):
        return condition_component(dist, *conditions)[0]
    components, log_density = condition_component(
        dist.components, *(a[..., None, :] for a in conditions)
    )
    log_weights = update_weights(dist.log_weights, log_density)
    return construct_mixture(log_weights, components)


def _build_conditional(
    component: Elliptical,
    squared_radius: Array,
    count: Array | int,
    observed_half_log_det: Array,
    loc: Array,
    cholesky_factor: Array,
) -> tuple[Elliptical, Array]:
    """The conditional given `count` columns, and the log-density of their observed values."""
    squared_radius = jnp.minimum(squared_radius, jnp.finfo(squared_radius.dtype).max)
    conditioned, scale_multiplier = component._condition_radial(squared_radius, count)
    if scale_multiplier is not None:
        cholesky_factor = cholesky_factor * scale_multiplier[..., None, None]
    elif cholesky_factor.shape[:-2] == squared_radius.shape:
        cholesky_factor = mask_with_nan(cholesky_factor, ~jnp.isnan(squared_radius))
    log_density = (
        component._compute_radial_log_density(squared_radius, count) - observed_half_log_det
    )
    return conditioned._replace_loc_and_factor(loc, cholesky_factor), log_density


def _select_factor(cholesky_factor: Array, order: list[int] | Array) -> Array:
    """The Cholesky factor of the columns `order`."""
    if not isinstance(order, list):
        return triangularize(cholesky_factor[..., order, :])
    if order == list(range(len(order))):
        return cholesky_factor[..., : len(order), : len(order)]
    return triangularize(cholesky_factor[..., np.array(order), :])
