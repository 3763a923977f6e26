"""A table's cells before they are read as numbers, and the limits on its size."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jmvn.foundations.errors import InputError
from jmvn.io.cell_parser import infer_decimal_mark
from jmvn.io.column_names import quote_text

MAX_ROWS = 100_000_000
MAX_COLUMNS = 5_000
SAMPLE_SIZE = 200  # rows that decide a table's layout, and what kind each column is


@dataclass(frozen=True)
class RawTable:
    """Named columns of cells as they were written: the common form of every source."""

    names: list[str]  # empty where a column has no name
    columns: list[Any]  # NumPy arrays or, from a text file, Arrow strings
    rows: np.ndarray  # line numbers, or row labels
    separator: str | None = None  # of a text file
    decimal: str | None = None  # the mark from the `decimal` argument
    has_row_names: bool = False  # quoted, as R writes them with no cell in the header
    frame: Any = None  # the pandas frame that the table came from

    @functools.cached_property
    def evident_decimal(self) -> str | None:
        """The decimal mark that the first rows determine."""
        return infer_decimal_mark(cell for row in self.get_rows(0, SAMPLE_SIZE) for cell in row)

    def get_rows(self, start: int, stop: int | None = None) -> list[tuple[Any, ...]]:
        return list(zip(*(np.asarray(c[start:stop]).tolist() for c in self.columns), strict=True))

    def select_rows(self, start: int, stop: int | None = None) -> RawTable:
        columns = [column[start:stop] for column in self.columns]
        return replace(self, columns=columns, rows=self.rows[start:stop])

    def describe_cell(self, row: int, column: int) -> str:
        """The opening of a message about one cell."""
        name = quote_text(self.names[column]) if self.names[column] else column + 1
        label, noun = self.rows[row], "line" if self.separator else "row"
        label = label if isinstance(label, int | np.integer) else quote_text(label)
        return f"Column {name}, {noun} {label}, holds {quote_text(self.columns[column][row])}"


def check_size(row_count: int, column_count: int) -> None:
    """Raise `InputError` if a table exceeds `MAX_ROWS` or `MAX_COLUMNS`."""
    if row_count > MAX_ROWS:
        raise InputError(f"The table has more than {MAX_ROWS:,} rows. Use a sample of them.")
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"The table has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Keep fewer, or transpose it if each column is an observation."
        )
