"""Whether two models contain the same observations, as opposed to replicates with equal values."""

import math

import numpy as np
import pandas as pd

from jmvn.foundations.errors import InputError
from jmvn.table.observations import Observations

_SIGNIFICANCE_LEVEL = 1e-4


def count_shared_rows(first: Observations, second: Observations, residual_sd: np.ndarray) -> int:
    """How many rows occur in both, or 0 if independent rows could coincide that often.

    All columns but one may be set by a common design, so only the most precise counts as evidence.

    Args:
        first, second: rows with the same columns and label numbering.
        residual_sd: each column's standard deviation given the others.
    """
    split = len(first)
    rows = first.concatenate(second)
    keys = _hash_rows(rows)
    is_shared = pd.Series(keys[:split]).isin(keys[split:]).to_numpy()
    if not is_shared.any():
        return 0
    # Synthetic rows coincide only if they come from one summary.
    if (is_shared & first.is_synthetic).sum() > 1:
        return int(is_shared.sum())

    distinct = rows.values[~pd.Series(keys).duplicated().to_numpy() & ~rows.is_synthetic]
    resolutions = np.array([_estimate_resolution(column) for column in distinct.T])
    # The probability that two independent normal values round to the same number.
    tie_probabilities = np.minimum(resolutions / (2 * math.sqrt(math.pi) * residual_sd), 1)
    column = int(tie_probabilities.argmin())
    # A value that is frequent, such as zero or a missing cell, ties more often than that.
    frequencies = (_count_occurrences(first.values[:, column], distinct[:, column]) - 1) / len(rows)
    tie_probability = np.maximum(tie_probabilities[column], frequencies)

    other_keys = _hash_rows(
        rows.select_columns(np.delete(np.arange(len(resolutions)), column).tolist())
    )
    candidate_counts = _count_occurrences(other_keys[:split], other_keys[split:])
    is_distinct = ~pd.Series(keys[:split]).duplicated().to_numpy()
    expected = np.minimum(tie_probability * candidate_counts, 1)[is_distinct].sum()
    observed = (is_shared & is_distinct).sum()
    # Chernoff's bound on the upper tail of a sum of independent indicators.
    log_p_value = observed - expected - observed * math.log(observed / expected)
    if observed > expected and log_p_value < math.log(_SIGNIFICANCE_LEVEL):
        return int(is_shared.sum())

    # Updates of one model start with its rows in order: a prefix detectable at any resolution.
    length = min(split, len(second))
    in_prefix = np.logical_and.accumulate(keys[:length] == keys[split : split + length])
    starts_run = np.append(True, keys[1:length] != keys[: length - 1])
    log_p_value = np.log(np.minimum(tie_probability[:length], 0.5))[in_prefix & starts_run].sum()
    return int(in_prefix.sum()) if log_p_value < math.log(_SIGNIFICANCE_LEVEL) else 0


def build_shared_rows_error(shared_count: float) -> InputError:
    return InputError(
        f"The models have {shared_count:,.10g} rows in common, which would count twice. Update "
        "one model with the rows that only the other has or, if the equal rows are independent "
        "replicates, with all of the other's rows."
    )


def _hash_rows(rows: Observations) -> np.ndarray:
    labels = np.zeros(len(rows)) if rows.labels is None else rows.labels
    bounds = () if rows.lower_bounds is None else rows.bounds
    cells = pd.DataFrame(np.column_stack([rows.values, *bounds, labels]), copy=False)
    return pd.util.hash_pandas_object(cells, index=False).to_numpy()


def _count_occurrences(queries: np.ndarray, values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    return np.searchsorted(ordered, queries, "right") - np.searchsorted(ordered, queries)


def _estimate_resolution(values: np.ndarray) -> float:
    """The spacing of the grid that the values are rounded to, or an upper estimate of it."""
    differences = np.diff(np.sort(values[~np.isnan(values)]))
    spacings = differences[differences > 0]
    if not len(spacings):
        return math.inf
    # Ties show that there is a grid, and the median ignores a few values that are off it.
    return float(np.median(spacings) if len(spacings) < len(differences) else spacings.min())
