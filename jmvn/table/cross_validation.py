"""Checking a model's intervals on rows that it has not seen."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jmvn.foundations.arguments import check_nonnegative_int
from jmvn.foundations.errors import InputError
from jmvn.foundations.progress import track_progress
from jmvn.table.fitting.estimation import fit_observations
from jmvn.table.fitting.fit import fit
from jmvn.table.host import check_level, derive_key, with_float64
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import Observations
from jmvn.table.queries.prediction import predict_cells
from jmvn.table.queries.sampling import draw_rows
from jmvn.table.states import ModelState
from jmvn.table.surface.fitting import check_runs
from jmvn.table.surface.runs import find_copied_runs, find_planned_runs
from jmvn.table.surface.state import SurfaceState

_MAX_LEAVE_ONE_OUT_ROWS = 200
_MAX_LEAVE_ONE_OUT_RUNS = 40  # of a surface, whose refits are sampled
_DRAW_COUNT = 1024  # for a cell whose row has ranges; the error averages out over the cells


@dataclass(frozen=True)
class CrossValidation:
    """Predictions of held-out cells: the result of `cross_validate`.

    A censored cell has NaN in `observed`, and is scored on `imputed`, a draw within its bounds.
    Leaving such cells out would select on the outcome, and bias every score.

    Attributes:
        predictions: as from `Model.predict`, with the columns `observed` and `covered` added.
        level: the nominal coverage of the intervals.

    Example:
        >>> import jmvn
        >>> table = {"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]}
        >>> print(jmvn.cross_validate(table).summary[["target", "cells"]])
           target  cells
        0    dose      5
        1  effect      5
    """

    predictions: pd.DataFrame
    level: float

    @property
    def coverage(self) -> float:
        """The fraction of all held-out cells that fell inside their intervals."""
        return float(self.predictions["covered"].mean())

    @property
    def summary(self) -> pd.DataFrame:
        """For each target: the number of `cells`, their `coverage`, `rmse` and `r2`."""
        cells = self.predictions
        if "imputed" in cells:
            cells = cells.assign(observed=cells["observed"].fillna(cells["imputed"]))
        cells = cells.assign(squared_error=lambda f: (f["median"] - f["observed"]) ** 2)
        groups = cells.groupby("target", sort=False)
        squared_error = groups["squared_error"].mean()
        columns = {
            "cells": groups.size(),
            "coverage": groups["covered"].mean(),
            "rmse": np.sqrt(squared_error),
            "r2": 1 - squared_error / groups["observed"].var(ddof=0),
        }
        return pd.DataFrame(columns).reset_index()

    def __str__(self) -> str:
        table = self.summary.to_string(index=False, float_format="{:.3g}".format)
        return f"{table}\n{self.level:.0%} intervals cover {self.coverage:.0%} of held-out cells."


@with_float64
def cross_validate(
    table: Any, *, level: float = 0.9, folds: int | None = None, **fit_options: Any
) -> CrossValidation:
    """Refit without some rows, and predict each of their cells from the rest of the row.

    A response surface predicts each output from the inputs alone.

    Args:
        table: as for `fit`.
        level: the nominal coverage of the intervals.
        folds: the number of folds. By default a closed-form model of up to 200 rows, or a
            surface of up to 40, leaves out each row in turn, and any other model uses 5 folds.
        **fit_options: the keywords of `fit`.

    Returns:
        A `CrossValidation`, with each cell's prediction and the intervals' coverage.

    Raises:
        InputError: if an argument is invalid, or the table has fewer than 4 rows.
        ConvergenceError: as for `fit`.

    Example:
        >>> import jmvn
        >>> table = {"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]}
        >>> len(jmvn.cross_validate(table).predictions)
        10
    """
    check_level(level)
    state = fit(table, **fit_options).fitted_state
    rows = state.rows
    assert rows is not None
    is_surface = isinstance(state, SurfaceState)
    earlier = rows[rows.is_synthetic] if is_surface else None
    if is_surface:
        is_unscored = find_copied_runs(state.spec, rows) | find_planned_runs(state.spec, rows)
        rows = rows[~(rows.is_synthetic | is_unscored)]
    if folds is None:
        max_rows = _MAX_LEAVE_ONE_OUT_RUNS if is_surface else _MAX_LEAVE_ONE_OUT_ROWS
        folds = len(rows) if state.sampling is None and len(rows) <= max_rows else 5
    folds = min(check_nonnegative_int(folds, "folds", 2), len(rows))
    if len(rows) < 4:
        raise InputError(f"The table has too few rows to check: it needs 4, and has {len(rows)}.")
    fold_indices = np.random.default_rng(derive_key(state.spec.seed)).permutation(len(rows)) % folds
    reindexed = replace(rows, index=np.arange(len(rows)))
    frames = []
    is_slow = is_surface or state.sampling is not None or len(rows) > 10_000
    for fold in track_progress(range(folds), "Refitting", is_slow):
        training, held_out = reindexed[fold_indices != fold], reindexed[fold_indices == fold]
        if earlier is None:
            fold_state, columns = _refit_model(state.spec, training)
            held_out = held_out.select_columns(columns)
        else:
            fold_state = _refit_surface(state.spec, earlier.concatenate(training))
        frames.append(_predict_held_out_cells(fold_state, held_out, level))
    cells = pd.concat(frames).sort_values("row", kind="stable", ignore_index=True)
    return CrossValidation(cells.assign(row=rows.index[cells["row"]]), level)


def _refit_surface(spec: ModelSpec, rows: Observations) -> ModelState:
    try:
        check_runs(spec, rows)
    except InputError as error:
        raise InputError(f"The table cannot be checked once a fold is left out. {error}") from None
    return SurfaceState.from_rows(spec, rows)


def _refit_model(spec: ModelSpec, rows: Observations) -> tuple[ModelState, list[int]]:
    """Fit the remaining rows, without any column whose variance they no longer determine."""
    minimum, maximum = rows.compute_data_range()
    is_usable = minimum < maximum
    is_usable[list(rows.find_unidentified())] = False
    if spec.prior is not None:
        is_usable[:] = True
    if not is_usable.any():
        raise InputError(
            "No column varies once a fold is left out, so the table cannot be checked. Add rows."
        )
    columns = np.flatnonzero(is_usable).tolist()
    spec = replace(spec, mean_prior=spec.mean_prior and spec.mean_prior.select_columns(columns))
    spec = replace(spec, columns=tuple(spec.columns[column] for column in columns))
    return fit_observations(spec, rows.select_columns(columns)), columns


def _predict_held_out_cells(state: ModelState, rows: Observations, level: float) -> pd.DataFrame:
    """Predict each exact or censored cell from the values and ranges in the rest of its row."""
    spec = state.spec
    is_output = np.isin(np.arange(len(spec.columns)), spec.output_indices)
    row, column = np.nonzero((~np.isnan(rows.values) | rows.censored) & is_output)
    cells, queries = np.arange(len(row)), rows[row]
    hidden = (slice(None), is_output) if spec.inputs else (cells, column)
    queries.values[hidden] = np.nan
    if queries.lower_bounds is not None and queries.upper_bounds is not None:
        queries.lower_bounds[hidden], queries.upper_bounds[hidden] = -np.inf, np.inf
    predictions = predict_cells(state, queries, cells, column, level, _DRAW_COUNT)
    completed = rows.values.copy()
    for index in np.flatnonzero(rows.censored.any(1)).tolist():
        path = int(rows.index[index]), 1  # independent of the draws behind the predictions
        completed[index] = draw_rows(state, rows[index : index + 1], 1, spec.seed, *path)
    observed, scored = (
        spec.to_table_units(values[row, column], column) for values in (rows.values, completed)
    )
    covered = (predictions["lower"] <= scored) & (scored <= predictions["upper"])
    imputed = (
        {}
        if rows.lower_bounds is None
        else {"imputed": np.where(np.isnan(observed), scored, np.nan)}
    )
    return predictions.assign(observed=observed, **imputed, covered=covered)
