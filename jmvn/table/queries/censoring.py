"""Queries on rows with censored cells, computed by numerical integration over each row's box."""

from collections.abc import Callable

import jax
import numpy as np

from jmvn.mixtures.box_queries import compute_lognormal_moments_in_box, compute_weights_in_box
from jmvn.mixtures.conditioning import compute_conditional_weights
from jmvn.table.fitted_state import FittedState
from jmvn.table.host import derive_key, with_float64
from jmvn.table.observations import Observations
from jmvn.table.queries.conditions import build_condition, map_queries

_compute_conditional_weights = jax.jit(compute_conditional_weights)
_compute_weights_in_box = jax.jit(compute_weights_in_box)
_compute_lognormal_moments_in_box = jax.jit(compute_lognormal_moments_in_box)


@with_float64
def compute_responsibilities(state: FittedState, rows: Observations) -> np.ndarray:
    """Each row's probability of each component, given its exact and its censored cells."""
    weights = np.array(map_queries(state, rows, _compute_conditional_weights))
    if state.spec.components > 1:
        censored_counts = rows.censored.sum(1)
        box_dim = censored_counts.max()
        for row in np.flatnonzero(censored_counts).tolist():
            weights[row] = _integrate_row(
                _compute_weights_in_box, state, rows[row : row + 1], box_dim
            )
    return weights.reshape(len(rows), -1, state.spec.components).sum(1)


def compute_lognormal_moments(
    state: FittedState, rows: Observations, row: int, target: int
) -> np.ndarray:
    """The mean and sd of the log column `target` in the table's units, given `rows[row]`."""
    box_dim = rows.censored.sum(1).max()
    return _integrate_row(
        _compute_lognormal_moments_in_box, state, rows[row : row + 1], box_dim, target
    )


def _integrate_row(
    function: Callable[..., object], state: FittedState, row: Observations, box_dim: int, *args: int
) -> np.ndarray:
    """Unbounded columns pad the box to `box_dim`, so that all rows share one compiled program."""
    columns = np.argsort(~row.censored[0], kind="stable")[:box_dim]
    box = tuple(bounds[0, columns] for bounds in row.bounds)
    key, condition = derive_key(state.spec.seed), build_condition(state.spec, row)
    return np.asarray(function(key, state.predictive, condition, columns, box, *args))
