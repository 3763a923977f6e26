"""Flagging queries that lie far from the data."""

import functools

import jax
import numpy as np

from jmvn.mixtures.extrapolation import compute_typical_weight, tabulate_distance_limits
from jmvn.table.observations import Observations
from jmvn.table.queries.conditions import map_queries
from jmvn.table.states import ModelState
from jmvn.table.surface.state import SurfaceState
lazy from jmvn.table.surface.extrapolation import find_remote_queries

_RANGE_MARGIN = 0.25  # of a column's data range, on each side

_compute_typical_weight = jax.jit(compute_typical_weight)


def flag_extrapolation(
    state: ModelState, queries: Observations, weight_bounds: np.ndarray | None = None
) -> np.ndarray:
    """Whether each query is far outside a column's data range, or atypical of every component.

    `weight_bounds` are lower bounds on the queries' typical weights, if the caller has them.
    """
    minimum, maximum = state.data_range
    margin = _RANGE_MARGIN * (maximum - minimum)
    low = high = queries.values
    if queries.lower_bounds is not None:
        low, high = np.fmax(low, queries.bounds[0]), np.fmin(high, queries.bounds[1])
    is_outside = ((low > maximum + margin) | (high < minimum - margin)) & (margin > 0)
    if isinstance(state, SurfaceState):
        return is_outside[:, ~state.spec.is_categorical].any(1) | find_remote_queries(
            state, queries
        )
    # Every row is typical of an empty component, whose weight is about that of one row.
    min_weight = min(1.5 / (state.count + state.spec.components), 0.5)
    flags = is_outside.any(1)
    is_undecided = ~flags if weight_bounds is None else ~flags & (weight_bounds < min_weight)
    if is_undecided.any():
        limits = tabulate_distance_limits(len(state.spec.columns))
        compute_weights = functools.partial(_compute_typical_weight, limits=limits)
        flags[is_undecided] = (
            map_queries(state, queries[is_undecided], compute_weights) < min_weight
        )
    return flags
