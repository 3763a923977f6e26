"""The default prior, which follows the data's units and keeps small tables' intervals calibrated.

On standardized columns it is flat on the mean and inverse-Wishart(d, Λ) on the covariance, where
Λ = diag(λ₁ … λ_d) holds a ridge for each column. With S the scatter, N the count minus one and
A = (S + Λ)⁻¹, the ridges and their common level c maximize

    Σⱼ [ (2d−1)/2·log λⱼ − ½ log det(S + Λ) + (d+N−1)/2·log Aⱼⱼ ]      each column's evidence
  − Σⱼ [ 5/2·log(1 + (log λⱼ − c)²/20) + ½ log(1 + e⁻³/λⱼ) ]           a weak hyperprior.

The hyperprior's first term pools the ridges. Its tails are heavy, so that an exactly collinear
column does not shrink the others. Its second term keeps a very small table from choosing λ = 0.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jmvn.conjugate.summary import Summary
from jmvn.distributions.normal_inverse_wishart import NormalInverseWishart
from jmvn.foundations import control_flow
from jmvn.foundations.linalg import (
    cholesky,
    compute_gram,
    compute_outer_product,
    embed_diagonal,
    get_diagonal,
    invert_lower,
    matmul,
)
from jmvn.foundations.pytree import construct_unchecked
from jmvn.foundations.runtime_checks import mask_with_nan, require
from jmvn.foundations.tracing import allow_rank_promotion

_POOLING_VARIANCE = 4.0  # of log λⱼ about c, near its mode
_POOLING_DF = 5.0
_BARRIER_LOG_RIDGE = -3.0
_DEFAULT_MIN_LOG_RIDGE = -18.0
_MAX_STEP = 4.0  # in log λ
_MAX_ITERATIONS = 100


def choose_default_prior(data: Summary) -> NormalInverseWishart:
    """The empirical-Bayes prior for `data`. Its count is 0: it is improper until it is updated."""
    scatter_df = data.count - 1
    has_enough_rows = require(
        scatter_df >= 1,
        "data has too few rows: the default prior needs a count of at least 2. "
        "Add rows, or pass a prior.",
    )
    scales = jnp.sqrt(get_diagonal(data.scatter) / scatter_df)
    is_varying = require(
        scales > 0,
        "Column {index} of data is constant, so the default prior has no scale for it. "
        "Drop the column, or pass a prior.",
    )
    scatter = data.scatter / compute_outer_product(scales)
    log_ridges = _maximize_evidence(scatter, scatter_df, _find_min_log_ridge(scatter, scatter_df))
    zero = jnp.zeros_like(scatter_df)
    prior = construct_unchecked(
        NormalInverseWishart,
        mean=data.mean,
        count=zero,
        df=zero + len(scatter) - 1,  # a flat prior on the mean removes one degree of freedom
        lower=embed_diagonal(scales * jnp.exp(log_ridges[:-1] / 2)),
    )
    return mask_with_nan(prior, has_enough_rows & is_varying.all())


def _find_min_log_ridge(scatter: Array, scatter_df: Array) -> Array:
    """The lower bound on log λ, which sets the width of an exact relation.

    It is below the default one only where the scatter resolves a smaller eigenvalue, as that of the
    powers of a year does. It is never within the scatter's rounding error.
    """
    rounding_error = 16 * len(scatter) * jnp.finfo(scatter.dtype).eps * scatter_df
    if scatter.dtype == jnp.float32:
        return jnp.log(rounding_error)
    eigenvalues = jnp.linalg.eigvalsh(lax.stop_gradient(scatter))
    min_eigenvalue = jnp.where(eigenvalues > rounding_error, eigenvalues, 1).min()
    # A step function of the scatter, so that its zero derivative is exact.
    bound = jnp.minimum(jnp.floor(jnp.log(min_eigenvalue)) - 10, _DEFAULT_MIN_LOG_RIDGE)
    return jnp.maximum(bound, jnp.log(rounding_error))


def _compute_derivatives(point: Array, scatter: Array, scatter_df: Array) -> tuple[Array, Array]:
    """The objective's gradient and negated Hessian at `point` = (log λ₁ … log λ_d, c), in O(d³)."""
    dim, log_ridges = len(scatter), point[:-1]
    whitened = jnp.eye(dim, dtype=point.dtype) + scatter * compute_outer_product(
        jnp.exp(-log_ridges / 2)
    )
    inverse = compute_gram(invert_lower(cholesky(whitened)).T)  # Λ^½ A Λ^½
    inverse_diagonal = get_diagonal(inverse)
    regressions = inverse / inverse_diagonal[:, None]
    log_derivatives = regressions * inverse  # −∂ log Aⱼⱼ / ∂ log λₖ
    exponent = (dim + scatter_df - 1) / 2
    evidence_slope = dim / 2 * inverse_diagonal + exponent * log_derivatives.sum(0)
    curvature = exponent * (
        matmul(log_derivatives.T, log_derivatives) - 2 * inverse * matmul(inverse, regressions)
    )
    curvature -= dim / 2 * inverse * inverse

    offsets = log_ridges - point[-1]
    ratios = offsets * offsets / (_POOLING_DF * _POOLING_VARIANCE)
    pooling_slope = offsets / (_POOLING_VARIANCE * (1 + ratios))
    pooling_curvature = (1 - ratios) / (_POOLING_VARIANCE * (1 + ratios) ** 2)
    barrier = jax.nn.sigmoid(_BARRIER_LOG_RIDGE - log_ridges)
    curvature += embed_diagonal(evidence_slope + pooling_curvature + barrier * (1 - barrier) / 2)
    gradient = jnp.append(
        dim - 0.5 - evidence_slope - pooling_slope + barrier / 2, pooling_slope.sum()
    )
    last_row = jnp.append(-pooling_curvature, pooling_curvature.sum())
    return gradient, jnp.vstack([jnp.column_stack([curvature, -pooling_curvature]), last_row])


