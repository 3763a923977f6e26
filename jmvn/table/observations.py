"""Rows on the scale that a model works in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np

from jmvn.foundations.errors import InputError
from jmvn.io.column_names import quote_text
from jmvn.io.identifiability import explain_unidentified
from jmvn.io.reader import NumericTable

UNKNOWN_LABEL = -1  # the label of a row whose component is not known
SYNTHETIC_INDEX = -1  # the index of a row that was synthesized from a summary


@dataclass(frozen=True)
class Observations:
    """Cells, and what else is known of each row.

    Attributes:
        values: shape (n, d); NaN where a cell is missing or censored.
        lower_bounds, upper_bounds: of the censored cells, and infinite elsewhere. May be None if
            no cell is censored.
        index: each row's identifier in the user's table.
    """

    values: np.ndarray
    index: np.ndarray
    lower_bounds: np.ndarray | None = None
    upper_bounds: np.ndarray | None = None
    weights: np.ndarray | None = None
    labels: np.ndarray | None = None

    @staticmethod
    def from_table(table: NumericTable, columns: Sequence[str], log: Sequence[str]) -> Observations:
        """A table's cells under the model's `columns`. One that it lacks is wholly missing."""

        def arrange_columns(cells: np.ndarray, fill_value: float) -> np.ndarray:
            if table.columns == tuple(columns):
                return cells
            result = np.full((len(cells), len(columns)), fill_value)
            result[:, [columns.index(name) for name in table.columns]] = cells
            return result

        bounds = map(arrange_columns, table.bounds or (), (-np.inf, np.inf), strict=False)
        rows = Observations(arrange_columns(table.values, np.nan), table.rows, *bounds)
        return rows.take_logs(columns, log)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, selection: slice | np.ndarray) -> Observations:
        return Observations(**jax.tree.map(lambda array: array[selection], vars(self)))

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        if self.lower_bounds is None or self.upper_bounds is None:
            return np.full(self.values.shape, -np.inf), np.full(self.values.shape, np.inf)
        return self.lower_bounds, self.upper_bounds

    @property
    def censored(self) -> np.ndarray:
        if self.lower_bounds is None or self.upper_bounds is None:
            return np.zeros(self.values.shape, bool)
        return np.isfinite(self.lower_bounds) | np.isfinite(self.upper_bounds)

    @property
    def is_empty(self) -> np.ndarray:
        """Whether each row has neither an exact nor a censored cell."""
        return (np.isnan(self.values) & ~self.censored).all(1)

    @property
    def counts(self) -> np.ndarray:
        return np.broadcast_to(1.0, len(self)) if self.weights is None else self.weights

    @property
    def is_synthetic(self) -> np.ndarray:
        return self.index == SYNTHETIC_INDEX

    def is_complete(self) -> bool:
        has_unknown_label = self.labels is not None and (self.labels == UNKNOWN_LABEL).any()
        return not (has_unknown_label or np.isnan(self.values.min()))

    def replace_values(self, values: np.ndarray) -> Observations:
        """The rows with other `values`. A cell that is now exact loses its bounds."""
        is_exact, (low, high) = ~np.isnan(values), self.bounds
        low, high = np.where(is_exact, -np.inf, low), np.where(is_exact, np.inf, high)
        return replace(self, values=values, lower_bounds=low, upper_bounds=high)

    def select_columns(self, columns: Sequence[int]) -> Observations:
        cells = {name: getattr(self, name) for name in ("values", "lower_bounds", "upper_bounds")}
        return replace(self, **jax.tree.map(lambda array: array[:, columns], cells))

    def compute_data_range(self) -> np.ndarray:
        """The minimum and the maximum of each column's values and finite bounds: shape (2, d)."""
        cells = self.values
        if self.lower_bounds is not None:
            bounds = np.concatenate(self.bounds)
            cells = np.concatenate([cells, np.where(np.isfinite(bounds), bounds, np.nan)])
        return np.stack([np.fmin.reduce(cells), np.fmax.reduce(cells)])

    def find_unidentified(self) -> dict[int, str]:
        """The columns with censored cells that determine no variance, and the reason for each."""
        if self.lower_bounds is None:
            return {}
        arrays = self.values, *self.bounds
        return {
            column: reason
            for column in np.flatnonzero(self.censored.any(0)).tolist()
            if (reason := explain_unidentified(*(array[:, column] for array in arrays)))
        }

    def concatenate(self, other: Observations) -> Observations:
        both = self, other
        lower_bounds = upper_bounds = weights = labels = None
        if self.lower_bounds is not None or other.lower_bounds is not None:
            lower_bounds, upper_bounds = np.concatenate([self.bounds, other.bounds], 1)
        if self.weights is not None or other.weights is not None:
            weights = np.concatenate([self.counts, other.counts])
        if self.labels is not None and other.labels is not None:
            labels = np.concatenate([self.labels, other.labels])
        values = np.concatenate([rows.values for rows in both])
        index = np.where(
            np.concatenate([rows.is_synthetic for rows in both]),
            SYNTHETIC_INDEX,
            np.arange(len(values)),
        )
        return Observations(values, index, lower_bounds, upper_bounds, weights, labels)

    def take_logs(self, columns: Sequence[str], log: Sequence[str]) -> Observations:
        """The same rows, with the columns `log` on a log scale."""
        if not log:
            return self
        is_log = np.isin(columns, log)
        lower_bounds, upper_bounds = self.bounds
        for row, column in np.argwhere(is_log & ((self.values <= 0) | (upper_bounds <= 0)))[
            :1
        ].tolist():
            raise InputError(
                f"Column {quote_text(columns[column])} is on a log scale, but row "
                f"{self.index[row]} is not positive. Correct it, or write a detection limit such "
                "as <0.05."
            )

        def take_log(cells: np.ndarray) -> np.ndarray:
            with np.errstate(divide="ignore"):
                return np.where(is_log, np.log(np.maximum(cells, 0)), cells)

        if self.lower_bounds is None:
            return replace(self, values=take_log(self.values))
        return replace(
            self,
            values=take_log(self.values),
            lower_bounds=take_log(lower_bounds),
            upper_bounds=take_log(upper_bounds),
        )
