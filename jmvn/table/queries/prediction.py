"""The mean, sd, median, interval and modes of each requested cell."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import chex
import jax
import numpy as np
import pandas as pd

from jmvn.distributions.marginals import Marginals, compute_marginals, summarize_marginals
from jmvn.distributions.modes import find_modes_of_draws
from jmvn.foundations.errors import InputError
from jmvn.io.column_names import quote_text
from jmvn.mixtures.conditioning import Condition, apply_condition
from jmvn.mixtures.extrapolation import compute_typical_weight
from jmvn.table.fitted_state import FittedState, Predictive
from jmvn.table.host import check_level, map_rows
from jmvn.table.observations import Observations
from jmvn.table.queries.conditions import map_queries
from jmvn.table.queries.extrapolation import flag_extrapolation
from jmvn.table.states import ModelState
from jmvn.table.surface.state import SurfaceState
lazy from jmvn.table.queries.censoring import compute_lognormal_moments
lazy from jmvn.table.queries.sampling import draw_rows
lazy from jmvn.table.surface.prediction import summarize_queries

_DRAW_COUNT = 16384  # for a query with a range
_MAX_BATCH_CELLS = 2**22
_STATISTIC_COUNT = 5  # mean, sd, median, lower and upper
# Draws give a log column's moments if its upper limit is within this many sd of its mean,
_MAX_LIMIT_DISTANCE = 10
# or if its logarithm's sd is below this, where the exponential is nearly linear.
_MAX_LINEAR_SD = 0.01


def predict_targets(
    state: ModelState, queries: Observations, targets: Sequence[str] | None, level: float
) -> pd.DataFrame:
    """The frame of `Model.predict`. A target's own value in a query is ignored."""
    dim = len(state.spec.columns)
    if targets is None:
        is_requested, columns = np.isnan(queries.values), np.arange(len(state.spec.numeric_columns))
    else:
        columns = np.array(state.spec.get_column_indices(targets), int)
        if len(set(columns.tolist())) < len(columns):
            raise InputError("targets names a column twice. Name each once.")
        for column in columns[state.spec.is_categorical[columns]][:1]:
            raise InputError(
                f"Column {quote_text(state.spec.columns[column])} is categorical, so it has no "
                "mean or interval. Use sample to see its levels."
            )
        is_target = np.isin(np.arange(dim), columns)
        queries = replace(queries, values=np.where(is_target, np.nan, queries.values))
        is_requested = np.broadcast_to(is_target, queries.values.shape)
    rows, target_indices = np.nonzero(is_requested[:, columns])
    if not len(rows):
        raise InputError("Every column is given, so nothing is left to predict. Name the targets.")
    return predict_cells(state, queries, rows, columns[target_indices], level)


def predict_cells(
    state: ModelState,
    queries: Observations,
    rows: np.ndarray,
    columns: np.ndarray,
    level: float,
    draw_count: int = _DRAW_COUNT,
) -> pd.DataFrame:
    """The predictions of the cells at the indices `rows`, which are ascending, and `columns`."""
    spec, tail = state.spec, (1 - check_level(level)) / 2
    probabilities = np.array([0.5, tail, 1 - tail])
    if isinstance(state, SurfaceState):
        statistics = summarize_queries(state, queries, probabilities)[rows, columns]
        modes, weight_bounds = np.empty((len(rows), 1)), None
    else:
        statistics, modes, weight_bounds = _predict_given_values(
            state, queries, rows, columns, probabilities
        )
    for row in np.flatnonzero(queries.censored[:, spec.output_indices].any(1)).tolist():
        cells = slice(*np.searchsorted(rows, [row, row + 1]))
        if cells.start < cells.stop:
            statistics[cells], modes[cells] = _predict_given_ranges(
                state, queries, row, columns[cells], probabilities, draw_count
            )
    median, lower_bounds, upper_bounds = spec.to_table_units(statistics[:, 2:].T, columns)
    for cell in np.flatnonzero(np.isnan(median))[:1]:
        raise InputError(
            f"The values given in row {quote_text(queries.index[rows[cell]])} are too large to "
            "use. Check their units."
        )
    result = {
        "row": queries.index[rows],
        "target": np.array(spec.columns, object)[columns],
        "mean": statistics[:, 0],
        "sd": statistics[:, 1],
        "median": median,
        "lower": lower_bounds,
        "upper": upper_bounds,
        "extrapolated": flag_extrapolation(state, queries, weight_bounds)[rows],
    }
    if spec.components > 1:
        padded_modes = spec.to_table_units(modes.T, columns).T.tolist()
        result["modes"] = [tuple(mode for mode in each if mode == mode) for each in padded_modes]
    return pd.DataFrame(result, copy=False)


