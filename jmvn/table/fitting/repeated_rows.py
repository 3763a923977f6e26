"""Rows that were entered more than once, which must not count as evidence of an exact relation."""

from dataclasses import replace

import numpy as np

from jmvn.foundations.notices import emit_warning
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import Observations

# With more distinct rows than this for each predictor, duplicating all barely reduces coverage.
_MAX_ROWS_PER_PREDICTOR = 5
# Repeats matter once they add this fraction to the residual degrees of freedom.
_MAX_EXCESS_FRACTION = 0.25
# A column with this fraction of distinct values makes chance ties of whole rows unlikely.
_MIN_DISTINCT_FRACTION = 0.75
_MIN_EFFECTIVE_ROW_COUNT = 3


def downweight_repeated_rows(spec: ModelSpec, rows: Observations) -> Observations:
    """Merge identical rows and scale their weights, if repeats would mislead the default prior.

    A repeat lies exactly on every relation that fits its original, so it adds a residual degree of
    freedom with no residual. Afterwards the weights sum to the number of distinct rows.
    """
    if spec.prior is not None:
        return rows
    dim = rows.values.shape[1]
    max_distinct = _MAX_ROWS_PER_PREDICTOR * (dim - 1)
    # A long table is nearly always ruled out by its first rows.
    for candidate in rows[: 20 * max_distinct + 1], rows:
        first_indices, groups = _group_identical_rows(candidate)
        if len(first_indices) > max_distinct:
            return rows
    distinct, total = rows[first_indices], rows.counts.sum()
    count = max(len(distinct), _MIN_EFFECTIVE_ROW_COUNT)
    level_count = max(len(np.unique(column)) for column in distinct.values.T)
    if total - count <= max(
        _MAX_EXCESS_FRACTION * (count - dim), 1e-6
    ) or level_count < _MIN_DISTINCT_FRACTION * len(distinct):
        return rows
    emit_warning(
        f"The table's {total:g} rows hold only {len(distinct)} distinct ones, too few for "
        f"{dim} columns to tell exact repeats from an exact relation. They count as {count} rows."
    )
    weights = np.bincount(groups, rows.counts) * (count / total)
    # The sampler for missing cells and labels takes only whole numbers of repeats.
    merged = replace(distinct, weights=weights if rows.is_complete() else None)
    return merged[np.argsort(first_indices)]


def _group_identical_rows(rows: Observations) -> tuple[np.ndarray, np.ndarray]:
    """The index of each distinct row's first occurrence, and the group of every row."""
    arrays = [
        array
        for array in (rows.values, rows.lower_bounds, rows.upper_bounds, rows.labels)
        if array is not None
    ]
    cells = np.nan_to_num(np.column_stack(arrays), nan=np.inf)
    return np.unique(cells, return_index=True, return_inverse=True, axis=0)[1:]
