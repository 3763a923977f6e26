"""Queries on a surface whose inputs are known only up to a weighted set of points."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmvn.distributions.conditioning import select_columns
from jmvn.distributions.marginals import Marginals, compute_marginals, summarize_marginals
from jmvn.distributions.mixture import Mixture
from jmvn.distributions.student_t import SharedDfStudentT
from jmvn.foundations.estimate import Estimate
from jmvn.foundations.pytree import replace_fields
from jmvn.mixtures.box_queries import Box, condition_with_full_rank, sample_conditional
from jmvn.mixtures.conditioning import Condition
from jmvn.mixtures.goals import approximate_box_log_prob
from jmvn.regression.surface import Surface, build_predictive, compute_locations_and_scales
from jmvn.regression.warp import Warp
from jmvn.truncated.probability import box_log_prob

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(12)
_INDEX_SCALE = 1e-9


class PointQueries(NamedTuple):
    """n queries, each of which averages over s settings of the inputs.

    Attributes:
        points: shape (n, s, m). s is 1 or a multiple of the particle count.
        log_weights: shape (n, s).
        outputs: shape (n, q): the values that are given, and NaN elsewhere. None if none is.
    """

    points: chex.Array
    log_weights: chex.Array
    outputs: chex.Array | None


def predict_outputs(surface: Surface, queries: PointQueries) -> Mixture:
    """Each query's distribution of the warped outputs. A given output gets unit scale."""
    dist: Any = _predict_unconditionally(surface, queries)
    if queries.outputs is not None:
        dist = condition_with_full_rank(dist, _build_condition(surface, queries.outputs))
    return replace_fields(dist, components=SharedDfStudentT(dist.components))


def summarize_outputs(
    surface: Surface, queries: PointQueries, is_log: Array, probabilities: Array
) -> tuple[Array, Array]:
    """Each output's mean, sd and quantiles (n, q, ·), unwarped, and each point's weight (n, s).

    `is_log` is as for `summarize_marginals`; such outputs are never warped.
    """
    log_weights, df, loc, scale = compute_marginals(predict_outputs(surface, queries))
    row_count, output_count, count = loc.shape
    log_weights = jnp.broadcast_to(log_weights, (row_count, count))
    cells = Marginals(
        jnp.repeat(log_weights, output_count, 0),
        df.reshape(-1, count)[0],
        loc.reshape(-1, count),
        scale.reshape(-1, count),
    )
    statistics, _ = summarize_marginals(
        cells, jnp.tile(is_log, row_count), probabilities, 1, has_one_df=True
    )
    warp = jax.tree.map(lambda leaf: jnp.tile(leaf, row_count)[:, None], surface.output_warp)
    moments = jnp.where(warp.rate > 0, _compute_unwarped_moments(cells, warp), statistics[:, :2])
    statistics = jnp.hstack([moments, warp.unwarp_values(statistics[:, 2:])])
    weights = jnp.exp(log_weights).reshape(row_count, queries.points.shape[1], -1).sum(-1)
    return statistics.reshape(row_count, output_count, -1), weights


def compute_spec_log_prob(
    key: chex.PRNGKey,
    surface: Surface,
    queries: PointQueries,
    columns: Array,
    is_inside: Array,
    box: Box,
    given_box: Box | None,
) -> Estimate:
    """log P(`box`, and a point that `is_inside` | `given_box`), with bounds of shape (n, q).

    They are finite only at the output indices `columns`.
    """
    dist = select_columns(predict_outputs(surface, queries), columns)

    def integrate_box(dist: Mixture, box: Box) -> Estimate:
        low, high = (
            surface.output_warp.warp_values(jnp.asarray(bound))[:, columns] for bound in box
        )
        if len(columns) > 1:
            return box_log_prob(key, dist, low, high)
        value = approximate_box_log_prob(dist, (low, high))
        return Estimate(value, jnp.zeros_like(value))

    log_weights = jnp.where(is_inside, dist.log_weights, -jnp.inf)
    log_mass = jax.nn.logsumexp(log_weights, -1)
    inner = integrate_box(replace_fields(dist, log_weights=log_weights - log_mass[:, None]), box)
    if given_box is None:
        return Estimate(inner.value + log_mass, inner.error)
    outer = integrate_box(dist, given_box)
    return Estimate(inner.value + log_mass - outer.value, jnp.hypot(inner.error, outer.error))


def sample_runs(
    key: chex.PRNGKey, surface: Surface, query: PointQueries, box: Box | None, count: int
) -> tuple[Array, Array]:
    """Draws of the inputs and of the outputs for one query, given bounds of shape (q,)."""
    dist = _predict_unconditionally(surface, query)[0]
    components, (component_count, dim) = dist.components, dist.components.loc.shape
    # A further column, all but constant, records the component that each draw comes from.
    indices = jnp.arange(component_count, dtype=dist.dtype)[:, None]
    factor = jnp.pad(components.lower, ((0, 0), (0, 1), (0, 1))).at[:, dim, dim].set(_INDEX_SCALE)
    components = replace_fields(components, loc=jnp.hstack([components.loc, indices]), lower=factor)
    outputs = jnp.full(dim, jnp.nan) if query.outputs is None else query.outputs[0]
    values = jnp.append(surface.output_warp.warp_values(jnp.asarray(outputs)), jnp.nan)
    if box is not None:
        low, high = (surface.output_warp.warp_values(jnp.asarray(bound)) for bound in box)
        box = jnp.append(low, -jnp.inf), jnp.append(high, jnp.inf)
    dist = replace_fields(dist, components=components)
    if query.outputs is None and box is None:
        draws = dist.sample(key, count)
    else:
        draws = sample_conditional(key, dist, Condition(~jnp.isnan(values), values), box, count)
    point_indices = jnp.clip(draws[:, dim].round(), 0, query.points.shape[1] - 1).astype(int)
    return query.points[0, point_indices], surface.output_warp.unwarp_values(draws[:, :dim])


def _predict_unconditionally(surface: Surface, queries: PointQueries) -> Mixture:
    moments = compute_locations_and_scales(surface, jnp.asarray(queries.points), noise=True)
    return build_predictive(surface, *moments, jnp.asarray(queries.log_weights))


def _build_condition(surface: Surface, outputs: chex.Array) -> Condition:
    """All rows of `outputs` must have the same columns given."""
    return Condition(~jnp.isnan(outputs[0]), surface.output_warp.warp_values(jnp.asarray(outputs)))


def _compute_unwarped_moments(cells: Marginals, warp: Warp) -> Array:
    """The mean and sd (n, 2), with each component as the Gaussian of its mean and variance."""
    inflation = jnp.sqrt(cells.df / jnp.where(cells.df > 2, cells.df - 2, 1))
    values = warp.unwarp_values(cells.loc + _NODES[:, None, None] * cells.scale * inflation)
    weights = jnp.exp(cells.log_weights) * (_NODE_WEIGHTS / _NODE_WEIGHTS.sum())[:, None, None]
    mean = (weights * values).sum((0, 2))
    sd = jnp.sqrt((weights * (values - mean[:, None]) ** 2).sum((0, 2)))
    return jnp.stack([mean, jnp.where(cells.df[0] > 2, sd, jnp.inf)], 1)
