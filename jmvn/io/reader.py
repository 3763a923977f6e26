"""Choosing a raw table's numeric columns, and reading them into one array."""

import functools
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from jmvn.foundations.errors import InputError
from jmvn.io.cell_parser import Range, is_missing
from jmvn.io.column_names import format_list, match_column
from jmvn.io.column_parser import NumericColumn, read_column
from jmvn.io.identifiability import build_unusable_error, explain_unidentified
from jmvn.io.raw_table import RawTable
from jmvn.io.sources import open_table

_MIN_PARALLEL_ROWS = 100_000
_INDEX_NAME = re.compile(r"|Unnamed: 0|__index_level_\d+__")  # as pandas and Arrow write them
_IDENTIFIER_NAME = re.compile(r"(.*[\W_])?(?i:id)|.*[a-z]I[Dd]")
# These also name quantities, such as a cetane number, so their values must be consecutive.
_COUNTER_NAME = re.compile(
    r"(.*[\W_])?(#|(no|nr|num|number|index|order|run|row|obs|sample|trial)\.?|.*[编序]号)", re.I
)


@dataclass(frozen=True)
class NumericTable:
    """The numeric part of a user's table.

    Attributes:
        columns: The names of the numeric columns that were kept.
        values: Shape (n, d), float64. NaN where a cell is missing or is a range.
        bounds: None unless some cell is a range. Then (lower, upper), each of shape (n, d), with
            the range's bounds at range cells and -inf and +inf everywhere else.
        rows: Each row's line number in a file or sheet, or its label or index.
        set_aside: The reason why each of the other columns was left out.
        source: The raw table, of which the rows `source_indices` were kept.
    """

    columns: tuple[str, ...]
    values: np.ndarray
    bounds: tuple[np.ndarray, ...] | None
    rows: np.ndarray
    set_aside: dict[str, str]
    source: RawTable
    source_indices: np.ndarray | slice


def read_table(
    source: Any,
    *,
    columns: Sequence[str] | None = None,
    extras: Sequence[str] = (),
    keep_constant: bool = False,
    keep_empty_rows: bool = False,
) -> NumericTable:
    """Read the numbers of anything that `open_table` takes.

    Args:
        source: The table, or the path of a text or xlsx file.
        columns: The columns to keep, in order. By default, every numeric one not in `extras`.
        extras: Columns with another role, such as labels or weights.
        keep_constant: Keep constant and empty columns, as a table of queries needs.
        keep_empty_rows: Keep rows with nothing in them. A file's blank lines are never kept.

    >>> table = read_table({"dose": [1, 2, "<0.5"], "site": ["a", "b", "a"]})
    >>> table.columns, table.set_aside
    (('dose',), {'site': 'text'})
    """
    raw = open_table(source)
    if not raw.names or not len(raw.rows):
        raise InputError("The table is empty. It needs at least one column and one row.")
    excluded = {find_column_index(raw, name) for name in extras}
    if columns is None:
        indices = [index for index in range(len(raw.names)) if index not in excluded]
    else:
        indices = [find_column_index(raw, name) for name in columns]
    read = functools.partial(_read_usable_column, raw, keep_constant, columns is None)
    buffer = np.empty((len(indices), len(raw.rows)))
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        map_function = pool.map if len(raw.rows) > _MIN_PARALLEL_ROWS else map
        results = [*map_function(read, indices, buffer)]
    names, set_aside = [], {}
    column_ranges: list[dict[int, Range]] = []
    for index, result in zip(indices, results, strict=True):
        if isinstance(result, NumericColumn):
            buffer[len(column_ranges)] = result.values  # a no-op until a column has been set aside
            names.append(raw.names[index])
            column_ranges.append(result.ranges)
        elif columns is not None:
            raise build_unusable_error(raw.names[index], result)
        elif raw.names[index] or result != "empty":
            set_aside[raw.names[index] or f"column {index + 1}"] = result
    for name, count in Counter(raw.names if columns is None else names).items():
        if count > 1 and name in names:
            subject = "The table" if columns is None else "columns"
            raise InputError(f"{subject} has {format_list([name])} more than once. Keep one.")
    if not column_ranges and columns is None and not keep_constant:
        reasons = [f"{name}: {reason}" for name, reason in set_aside.items()]
        raise InputError(
            f"The table has no column of numbers that vary (set aside: {format_list(reasons)}). "
            "It needs at least one, with two rows or more."
        )
    values = buffer[: len(column_ranges)].T
    rows = slice(None) if keep_empty_rows else _find_nonempty_rows(raw, values)
    bounds = (
        tuple(_build_bounds(column_ranges, len(raw.rows))[:, rows]) if any(column_ranges) else None
    )
    return NumericTable(tuple(names), values[rows], bounds, raw.rows[rows], set_aside, raw, rows)


