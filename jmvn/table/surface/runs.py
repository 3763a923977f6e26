"""Which of a table's rows a surface fits."""

import numpy as np
import pandas as pd

from jmvn.foundations.errors import InputError
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import Observations
from jmvn.table.surface.detection import is_block_name

MAX_INPUTS = 50
MAX_OUTPUTS = 50
# An output with this fraction of distinct values makes chance ties of whole rows unlikely.
_MIN_DISTINCT_FRACTION = 0.75


def find_blocks(spec: ModelSpec) -> np.ndarray:
    """Whether each input is a block: a nuisance factor, which no experimenter sets."""
    return np.array([name in spec.categories and is_block_name(name) for name in spec.inputs])


def list_settable_inputs(spec: ModelSpec, query: Observations) -> list[str]:
    """The inputs that are not blocks, and that the query leaves open."""
    is_given = (~np.isnan(query.values) | query.censored)[0, spec.input_indices]
    names = np.array(spec.inputs, object)[~(find_blocks(spec) | is_given)].tolist()
    if not names:
        raise InputError("No input is left to set: each is given, or is a block.")
    return names


def fill_unknown_blocks(spec: ModelSpec, rows: Observations) -> np.ndarray:
    """The inputs, with the rows whose block is not known in a block of their own."""
    x = rows.values[:, spec.input_indices]
    return np.where(np.isnan(x) & find_blocks(spec), -1, x)


def compute_run_weights(spec: ModelSpec, rows: Observations) -> np.ndarray:
    is_unusable = find_incomplete_runs(spec, rows) | find_copied_runs(spec, rows)
    return np.where(is_unusable | find_planned_runs(spec, rows), 0, rows.counts)


def find_planned_runs(spec: ModelSpec, rows: Observations) -> np.ndarray:
    """The rows that have no output yet."""
    return rows.select_columns(spec.output_indices.tolist()).is_empty


def find_incomplete_runs(spec: ModelSpec, rows: Observations) -> np.ndarray:
    return np.isnan(fill_unknown_blocks(spec, rows)).any(1)


def find_copied_runs(spec: ModelSpec, rows: Observations) -> np.ndarray:
    """The rows that repeat an earlier one exactly, if those are too many to be chance ties.

    As replicates they would show that there is no noise.
    """
    cells = pd.DataFrame(rows.values)
    is_copy = cells.duplicated().to_numpy() & ~np.isnan(rows.values[:, spec.output_indices]).all(1)
    if not is_copy.any():
        return is_copy
    distinct = cells[~is_copy]
    replicate_count = distinct.duplicated(spec.input_indices.tolist()).sum()
    value_count = distinct[spec.output_indices].nunique().max()
    is_precise = value_count >= _MIN_DISTINCT_FRACTION * len(distinct)
    return is_copy & (is_precise and is_copy.sum() > replicate_count)
