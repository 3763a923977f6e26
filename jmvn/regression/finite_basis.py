"""One particle's posterior in a finite basis, whose cost is linear in the rows.

The basis functions are the kernel at some anchor rows. The prior variance that they leave out is
restored in each prediction, so that intervals still widen away from the anchors.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jmvn.foundations import control_flow
from jmvn.foundations.chunking import fill_blocks, fold_blocks, get_rows
from jmvn.foundations.linalg import einsum, factor_symmetric, matmul
from jmvn.foundations.noise.requests import Uniform
from jmvn.foundations.noise.stream import RandomStream
from jmvn.foundations.pytree import replace_fields
from jmvn.foundations.solvers import solve_lower
from jmvn.regression.data import OutputData
from jmvn.regression.process import Process
from jmvn.truncated.univariate import compute_truncated_quantile

_BLOCK_LENGTH = 1024
_CENSORED_ITERATIONS = 10  # of stochastic EM
_MIN_NOISE_FRACTION = 0.25  # of the residual variance; the rest may be lack of basis functions


class _Fit(NamedTuple):
    """A ridge regression of warped `values` on the basis, and its residual variance."""

    intercept: Array
    coefficients: Array
    values: Array
    fitted: Array
    variance: Array


def extend_anchors(data: OutputData, anchors: Array) -> Array:
    """`anchors`, and as many further rows, each the farthest from all before it.

    That reaches rare levels and remote settings, which a random subset would miss.
    """
    rows, count = data.rows, len(anchors)

    def add_anchor(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        anchors, distances = carry
        anchor = jnp.where(index < count, anchors[index], rows.x[distances.argmax()])
        squares = jnp.where(data.is_categorical, 4 * (rows.x != anchor), (rows.x - anchor) ** 2)
        return anchors.at[index].set(anchor), jnp.minimum(distances, squares.sum(-1))

    distances = jnp.where(rows.is_observed, jnp.inf, -1).astype(anchors.dtype)
    carry = jnp.tile(anchors, (2, 1)), distances
    return control_flow.fori_loop(0, 2 * count, add_anchor, carry)[0]


def condition_in_basis(
    stream: RandomStream, data: OutputData, anchors: Array, pilot: Process
) -> tuple[Process, Array]:
    """The posterior given all rows, and each row's standardized residual.

    `pilot` is the exact posterior given the first half of `anchors`. It supplies the kernel, the
    warp and the overall scale; the noise variance is estimated again.
    """
    kernel, rows, dtype = pilot.kernel, data.rows, anchors.dtype
    row_count, total_weight = len(rows.y), rows.weights.sum()
    identity = jnp.eye(len(anchors), dtype=dtype)
    matrix = kernel.compute_matrix(anchors, anchors)
    # The basis is defined by noisy values at the anchors, since their exact ones may be collinear.
    nugget = math.pow(jnp.finfo(dtype).eps, 0.6) * matrix.trace() / math.sqrt(len(anchors))
    whitener = solve_lower(factor_symmetric(matrix + nugget * identity), identity)
    anchor_mean = matrix.mean(1)

    def add_gram(totals: tuple[Array, ...], start: Array | int, size: int) -> tuple[Array, ...]:
        part = get_rows(rows, start, size)
        cross = kernel.compute_matrix(anchors, part.x)
        features = matmul(whitener, cross - anchor_mean[:, None])
        explained = ((features + matmul(whitener, anchor_mean[:, None])) ** 2).sum(0)
        terms = (
            matmul(features * part.weights, features.T),
            (cross * part.weights).sum(1),
            (part.weights * (kernel.compute_diagonal(part.x) - explained)).sum(),
        )
        return tuple(total + term for total, term in zip(totals, terms, strict=True))

    zeros: tuple[Array, ...] = 0 * identity, 0 * anchor_mean, 0 * total_weight
    gram, cross_total, unexplained = fold_blocks(add_gram, zeros, row_count, _BLOCK_LENGTH)
    cross_mean = cross_total / total_weight
    shift = matmul(whitener, (cross_mean - anchor_mean)[:, None])
    gram -= total_weight * shift * shift.T
    ridge = kernel.noise + len(anchors) * jnp.finfo(dtype).eps * gram.diagonal().max()
    root = jnp.sqrt(ridge) * solve_lower(factor_symmetric(gram + ridge * identity), identity)
    projection = matmul(root, whitener)
    residual_df = jnp.maximum(rows.df - len(anchors) + (root**2).sum(), 1)

    def evaluate_rows(intercept: Array, coefficients: Array) -> Array:
        def evaluate_block(start: Array | int, size: int) -> Array:
            cross = kernel.compute_matrix(get_rows(rows.x, start, size), anchors)
            return intercept + (cross * coefficients).sum(1)

        return fill_blocks(evaluate_block, row_count, _BLOCK_LENGTH)

    def fit_values(z: Array) -> _Fit:
        center = rows.compute_mean(z)

        def add_products(total: Array, start: Array | int, size: int) -> Array:
            x, values = get_rows((rows.x, rows.weights * (z - center)), start, size)
            return total + (kernel.compute_matrix(anchors, x) * values).sum(1)

        products = fold_blocks(add_products, 0 * cross_mean, row_count, _BLOCK_LENGTH)
        coefficients = einsum("i,ij->j", einsum("ij,j->i", projection, products), projection)
        coefficients /= ridge
        intercept = center - (coefficients * cross_mean).sum()
        fitted = evaluate_rows(intercept, coefficients)
        variance = (rows.weights * (z - fitted) ** 2).sum() / residual_df
        return _Fit(intercept, coefficients, z, fitted, variance)

    def redraw_censored(step: Array, fit: _Fit) -> _Fit:
        assert rows.bounds is not None
        sd = jnp.sqrt(fit.variance / jnp.where(rows.is_observed, rows.weights, 1))
        low, high = ((pilot.warp.warp_values(bound) - fit.fitted) / sd for bound in rows.bounds)
        draws = compute_truncated_quantile(low, high, stream.draw(Uniform(sd.shape, dtype), step))
        return fit_values(jnp.where(rows.is_censored, fit.fitted + sd * draws, fit.values))

    z = pilot.warp.warp_values(rows.y)
    if rows.bounds is None:
        fit = fit_values(z)
    else:
        start = pilot.intercept, jnp.pad(pilot.coefficients, (0, len(anchors) // 2))
        fit = _Fit(*start, z, evaluate_rows(*start), pilot.noise_variance)
        fit = control_flow.fori_loop(0, _CENSORED_ITERATIONS, redraw_censored, fit)
    intercept, coefficients, z, fitted, variance = fit
    noise_variance = variance - pilot.variance * unexplained / (rows.df + 1)
    process = replace_fields(
        pilot,
        intercept=intercept,
        coefficients=coefficients,
        whitener=whitener,
        projection=projection,
        projection_offset=einsum("ij,j->i", projection, cross_mean),
        noise_variance=jnp.maximum(noise_variance, _MIN_NOISE_FRACTION * variance),
    )
    return process, (z - fitted) * jnp.sqrt(rows.weights / variance)
