"""The exact evidence and posterior of one particle, from a Cholesky factor over all rows."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jmvn.foundations import control_flow
from jmvn.foundations.linalg import (
    compute_half_log_det,
    embed_diagonal,
    factor_symmetric,
    matmul,
)
from jmvn.foundations.solvers import solve_lower
from jmvn.regression.data import OutputData
from jmvn.regression.kernels import SurfaceKernel
from jmvn.regression.process import Process
from jmvn.truncated.univariate import compute_truncated_quantile

_BORDER_DIAGONAL = 1e24  # any value that keeps the bordered matrix positive definite


class _Factorization(NamedTuple):
    """Generalized least squares for the flat mean. Values are warped, and in units of `data.sd`."""

    factor: Array
    whitened_ones: Array
    whitened_residuals: Array
    intercept: Array


def compute_log_evidence(data: OutputData, particle: Array) -> Array:
    """The log-likelihood, up to a constant, with the mean and the overall scale integrated out."""
    factor, ones, residuals, _ = _factorize_kernel(data, particle)
    rows = data.rows
    log_slopes = jnp.log(data.build_warp(particle).compute_slope(rows.y))
    return (
        # The flat mean absorbs one row's share of the Jacobian.
        (rows.is_observed * log_slopes).sum() * rows.df / (rows.df + 1)
        - compute_half_log_det(factor)
        - jnp.log((ones**2).sum()) / 2
        - rows.df / 2 * jnp.log((residuals**2).sum())
    )


def condition_exactly(data: OutputData, particle: Array) -> tuple[Process, Array]:
    """The posterior, with the rows as its anchors, and each row's standardized deleted residual."""
    factor, ones, residuals, intercept = _factorize_kernel(data, particle)
    identity = jnp.eye(len(factor), dtype=factor.dtype)
    whitener = solve_lower(factor, identity) * data.rows.is_observed
    ones_norm = jnp.sqrt((ones**2).sum())
    coefficients, projection = matmul(jnp.stack([residuals, ones / ones_norm]), whitener)
    kernel = SurfaceKernel.from_particle(particle, data.is_categorical)
    variance = (residuals**2).sum() / data.rows.df * data.sd**2
    process = Process(
        kernel,
        data.build_warp(particle),
        intercept * data.sd,
        coefficients * data.sd,
        whitener,
        projection[None],
        1 / ones_norm[None],
        variance,
        variance * kernel.noise,
    )
    precisions = jnp.where(data.rows.is_observed, compute_row_precisions(process), 1)
    return process, process.coefficients / jnp.sqrt(variance * precisions)


def compute_row_precisions(process: Process) -> Array:
    """The inverse of each row's relative variance, given all the other rows."""
    return (process.whitener**2).sum(0) - process.projection[0] ** 2


def resample_censored(
    data: OutputData, particle: Array, chi_squared: Array, uniforms: Array
) -> Array:
    """`data.rows.y` after a Gibbs sweep over its censored cells.

    Args:
        data, particle: the current state.
        chi_squared: a draw with `data.rows.df` degrees of freedom, for the overall scale.
        uniforms: one for each row.
    """
    rows, (process, _) = data.rows, condition_exactly(data, particle)
    assert rows.bounds is not None
    whitener, projection = process.whitener, process.projection
    precision = matmul(whitener.T, whitener) - matmul(projection.T, projection)
    variance = process.variance * rows.df / chi_squared
    lower_bounds, upper_bounds = map(process.warp.warp_values, rows.bounds)
    order = jnp.argsort(~rows.is_censored)

    def update_cell(step: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (z, coefficients), row = carry, order[step]
        mean = z[row] - coefficients[row] / precision[row, row]
        sd = jnp.sqrt(variance / precision[row, row])
        value = mean + sd * compute_truncated_quantile(
            (lower_bounds[row] - mean) / sd, (upper_bounds[row] - mean) / sd, uniforms[row]
        )
        return z.at[row].set(value), coefficients + precision[row] * (value - z[row])

    z, _ = control_flow.fori_loop(
        0,
        rows.is_censored.sum(),
        update_cell,
        (process.warp.warp_values(rows.y), process.coefficients),
    )
    return jnp.where(rows.is_censored & jnp.isfinite(z), process.warp.unwarp_values(z), rows.y)


def _factorize_kernel(data: OutputData, particle: Array) -> _Factorization:
    """Two further rows in the matrix make its one factorization solve for the ones and the values.

    A row that is not observed is a row of the identity, so it has no effect.
    """
    rows, row_count = data.rows, len(data.rows.y)
    kernel = SurfaceKernel.from_particle(particle, data.is_categorical)
    z = data.build_warp(particle).warp_values(rows.y) / data.sd
    center = rows.compute_mean(z)
    is_observed = jnp.pad(rows.is_observed, (0, 2))
    noise = jnp.where(
        rows.is_observed, kernel.noise / jnp.where(rows.is_observed, rows.weights, 1), 1
    )
    x = jnp.pad(rows.x, ((0, 2), (0, 0)))
    matrix = jnp.where(is_observed[:, None] & is_observed, kernel.compute_matrix(x, x), 0)
    matrix += embed_diagonal(jnp.pad(noise, (0, 2), constant_values=_BORDER_DIAGONAL))
    for offset, values in enumerate([jnp.ones_like(z), z - center]):
        border = jnp.pad(values * rows.is_observed, (0, 2))
        is_border = jnp.arange(row_count + 2) == row_count + offset
        matrix += is_border[:, None] * border + is_border * border[:, None]
    factor = factor_symmetric(matrix.T)  # LAPACK's column order then needs no strided copy
    ones, values = factor[row_count:, :row_count]
    shift = (ones * values).sum() / (ones**2).sum()
    return _Factorization(
        factor[:row_count, :row_count], ones, values - shift * ones, center + shift
    )
