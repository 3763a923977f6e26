"""Gaussian priors on some columns' means, independent of the prior on the covariance."""

from collections.abc import Callable, Sequence

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jmvn.distributions.normal_inverse_wishart import NormalInverseWishart
from jmvn.foundations import control_flow
from jmvn.foundations.linalg import (
    cholesky,
    compute_gram,
    compute_half_log_det,
    compute_outer_product,
    einsum,
    invert_lower,
    matmul,
    matvec,
)
from jmvn.foundations.pytree import pytree, replace_fields

_NODE_COUNT = 96
_GRID_REFINEMENTS = 3
_LOG_WEIGHT_CUTOFF = 30.0  # nodes this far below the maximum log-weight are negligible


@pytree
class MeanPrior:
    """Independent Gaussian priors N(`mean`, `sd`²) on the means of `columns`."""

    columns: Array | np.ndarray
    mean: Array
    sd: Array

    def select_columns(self, columns: Sequence[int]) -> "MeanPrior | None":
        """The prior in a model of only the ascending `columns`, or None if none has one."""
        is_kept = np.isin(self.columns, columns)
        indices = np.searchsorted(columns, self.columns[is_kept])
        return MeanPrior(indices, self.mean[is_kept], self.sd[is_kept]) if is_kept.any() else None


@pytree
class MeanPriorUpdate:
    """A posterior after a `MeanPrior`, the variance of each mean, and that prior's log-evidence."""

    posterior: NormalInverseWishart
    mean_variances: Array
    log_evidence: Array  # up to a term that depends only on the degrees of freedom


def apply_mean_prior(posterior: NormalInverseWishart, mean_prior: MeanPrior) -> MeanPriorUpdate:
    """Multiply `posterior` by independent Gaussian priors on its means.

    The mean's Student-t is a Gaussian with covariance V/g, for a Gamma variable g. Given g the
    update is conjugate, so quadrature over g gives the mean's exact moments. The result is the
    normal-inverse-Wishart with that mean whose predictive is exact as `mean_prior.sd` tends to
    infinity, and has the exact scale as it tends to zero.
    """
    chex.assert_equal_shape([mean_prior.columns, mean_prior.mean, mean_prior.sd])
    df = posterior.predictive_df
    cov = posterior.scale / (posterior.count * df)
    cross_cov = cov[:, mean_prior.columns]
    marginal_cov = cross_cov[mean_prior.columns]
    residual = mean_prior.mean - posterior.mean[mean_prior.columns]

    def evaluate_node(log_g: Array) -> tuple[Array, Array, Array]:
        """The log-weight of g, P = (V + g·sd²)⁻¹ over the prior's columns, and P·residual."""
        g = jnp.exp(log_g)
        factor = cholesky(marginal_cov + jnp.diag(g * mean_prior.sd**2))
        precision = compute_gram(invert_lower(factor).T)
        solution = matvec(precision, residual)
        log_density = (
            len(residual) * log_g / 2
            - compute_half_log_det(factor)
            - g * (residual * solution).sum() / 2
        )
        return df / 2 * (log_g - jnp.expm1(log_g)) + log_density, precision, solution

    grid = _refine_grid(
        lambda log_g: evaluate_node(log_g)[0], *_bracket_log_g(marginal_cov, residual, df)
    )
    log_weights, precisions, solutions = jax.vmap(evaluate_node)(grid)

    def compute_shift_moments(weights: Array) -> tuple[Array, Array]:
        """The mean and covariance of the mean's shift, under `weights` on the nodes."""
        mean_solution = einsum("g,gi->i", weights, solutions)
        weights_over_g = weights * jnp.exp(-grid)
        inner = einsum("g,gij->ij", weights, compute_outer_product(solutions - mean_solution))
        inner -= einsum("g,gij->ij", weights_over_g, precisions)
        return (
            matvec(cross_cov, mean_solution),
            weights_over_g.sum() * cov + matmul(cross_cov, matmul(inner, cross_cov.T)),
        )

    shift, shift_cov = compute_shift_moments(jax.nn.softmax(log_weights))
    # Weighted by g, second moments are those of a Student-t's scale, which always exists.
    tilted_shift, tilted_cov = compute_shift_moments(jax.nn.softmax(log_weights + grid))
    scatter = posterior.scale + posterior.count * (tilted_cov + compute_outer_product(tilted_shift))
    predictive_scale = scatter / (df + 1) + tilted_cov
    cholesky_factor = cholesky(predictive_scale * df / (1 + 1 / posterior.count))
    return MeanPriorUpdate(
        posterior=replace_fields(posterior, mean=posterior.mean + shift, lower=cholesky_factor),
        mean_variances=jnp.maximum(jnp.diag(shift_cov), jnp.finfo(cov.dtype).eps * jnp.diag(cov)),
        log_evidence=jax.nn.logsumexp(log_weights) + jnp.log(grid[1] - grid[0]),
    )


def _bracket_log_g(marginal_cov: Array, residual: Array, df: Array) -> tuple[Array, Array]:
    """Bounds on log g, outside which its weight is negligible."""
    precision = compute_gram(invert_lower(cholesky(marginal_cov)).T)
    # A conflict between the prior and the data lowers the mode of log g by at most this.
    max_shift = jnp.log1p((residual * matvec(precision, residual)).sum() / df)
    radius = jnp.sqrt(4 * _LOG_WEIGHT_CUTOFF / df)
    return -max_shift - radius - radius**2 / 2, jnp.log1p(radius + radius**2 + len(residual) / df)


def _refine_grid(compute_log_weight: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """A uniform grid over the part of [`low`, `high`] where the weight is not negligible."""

    def narrow_grid(_: Array, grid: Array) -> Array:
        log_weights = jax.vmap(compute_log_weight)(grid)
        is_significant = log_weights > log_weights.max() - _LOG_WEIGHT_CUTOFF
        first = jnp.where(is_significant, grid, jnp.inf).min()
        last = jnp.where(is_significant, grid, -jnp.inf).max()
        spacing = grid[1] - grid[0]
        return lax.stop_gradient(jnp.linspace(first - spacing, last + spacing, _NODE_COUNT))

    initial_grid = lax.stop_gradient(jnp.linspace(low, high, _NODE_COUNT))
    return control_flow.fori_loop(0, _GRID_REFINEMENTS, narrow_grid, initial_grid)
