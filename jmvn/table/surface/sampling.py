"""Draws of new runs from a response surface, and of a table's missing cells."""

import functools
from typing import Any

import chex
import jax
import numpy as np

from jmvn.distributions.gaussian import Gaussian
from jmvn.foundations.pytree import construct_unchecked
from jmvn.mixtures.box_queries import Box, sample_conditional
from jmvn.mixtures.conditioning import Condition
from jmvn.regression.functions import sample_functions
from jmvn.regression.queries import (
    sample_runs,
)
from jmvn.regression.surface import Surface
from jmvn.table.host import map_rows
from jmvn.table.observations import Observations
from jmvn.table.surface.points import build_expander
from jmvn.table.surface.state import SurfaceState

_JOINT_DRAW_ROWS = 256

_sample_runs = jax.jit(sample_runs, static_argnames="count")


def draw_runs(
    state: SurfaceState, query: Observations, key: chex.PRNGKey, count: int
) -> np.ndarray:
    """Draws of all columns for one query, on the model's scale."""
    spec, outputs = state.spec, state.spec.output_indices
    box = None
    if query.censored[0, outputs].any():
        box = query.bounds[0][0, outputs], query.bounds[1][0, outputs]
    result = np.empty((count, len(spec.columns)))
    result[:, spec.input_indices], result[:, outputs] = _sample_runs(
        key, state.surface, build_expander(state, query)(query), box, count
    )
    return _restore_given(result, query)


def complete_runs(
    state: SurfaceState, queries: Observations, key: chex.PRNGKey, row_keys: np.ndarray
) -> np.ndarray:
    """The queries with draws in all other cells, under one draw of the functions."""
    inputs, outputs, values = (
        state.spec.input_indices,
        state.spec.output_indices,
        queries.values.copy(),
    )
    for row in np.flatnonzero(np.isnan(values[:, inputs]).any(1)):
        draw = draw_runs(state, queries[row : row + 1], row_keys[row][::-1], 1)
        values[row, inputs] = draw[0, inputs]
    incomplete = np.flatnonzero(np.isnan(values).any(1))
    if len(incomplete):
        rows = queries[incomplete].select_columns(outputs.tolist())
        values[np.ix_(incomplete, outputs)] = map_rows(
            functools.partial(_sample_jointly, key, state.surface),
            row_keys[incomplete],
            values[np.ix_(incomplete, inputs)],
            rows.values,
            rows.bounds if rows.censored.any() else None,
            width=2**21 // _JOINT_DRAW_ROWS,
            min_length=16,
        )
    return _restore_given(values, queries)


def _restore_given(draws: np.ndarray, queries: Observations) -> np.ndarray:
    """Undo the rounding of a warp and its inverse, in exact values and at bounds."""
    return np.where(np.isnan(queries.values), np.clip(draws, *queries.bounds), queries.values)


@jax.jit
def _sample_jointly(
    key: chex.PRNGKey,
    surface: Surface,
    row_keys: jax.Array,
    points: jax.Array,
    values: jax.Array,
    box: Box | None,
) -> jax.Array:
    def sample_row(row_key: jax.Array, loc: jax.Array, factor: jax.Array, *cells: Any) -> jax.Array:
        values, box = jax.tree.map(surface.output_warp.warp_values, cells)
        dist = construct_unchecked(Gaussian, mean=loc, lower=factor)
        draw = sample_conditional(row_key, dist, Condition(values == values, values), box, 1)  # type: ignore[arg-type]
        return surface.output_warp.unwarp_values(draw[0])

    return jax.vmap(sample_row)(row_keys, *sample_functions(key, surface, points), values, box)