def _predict_given_values(
    state: FittedState,
    queries: Observations,
    rows: np.ndarray,
    columns: np.ndarray,
    probabilities: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's statistics and modes, ignoring ranges, and each query's `weight_bounds`."""
    spec = state.spec
    statistics = np.empty((len(rows), _STATISTIC_COUNT))
    modes = np.empty((len(rows), spec.components))
    weight_bounds = np.empty(len(queries))
    batch_size = max(_MAX_BATCH_CELLS // state.summaries.mean.size, 1)
    for start in range(0, len(queries), batch_size):
        batch = slice(start, start + batch_size)
        (log_weights, df, loc, scale), weight_bounds[batch] = map_queries(
            state, queries[batch], _condition_marginals
        )
        cells = slice(*np.searchsorted(rows, [batch.start, batch.stop]))
        row, column = rows[cells] - start, columns[cells]
        if len(row):
            marginals = Marginals(log_weights[row], df[row], loc[row, column], scale[row, column])
            statistics[cells], modes[cells] = _summarize_by_df(
                marginals, spec.is_log[column], probabilities, spec.components
            )
    return statistics, modes, weight_bounds


@jax.jit
def _condition_marginals(dist: Predictive, condition: Condition) -> tuple[Marginals, jax.Array]:
    """One program for both results, which share a factorization."""
    marginals = compute_marginals(apply_condition(dist, condition))
    return marginals, compute_typical_weight(dist, condition)


def _summarize_by_df(
    marginals: Marginals, is_log: np.ndarray, probabilities: np.ndarray, max_modes: int
) -> tuple[np.ndarray, np.ndarray]:
    """`summarize_marginals`, for each group of cells with the same df and standard quantiles."""
    log_weights, dfs, loc, scale = marginals
    statistics = np.empty((len(is_log), _STATISTIC_COUNT))
    modes = np.empty((len(is_log), max_modes))
    for first_df in np.unique(dfs[:, 0]):
        group = np.flatnonzero(dfs[:, 0] == first_df)
        df = dfs[group[0]]
        statistics[group], modes[group] = map_rows(
            functools.partial(_summarize_chunk, probabilities, df, max_modes=max_modes),
            *(array[group] for array in (log_weights, loc, scale, is_log)),
            width=16 * len(df),
            min_length=16 if len(df) == 1 else 1,
        )
    return statistics, modes


@functools.partial(jax.jit, static_argnames="max_modes")
def _summarize_chunk(
    probabilities: jax.Array, df: jax.Array, *per_cell: jax.Array, max_modes: int
) -> tuple[jax.Array, jax.Array]:
    log_weights, loc, scale, is_log = per_cell
    marginals = Marginals(log_weights, df, loc, scale)
    return summarize_marginals(marginals, is_log, probabilities, max_modes)


def _predict_given_ranges(
    state: ModelState,
    queries: Observations,
    row: int,
    columns: np.ndarray,
    probabilities: np.ndarray,
    draw_count: int,
) -> tuple[np.ndarray, chex.Numeric]:
    """The statistics and modes of some `columns` of a row that has ranges, from draws."""
    spec, query = state.spec, queries[row : row + 1]
    draws = draw_rows(state, query, draw_count, spec.seed, row)[:, columns]
    values = spec.to_table_units(draws, columns)
    upper_bounds = spec.to_table_units(query.bounds[1][0, columns], columns)
    with np.errstate(over="ignore", invalid="ignore"):
        mean, sd = values.mean(0), values.std(0)
        is_bounded = np.isfinite(sd) & (upper_bounds - mean < _MAX_LIMIT_DISTANCE * sd)
    # With no upper limit nearby, a few extreme draws would decide the mean of an exponential.
    needs_integral = spec.is_log[columns] & ~is_bounded & (draws.std(0) > _MAX_LINEAR_SD)
    for index in np.flatnonzero(needs_integral):
        if isinstance(state, SurfaceState):
            center, variance = draws[:, index].mean(), draws[:, index].var()
            mean[index] = np.exp(center + variance / 2)
            sd[index] = mean[index] * np.sqrt(np.expm1(variance))
        else:
            mean[index], sd[index] = compute_lognormal_moments(state, queries, row, columns[index])
    statistics = np.vstack([mean, sd, np.quantile(draws, probabilities, 0)]).T
    return statistics, find_modes_of_draws(draws, spec.components)
