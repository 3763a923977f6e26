"""Predictions and probabilities from a response surface."""

import functools
from dataclasses import replace

import chex
import jax
import numpy as np

from jmvn.foundations.estimate import Estimate
from jmvn.mixtures.box_queries import Box
from jmvn.regression.queries import (
    PointQueries,
    compute_spec_log_prob,
    summarize_outputs,
)
from jmvn.table.host import derive_key, to_numpy
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import Observations
from jmvn.table.surface.points import map_point_queries
from jmvn.table.surface.state import SurfaceState

MEDIAN_AND_LIMITS = np.array([0.5, 0.025, 0.975])


_summarize_outputs = jax.jit(summarize_outputs)
_compute_spec_log_prob = jax.jit(compute_spec_log_prob)


def summarize_queries(
    state: SurfaceState, queries: Observations, probabilities: np.ndarray, exponentiate: bool = True
) -> np.ndarray:
    """Each cell's mean, sd and quantiles, of shape (n, d, ·), ignoring ranges of outputs.

    The quantiles are on the model's scale, and so are the moments unless `exponentiate`.
    """
    spec = state.spec if exponentiate else replace(state.spec, log=())
    inputs, outputs = spec.input_indices, spec.output_indices

    def summarize_chunk(chunk: PointQueries) -> np.ndarray:
        result = np.zeros((len(chunk.points), len(spec.columns), 2 + len(probabilities)))
        result[:, outputs], weights = to_numpy(
            _summarize_outputs(state.surface, chunk, spec.is_log[outputs], probabilities)
        )
        if weights.shape[1] > 1 and np.isfinite(weights).all():
            result[:, inputs] = _summarize_points(spec, chunk.points, weights, probabilities)
        return result

    return map_point_queries(state, queries, summarize_chunk)


def compute_log_probs(
    state: SurfaceState, queries: Observations, columns: np.ndarray, box: Box, given: Box | None
) -> Estimate:
    """log P(`box` | query), where the query's ranges are `given`. Bounds have shape (n, d)."""
    inputs, outputs = state.spec.input_indices, state.spec.output_indices
    bounded = np.flatnonzero(np.isin(outputs, columns))
    bounded = bounded if len(bounded) else np.zeros(1, int)
    given = given if queries.censored[:, outputs].any() else None
    compute = functools.partial(_compute_spec_log_prob, derive_key(state.spec.seed), state.surface)

    def integrate_chunk(chunk: PointQueries, *boxes: Box | None) -> Estimate:
        low, high = jax.tree.map(lambda bound: bound[:, None, inputs], boxes[0])
        is_inside = ((low <= chunk.points) & (chunk.points <= high)).all(-1)
        output_boxes = jax.tree.map(lambda bound: bound[:, outputs], boxes)
        value, error = jax.tree.leaves(compute(chunk, bounded, is_inside, *output_boxes))
        return Estimate(np.where(is_inside.any(1), value, -np.inf), error)

    return map_point_queries(state, queries, integrate_chunk, box, given)


def _summarize_points(
    spec: ModelSpec, points: chex.Array, weights: np.ndarray, probabilities: np.ndarray
) -> np.ndarray:
    points = np.asarray(points)
    weights = np.broadcast_to(weights[..., None], points.shape)
    values = spec.to_table_units(points, spec.input_indices)
    mean = np.average(values, 1, weights)
    sd = np.sqrt(np.average((values - mean[:, None]) ** 2, 1, weights))
    quantiles = np.quantile(points, probabilities, 1, weights=weights, method="inverted_cdf")
    return np.stack([mean, sd, *quantiles], -1)
