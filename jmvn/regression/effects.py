"""Linear contrasts of a surface's functions, and the influence of each row on a prediction."""

import jax
import jax.numpy as jnp
from jax import Array

from jmvn.distributions.marginals import Marginals, summarize_marginals
from jmvn.foundations import control_flow
from jmvn.foundations.linalg import einsum
from jmvn.regression.exact import compute_row_precisions
from jmvn.regression.process import Process
from jmvn.regression.surface import Surface, map_processes


def compute_contrast_quantiles(
    surface: Surface, points: Array, coefficients: Array, probabilities: Array
) -> Array:
    """Quantiles (c, q, ·) of Σᵢ coefficients[i] · f(points[i]), for c sets of n points.

    The functions are in the outputs' own units. A warped one is linearized in each particle.
    """

    def compute_contrast(
        _: None, contrast: tuple[Array, Array]
    ) -> tuple[None, tuple[Array, Array]]:
        x, weights = surface.input_scale.scale_inputs(contrast[0]), contrast[1]

        def compute_moments(process: Process, anchors: Array) -> tuple[Array, Array]:
            loc = process.compute_features(anchors, x)[0]
            values = process.warp.unwarp_values(loc)
            slopes = weights / process.warp.compute_slope(values)
            prior = einsum("i,ij,j->", slopes, process.kernel.compute_matrix(x, x), slopes)
            _, explained, added = process.compute_features(anchors, x, slopes[:, None])
            variance = prior - (explained**2).sum() + (added**2).sum()
            floor = jnp.finfo(x.dtype).eps * process.kernel.noise
            return (weights * values).sum(), process.variance * jnp.maximum(variance, floor)

        loc, variance = map_processes(surface, compute_moments, width=len(x) ** 2)
        return None, (loc, jnp.sqrt(variance) * surface.scale_factors)

    _, (loc, scale) = control_flow.scan(compute_contrast, None, (points, coefficients))
    count = loc.shape[-1]
    cells = Marginals(
        jnp.broadcast_to(surface.log_weights, (loc.size // count, count)),
        jnp.full(count, surface.df),
        loc.reshape(-1, count),
        scale.reshape(-1, count),
    )
    statistics, _ = summarize_marginals(
        cells, jnp.zeros(len(cells.loc), bool), probabilities, 1, has_one_df=True
    )
    return statistics[:, 2:].reshape(*loc.shape[:2], -1)


def compute_deletion_shifts(surface: Surface, points: Array, log_weights: Array) -> Array:
    """How the weighted mean of the functions at `points` moves without each row: (q, rows).

    The hyperparameters stay as they are. The surface must be exact, with its rows as its anchors.
    """
    x, weights = surface.input_scale.scale_inputs(points), jax.nn.softmax(log_weights)

    def compute_shifts(process: Process, anchors: Array) -> Array:
        loc, explained, added = process.compute_features(anchors, x)
        slopes = weights / process.warp.compute_slope(process.warp.unwarp_values(loc))
        row_weights = einsum("ij,ik,k->j", process.whitener, explained, slopes)
        row_weights -= process.projection[0] * (added[0] * slopes).sum()
        precisions = compute_row_precisions(process)
        return -row_weights * process.coefficients / jnp.where(precisions > 0, precisions, 1)

    return map_processes(surface, compute_shifts).mean(1)
