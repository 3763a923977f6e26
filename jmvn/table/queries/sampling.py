"""Draws of new rows, given exact values and ranges."""

import jax
import numpy as np

from jmvn.foundations.errors import ConvergenceError
from jmvn.foundations.pytree import index_tree
from jmvn.mixtures.box_queries import sample_conditional
from jmvn.table.fitted_state import Predictive
from jmvn.table.host import derive_key, iterate_chunks
from jmvn.table.observations import Observations
from jmvn.table.queries.conditions import build_condition
from jmvn.table.states import ModelState
from jmvn.table.surface.state import SurfaceState
lazy from jmvn.table.surface.sampling import draw_runs

MAX_CELLS = 500_000_000

_sample_conditional = jax.jit(sample_conditional, static_argnames="count")


def draw_rows(
    state: ModelState,
    query: Observations,
    count: int,
    seed: int,
    *path: int,
    dist: Predictive | None = None,
) -> np.ndarray:
    """Draws for one query, on the model's scale. `seed` and `path` are as for `derive_key`."""
    condition, dim = build_condition(state.spec, query), len(state.spec.columns)
    box = index_tree(query.bounds, 0) if query.censored.any() else None
    result = np.empty((count, dim))
    for chunk, indices in iterate_chunks(count, dim, min_length=1024):
        key = derive_key(seed, *path, chunk.start)
        if isinstance(state, SurfaceState):
            draws = draw_runs(state, query, key, len(indices))
        else:
            draws = _sample_conditional(key, dist or state.predictive, condition, box, len(indices))
        result[chunk] = np.asarray(draws)[: chunk.stop - chunk.start]
    if np.isnan(result).any():
        raise ConvergenceError(
            "The joint probability of the ranges in given is too small to sample from. "
            "Widen them, or give fewer."
        )
    return result
