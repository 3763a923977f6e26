"""From queries with partial inputs or ranges to weighted sets of complete settings."""

from collections.abc import Callable
from typing import Any

import chex
import numpy as np

from jmvn.foundations.pytree import index_tree
from jmvn.regression.queries import PointQueries
from jmvn.table.host import derive_key, map_rows
from jmvn.table.observations import Observations
from jmvn.table.queries.conditions import group_by_pattern, restore_order
from jmvn.table.surface.blends import project_to_blend
from jmvn.table.surface.state import SurfaceState

_ROW_WIDTH = 1024  # so that chunks have at most 256 rows, and little of the last is padding
_POINT_COUNT = 1024
_INVERSE_POINT_COUNT = 4096  # given an output, which gives most points no weight
_MAX_ENUMERATED_SETTINGS = 4  # up to this many, every particle is evaluated at each


def map_point_queries[T](
    state: SurfaceState,
    queries: Observations,
    function: Callable[..., T],
    *per_row: chex.ArrayTree,
) -> T:
    """Call `function(point_queries, *per_row)` on chunks of queries that give the same columns."""
    order, results = [], []
    for _, indices in group_by_pattern(np.hstack([~np.isnan(queries.values), queries.censored])):
        group = queries[indices]
        expand = build_expander(state, group[:1])

        def evaluate_chunk(rows: dict[str, Any], *others: Any, expand: Any = expand) -> T:
            return function(expand(Observations(**rows)), *others)

        point_count = expand(group[:1]).points.shape[1]
        repeats = max(point_count // len(state.surface.log_weights), 1)
        results.append(
            map_rows(
                evaluate_chunk,
                vars(group),
                *index_tree(per_row, indices),
                width=repeats * _ROW_WIDTH * len(state.spec.outputs),
                min_length=16 if point_count == 1 else 1,
            )
        )
        order.append(indices)
    return restore_order(results, order)


def build_expander(
    state: SurfaceState, example: Observations, max_point_count: int = _INVERSE_POINT_COUNT
) -> Callable[[Observations], PointQueries]:
    """The function that completes queries which give the same columns as the one `example`.

    An input that is not given takes its values in the runs. One with a range is uniform over it.
    """
    inputs, outputs = state.spec.input_indices, state.spec.output_indices
    is_given, is_ranged = ~np.isnan(example.values[0]), example.censored[0]
    is_free = ~(is_given | is_ranged)[inputs]
    generator = np.random.default_rng(derive_key(state.spec.seed))
    is_inverse = (is_given | is_ranged)[outputs].any()
    background, log_weights = _choose_background(
        state, generator, is_free, is_ranged[inputs].any(), is_inverse, max_point_count
    )
    strata = (np.arange(len(background)) + 0.5) / len(background)
    uniforms = generator.permuted(np.tile(strata, (len(inputs), 1)), axis=1).T

    def expand_queries(queries: Observations) -> PointQueries:
        values = queries.values[:, None, inputs]
        points = np.where(is_free, background, values)
        low, high = np.where(is_free, 0, values), np.where(is_free, np.inf, values)
        if is_ranged[inputs].any():
            ranges = _close_ranges(queries.bounds, state.data_range)
            low, high = np.where(is_ranged[inputs], ranges[:, :, None, inputs], [low, high])
            points = np.where(is_ranged[inputs], low + uniforms * (high - low), points)
        for blend in state.blends:
            # A part with a range moves only if the free parts cannot restore the total.
            if is_free[blend.columns].any():
                fixed_low, fixed_high = (np.where(is_free, limit, points) for limit in (low, high))
                points = project_to_blend(points, fixed_low, fixed_high, blend)
            if is_ranged[inputs][blend.columns].any():
                points = project_to_blend(points, low, high, blend)
        return PointQueries(
            points,
            np.tile(log_weights, (len(queries), 1)),
            queries.values[:, outputs] if is_given[outputs].any() else None,
        )

    return expand_queries


def _close_ranges(bounds: tuple[np.ndarray, np.ndarray], data_range: np.ndarray) -> np.ndarray:
    """The bounds, with an open end at the data's limit or, beyond that, at the other end."""
    low, high = bounds
    return np.stack(
        [
            np.where(np.isinf(low), np.minimum(data_range[0], high), low),
            np.where(np.isinf(high), np.maximum(data_range[1], low), high),
        ]
    )


def _choose_background(
    state: SurfaceState,
    generator: np.random.Generator,
    is_free: np.ndarray,
    has_ranges: bool,
    is_inverse: bool,
    max_point_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Settings (s, m) for the free inputs, and their log-weights."""
    if not (is_free.any() or has_ranges):
        return np.zeros((1, len(is_free))), np.zeros(1)
    runs = generator.permutation(state.settings)[:_INVERSE_POINT_COUNT] * is_free
    is_continuous = is_free & ~state.spec.is_categorical[state.spec.input_indices]
    if is_inverse and is_continuous.any():
        # An output can be matched anywhere between two runs, and not only at them.
        first, second = runs[generator.integers(len(runs), size=(2, max_point_count))]
        fractions = generator.random((max_point_count, 1)) * is_continuous
        return first + fractions * (second - first), np.zeros(max_point_count)
    distinct, counts = np.unique(runs, axis=0, return_counts=True)
    count = min(_POINT_COUNT, max_point_count)
    if len(distinct) <= _MAX_ENUMERATED_SETTINGS and not has_ranges:
        # The points go to the particles in order, so each particle gets every setting.
        indices = np.arange(_MAX_ENUMERATED_SETTINGS) % len(distinct)
        indices = np.tile(indices, len(state.surface.log_weights))
    elif len(distinct) <= count:
        indices = np.resize(generator.permutation(len(distinct)), count)
    else:
        return runs[:count], np.zeros(count)
    return distinct[indices], np.log(counts / np.bincount(indices))[indices]
