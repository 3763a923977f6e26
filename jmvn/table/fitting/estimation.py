"""From a `ModelSpec` and its rows to a `FittedState`, in closed form where there is one."""

import jax
import numpy as np

from jmvn.conjugate.summary import Summary, make_empty_summary, pool_summaries, summarize_in_blocks
from jmvn.foundations.errors import ConvergenceError, InputError
from jmvn.foundations.pytree import index_tree
from jmvn.io.column_names import quote_text
from jmvn.table.fitted_state import FittedState
from jmvn.table.fitting.repeated_rows import downweight_repeated_rows
from jmvn.table.host import iterate_chunks, pad_rows, to_numpy
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import Observations
lazy from jmvn.table.fitting.sampler import sample_summaries

_MIN_ROWS = 3  # with fewer, a prediction has no standard deviation
_MIN_EFFECTIVE_DRAWS = 20


def fit_observations(spec: ModelSpec, rows: Observations) -> FittedState:
    data_range = rows.compute_data_range()
    _check_rows(spec, rows, data_range)
    rows = downweight_repeated_rows(spec, rows)
    if has_closed_form(spec, rows):
        return check_posterior(
            FittedState(spec, summarize_rows(rows, spec.components), data_range, rows)
        )
    summaries, sampling = sample_summaries(spec, rows)
    return check_posterior(FittedState(spec, summaries, data_range, rows, sampling))


def has_closed_form(spec: ModelSpec, rows: Observations) -> bool:
    return (spec.components == 1 or rows.labels is not None) and rows.is_complete()


def summarize_rows(rows: Observations, components: int) -> Summary:
    """The summary of each label's rows, as a state's single draw."""
    dim = rows.values.shape[1]
    total = make_empty_summary((components,), dim, float)
    for chunk, indices in iterate_chunks(len(rows), dim, min_length=256):
        block = rows[chunk]
        labels = np.zeros(len(block), int) if block.labels is None else block.labels
        arrays = (pad_rows(array, len(indices)) for array in (block.values, labels, block.counts))
        total = _add_rows(total, *arrays)
    return index_tree(to_numpy(total), None)


@jax.jit
def _add_rows(total: Summary, x: jax.Array, labels: jax.Array, weights: jax.Array) -> Summary:
    responsibilities = (labels == np.arange(len(total.count))[:, None]) * weights
    return pool_summaries(total, summarize_in_blocks(x, responsibilities))


def check_posterior(state: FittedState) -> FittedState:
    """Return `state`, or raise if its posterior is not finite or has too few effective draws."""
    ensemble = state.ensemble
    arrays = ensemble.posteriors.components.lower, ensemble.log_weights
    if not all(np.isfinite(np.asarray(array)).all() for array in arrays):
        raise InputError(
            "The posterior cannot be computed in float64: the prior is on a very different scale "
            "from the table. Check its units."
        )
    if state.sampling and 1 / np.exp(2 * ensemble.log_weights).sum() < _MIN_EFFECTIVE_DRAWS:
        raise ConvergenceError(
            "The prior is too far from the data to impute the missing values reliably. "
            "Check its units, widen it, or omit the incomplete rows."
        )
    return state


def check_magnitudes(spec: ModelSpec, data_range: np.ndarray) -> None:
    for column in np.flatnonzero(np.abs(data_range).max(0) > 1e140)[:1]:
        raise InputError(f"Column {quote_text(spec.columns[column])} exceeds 1e140. Rescale it.")


def _check_rows(spec: ModelSpec, rows: Observations, data_range: np.ndarray) -> None:
    check_magnitudes(spec, data_range)
    if spec.prior is not None:
        for column in np.flatnonzero(np.isnan(data_range[0]))[:1]:
            raise InputError(f"Column {quote_text(spec.columns[column])} is empty. Leave it out.")
        return
    min_count = _MIN_ROWS + spec.components - 1
    if (count := rows.counts.sum()) < min_count:
        actual = f"{count:g}" if rows.weights is None else f"weights that sum to {count:g}"
        raise InputError(
            f"The table has too few rows: it needs {min_count}, and has {actual}. "
            "Add rows, or give an earlier model as the prior."
        )
    for column in np.flatnonzero(~(data_range[1] - data_range[0] > 1e-140))[:1]:
        raise InputError(
            f"Column {quote_text(spec.columns[column])} does not vary in the rows with positive "
            "weight, or its values are too small. Leave it out, or rescale it."
        )