def _restrict_curvature(curvature: Array, is_free: Array) -> Array:
    """The identity in the rows and columns of coordinates that are fixed at their bound."""
    return jnp.where(
        compute_outer_product(is_free), curvature, jnp.eye(len(is_free), dtype=curvature.dtype)
    )


class _SearchState(NamedTuple):
    iteration: Array
    damping: Array
    trial: Array
    point: Array
    gradient: Array
    curvature: Array


@jax.custom_jvp
def _maximize_evidence(scatter: Array, scatter_df: Array, min_log_ridge: Array) -> Array:
    """Newton's method with Levenberg-Marquardt damping, projected onto the lower bound."""
    size, dtype = len(scatter) + 1, scatter.dtype
    bounds = jnp.where(jnp.arange(size) < size - 1, min_log_ridge, -jnp.inf)

    def take_step(state: _SearchState) -> _SearchState:
        at_trial = state.trial, *_compute_derivatives(state.trial, scatter, scatter_df)
        # By the trapezoid rule: differences of the objective lose precision at large counts.
        improvement = ((state.gradient + at_trial[1]) * (state.trial - state.point)).sum()
        is_accepted = (improvement > 0) | (state.iteration == 0)
        point, gradient, curvature = jax.tree.map(
            lambda new, old: jnp.where(is_accepted, new, old), at_trial, state[3:]
        )
        damping = jnp.where(is_accepted, state.damping / 8, jnp.maximum(4 * state.damping, 0.02))
        is_free = (point > bounds) | (gradient > 0)
        damped = _restrict_curvature(curvature, is_free) + damping * jnp.eye(size, dtype=dtype)
        # An indefinite matrix gives a trial of NaN, which the next iteration rejects.
        step = cho_solve((cholesky(damped), True), jnp.where(is_free, gradient, 0))
        trial = jnp.maximum(point + step / jnp.maximum(abs(step).max() / _MAX_STEP, 1), bounds)
        return _SearchState(state.iteration + 1, damping, trial, point, gradient, curvature)

    def should_continue(state: _SearchState) -> Array:
        is_converged = (abs(state.trial - state.point) < jnp.finfo(dtype).eps ** 0.5).all()
        is_valid = jnp.isfinite(state.gradient).all()
        return (state.iteration == 0) | (
            is_valid & ~is_converged & (state.iteration < _MAX_ITERATIONS)
        )

    initial_point = jnp.maximum(bounds, 0)
    state = _SearchState(
        jnp.int32(0),
        jnp.ones((), dtype),
        initial_point,
        initial_point,
        initial_point,
        compute_outer_product(initial_point),
    )
    state = control_flow.while_loop(should_continue, take_step, state)
    return jnp.where(state.iteration < _MAX_ITERATIONS, state.trial, state.point)


@_maximize_evidence.defjvp
@allow_rank_promotion
def _differentiate_maximum(
    primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]
) -> tuple[Array, Array]:
    """The implicit function theorem: each free coordinate's gradient stays zero."""
    maximizer = _maximize_evidence(*primals)
    is_free = jnp.append(maximizer[:-1] > primals[2], True)
    bound_tangent = jnp.where(is_free, 0, tangents[2])
    (_, curvature), (gradient_tangent, _) = jax.jvp(
        _compute_derivatives, (maximizer, *primals[:2]), (bound_tangent, *tangents[:2])
    )
    restricted = _restrict_curvature(curvature, is_free)
    return maximizer, jnp.linalg.solve(
        restricted, jnp.where(is_free, gradient_tangent, bound_tangent)
    )
