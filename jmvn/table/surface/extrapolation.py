"""Finding the settings that are far from every run of a response surface."""

import numpy as np

from jmvn.table.observations import Observations
from jmvn.table.queries.conditions import group_by_pattern
from jmvn.table.surface.state import SurfaceState

_MAX_LEVERAGE_RATIO = 1.5  # of a query's squared distance from the center, to the farthest run's
_RIDGE = 0.01  # of each input's range: the tolerance on a blend or other exact relation


def find_remote_queries(state: SurfaceState, queries: Observations) -> np.ndarray:
    """Whether each query's exact numeric inputs are much farther out than every run's."""
    inputs, runs = state.spec.input_indices, state.settings
    spans = np.ptp(runs, axis=0)
    is_numeric = ~state.spec.is_categorical[inputs] & (spans > 0)
    runs, x = (
        (each - runs.mean(0))[:, is_numeric] / spans[is_numeric]
        for each in (runs, queries.values[:, inputs])
    )
    cov = runs.T @ runs / len(runs) + _RIDGE**2 * np.eye(runs.shape[1])
    flags = np.zeros(len(x), bool)
    for is_given, indices in group_by_pattern(~np.isnan(x)):
        precision = np.linalg.inv(cov[np.ix_(is_given, is_given)])
        own, others = (
            (each @ precision * each).sum(1)
            for each in (x[indices][:, is_given], runs[:, is_given])
        )
        flags[indices] = own > _MAX_LEVERAGE_RATIO * others.max()
    return flags