def find_column_index(raw: RawTable, name: str) -> int:
    name = match_column(name, [*dict.fromkeys(filter(None, raw.names))])
    if raw.names.count(name) > 1:
        raise InputError(f"The table has {format_list([name])} more than once. Rename one.")
    return raw.names.index(name)


def explain_identifier(name: str, values: np.ndarray) -> str | None:
    """Why a column of numbers identifies rows and does not measure them, or None."""
    is_date = 19000101 <= values[0] <= 21001231
    is_identifier, is_index = _IDENTIFIER_NAME.fullmatch(name), _INDEX_NAME.fullmatch(name)
    if not (is_date or is_identifier or is_index or _COUNTER_NAME.fullmatch(name)):
        return None
    values = values[~np.isnan(values)]  # an empty row, or one of units, has no number
    if len(values) < 2 or (values != np.round(values)).any():
        return None
    year, month, day = values // 10**4, values // 100 % 100, values % 100
    if ((abs(year - 2000) <= 100) & (abs(month - 6.5) < 6) & (abs(day - 16) < 16)).all():
        return "dates"
    is_distinct = len(np.unique(values)) == len(values)
    is_consecutive = np.ptp(values) == len(values) - 1 and not is_date
    return (
        "row numbers" if is_index or (is_distinct and (is_identifier or is_consecutive)) else None
    )


def _read_usable_column(
    raw: RawTable, keep_constant: bool, is_automatic: bool, index: int, output: np.ndarray
) -> NumericColumn | str:
    """A column that can be modeled, with its values in `output`, or the reason why it cannot."""
    column, name = read_column(raw, index), raw.names[index]
    if isinstance(column, str):
        return column
    output[:] = column.values
    column = NumericColumn(output, column.ranges)
    minimum, maximum = np.fmin.reduce(column.values), np.fmax.reduce(column.values)
    if math.isinf(minimum) or math.isinf(maximum):
        raise InputError(
            f"{raw.describe_cell(int(np.isinf(column.values).argmax()), index)}, "
            "which is infinite. Correct it, empty it, or write a range such as >1000."
        )
    may_be_index = name or not any(raw.names[:index])
    if is_automatic and may_be_index and (reason := explain_identifier(name, column.values)):
        return reason
    if minimum < maximum and not name:
        raise InputError(
            f"Column {index + 1} holds numbers but has no name. Name it in the header."
        )
    if (keep_constant and name) or minimum < maximum:
        return column
    if not column.ranges:
        return "constant" if minimum == maximum else "empty"
    bounds = _build_bounds([column.ranges], len(output))[..., 0]
    return explain_unidentified(output, *bounds) or column


def _build_bounds(column_ranges: list[dict[int, Range]], row_count: int) -> np.ndarray:
    bounds = np.full((row_count, len(column_ranges), 2), (-np.inf, np.inf))
    for index, ranges in enumerate(column_ranges):
        bounds[list(ranges), index] = np.reshape([*ranges.values()], (-1, 2))
    return np.moveaxis(bounds, -1, 0)


def _find_nonempty_rows(raw: RawTable, values: np.ndarray) -> np.ndarray | slice:
    empty_rows = np.flatnonzero(np.isnan(values[:, :1]).all(axis=1))
    for column in raw.columns if len(empty_rows) else ():
        cells = np.asarray(column.take(empty_rows)).tolist()
        empty_rows = empty_rows[np.fromiter(map(is_missing, cells), bool, len(cells))]
    if len(empty_rows) == len(values):
        raise InputError("Every row of the table is empty. It needs at least one with a value.")
    return np.delete(np.arange(len(values)), empty_rows) if len(empty_rows) else slice(None)
