"""Preparing a table's rows for `select_component_count`."""

import numpy as np

from jmvn.mixtures.missing_data import locate_missing_data
from jmvn.mixtures.model_selection import select_component_count
from jmvn.table.fitting.sampler import pad_observations
from jmvn.table.fitting.tied_values import dequantize
from jmvn.table.host import derive_key, pad_rows
from jmvn.table.observations import Observations

_MAX_COMPONENTS = 12
_MIN_ROWS_PER_COMPONENT = 5
_MAX_ROWS = 16384


def choose_component_count(rows: Observations, seed: int) -> int:
    """The number of components for `components="auto"`, from a shuffled subset of the rows."""
    key = derive_key(seed)
    rng = np.random.default_rng(key)
    rows, values = dequantize(rows[rng.permutation(len(rows))[:_MAX_ROWS]], rng)
    x, options = pad_observations(rows)
    weights, values = pad_rows(rows.counts, len(x)), pad_rows(values, len(x))
    x, missing = locate_missing_data(x, 0, None, options.get("lower"), options.get("upper"))
    max_components = max(min(_MAX_COMPONENTS, len(rows) // _MIN_ROWS_PER_COMPONENT), 1)
    x = np.where(np.isnan(values), x, values)
    return select_component_count(key, x, weights, missing, max_components)
