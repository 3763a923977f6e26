"""Imputing a table's missing and censored cells."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
import pandas as pd

from jmvn.conjugate.ensemble import PosteriorEnsemble
from jmvn.distributions.mixture import Mixture
from jmvn.foundations.arguments import check_positive_int
from jmvn.foundations.errors import InputError
from jmvn.mixtures.conditioning import Condition, apply_condition
from jmvn.table.host import derive_key, with_float64
from jmvn.table.ingestion import find_column, open_table_for_model
from jmvn.table.queries.conditions import map_queries, read_queries
from jmvn.table.queries.prediction import predict_cells
from jmvn.table.queries.sampling import MAX_CELLS, draw_rows
from jmvn.table.states import ModelState
from jmvn.table.surface.state import SurfaceState
lazy from jmvn.table.surface.sampling import complete_runs

_sample_parameters = jax.jit(PosteriorEnsemble.sample_parameters)


class Imputation:
    """A table with its missing and censored cells imputed: the result of `Model.impute`.

    Categorical columns, and those that the model does not have, pass through unchanged.

    Attributes:
        table: the completed table.
        cells: a row for each imputed cell, with its uncertainty.

    Example:
        >>> import jmvn
        >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
        >>> imputation = model.impute({"dose": [2.5], "effect": [None]})
        >>> print(f"{imputation.table['effect'][0]:.1f}")
        5.0
    """

    def __init__(self, state: ModelState, source: Any, level: float) -> None:
        self._state, self._level = state, level
        self._raw = open_table_for_model(state.spec, source)
        self._queries = read_queries(state.spec, self._raw, strict=False)
        self._missing_indices = np.nonzero(
            np.isnan(self._queries.values) & ~state.spec.is_categorical
        )

    @functools.cached_property
    @with_float64
    def cells(self) -> pd.DataFrame:
        """A row for each imputed cell, with the columns that `Model.predict` gives."""
        rows, columns = self._missing_indices
        return predict_cells(self._state, self._queries, rows, columns, self._level)

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """The table with each imputed cell set to its mean or, on a log scale, its median."""
        is_log = self.cells["target"].isin(self._state.spec.log)
        return self._complete_table(np.where(is_log, self.cells["median"], self.cells["mean"]))

    @with_float64
    def draws(self, count: int, seed: int = 0) -> list[pd.DataFrame]:
        """Draw completed tables, for multiple imputation.

        Args:
            count: the number of tables. Each has its own draw of the model's parameters.
            seed: the same seed gives the same tables.

        Returns:
            `count` data frames, each like `table`.

        Raises:
            InputError: if `count` is not a positive integer or is too large, or `seed` is invalid.
            ConvergenceError: if a row's ranges are too improbable to sample from.

        Example:
            >>> import jmvn
            >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> first, second = model.impute({"dose": [2.5], "effect": [None]}).draws(2)
            >>> print(first["dose"][0], first["effect"][0] == second["effect"][0])
            2.5 False
        """
        cell_count = self._queries.values.size
        if check_positive_int(count, "count") * cell_count > MAX_CELLS:
            raise InputError(
                f"count={count} with {cell_count:,} cells in each table exceeds the limit of "
                f"{MAX_CELLS:,} cells. Reduce count."
            )
        return [self._draw_table(seed, table_index) for table_index in range(count)]

    def _draw_table(self, seed: int, table_index: int) -> pd.DataFrame:
        state, queries, key = self._state, self._queries, derive_key(seed, table_index)
        row_keys = np.random.SeedSequence(key).generate_state(2 * len(queries)).reshape(-1, 2)
        if isinstance(state, SurfaceState):
            values = complete_runs(state, queries, key, row_keys)
        else:
            dist = _sample_parameters(state.ensemble, key)
            values = np.array(map_queries(state, queries, _sample_chunk, row_keys, dist=dist))
            for row in np.flatnonzero(queries.censored.any(1)).tolist():
                query = queries[row : row + 1]
                values[row] = draw_rows(state, query, 1, seed, table_index, row, dist=dist)
        return self._complete_table(state.spec.to_table_units(values)[self._missing_indices])

    def _complete_table(self, imputed_values: np.ndarray) -> pd.DataFrame:
        raw, spec = self._raw, self._state.spec
        # Read again without logs, so that the observed cells keep every digit.
        values = read_queries(dataclasses.replace(spec, log=()), raw, strict=False).values.copy()
        values[self._missing_indices] = imputed_values
        if raw.frame is None:
            frame = pd.DataFrame(dict(enumerate(map(np.asarray, raw.columns))), raw.rows)
            frame.columns = [name or f"Unnamed: {index}" for index, name in enumerate(raw.names)]
        else:
            frame = raw.frame.copy()
        imputed_columns = set(self._missing_indices[1].tolist())
        for column, (name, cells) in enumerate(zip(spec.numeric_columns, values.T, strict=False)):
            if (spelling := find_column(name, raw)) is None:
                frame[name] = cells
                continue
            index = raw.names.index(spelling)
            dtype = frame.dtypes.iloc[index]
            if column in imputed_columns:
                frame.isetitem(index, pd.array(cells, _choose_float_dtype(dtype)))
            elif dtype.kind not in "biuf":
                is_integer = (cells % 1 == 0).all() and abs(cells).max() < 2**53
                frame.isetitem(index, cells.astype(int) if is_integer else cells)
        return frame


def _choose_float_dtype(dtype: Any) -> Any:
    """`dtype` if it can hold imputed values, or else the nearest one that can."""
    if dtype.kind == "f":
        return dtype
    return "Float64" if dtype.kind in "biu" and not isinstance(dtype, np.dtype) else np.float64


@jax.jit
def _sample_chunk(dist: Mixture, condition: Condition, row_keys: jax.Array) -> jax.Array:
    """One draw for each row of a chunk, from the key of its first row."""
    return apply_condition(dist, condition).sample(row_keys[0])
