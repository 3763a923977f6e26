"""Reading the rows to fit: their cells, their weights and their labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
lazy import pandas as pd

from jmvn.foundations.errors import InputError
from jmvn.foundations.notices import emit_warning
from jmvn.io.cell_parser import parse_cell
from jmvn.io.column_names import format_list, match_column, quote_text
from jmvn.io.column_parser import NumericColumn, read_column, read_labels
from jmvn.io.raw_table import RawTable
from jmvn.io.reader import NumericTable, explain_identifier, find_column_index, read_table
from jmvn.io.sources import open_table
from jmvn.table.categories import encode_levels
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import UNKNOWN_LABEL, Observations

MAX_LABELS = 100


def open_table_for_model(spec: ModelSpec, source: Any) -> RawTable:
    """Open a table for an existing model. An array's columns are the model's, in order."""
    raw = open_table(source)
    is_unnamed = raw.names == [f"x{j}" for j in range(len(spec.columns))]
    if is_unnamed and not set(raw.names) & set(spec.columns):
        return replace(raw, names=list(spec.columns))
    return raw


def find_column(name: str | None, raw: RawTable) -> str | None:
    """The table's own spelling of a column, if it has that column."""
    if name in raw.names:
        return name
    try:
        return None if name is None else match_column(name, raw.names)
    except InputError:
        return None


def find_unknown_numeric_columns(
    spec: ModelSpec, raw: RawTable, extras: Sequence[str] = ()
) -> list[str]:
    """The table's numeric columns that the model does not have: often a misspelled name."""
    known = {find_column(name, raw) for name in (*spec.columns, *spec.set_aside, *extras)}
    others = [index for index, name in enumerate(raw.names) if name and name not in known]
    columns = ((raw.names[index], read_column(raw, index)) for index in others)
    return [
        name
        for name, column in columns
        if isinstance(column, NumericColumn) and not explain_identifier(name, column.values)
    ]


def read_columns(raw: RawTable, names: Sequence[str], extras: Sequence[str] = ()) -> NumericTable:
    """Read the columns `names`, whether they vary or not, under exactly those spellings."""
    table = read_table(raw, columns=names, extras=extras, keep_constant=True, keep_empty_rows=True)
    return replace(table, columns=tuple(names))


def read_model_columns(
    spec: ModelSpec, raw: RawTable, names: Sequence[str], extras: Sequence[str] = ()
) -> NumericTable:
    """`read_columns`, with each categorical column last, as the indices of its levels."""
    factors = [name for name in names if name in spec.categories]
    table = read_columns(raw, [name for name in names if name not in factors], extras)
    if not factors:
        return table
    codes = [
        encode_levels(spec, name, raw.columns[find_column_index(raw, name)]) for name in factors
    ]
    bounds = table.bounds and tuple(
        np.pad(bound, ((0, 0), (0, len(factors))), constant_values=fill_value)
        for bound, fill_value in zip(table.bounds, (-np.inf, np.inf), strict=True)
    )
    values = np.column_stack([table.values, *codes])
    return replace(table, columns=(*table.columns, *factors), values=values, bounds=bounds)


def build_observations(
    spec: ModelSpec, table: NumericTable, labels: Any, weights: Any
) -> tuple[ModelSpec, Observations]:
    """The nonempty rows with positive weight, and the spec with any new labels added.

    `labels` and `weights` are each None, the name of one of the table's columns, or an array.
    """
    rows = Observations.from_table(table, spec.columns, spec.log)
    if weights is not None:
        rows = replace(rows, weights=_read_weights(table, weights, rows))
    if labels is not None:
        # A frame's label 1 is written to a file as 1.0 if its column has a missing value.
        aliases = {f"{name}.0": name for name in spec.label_names if name.isdigit()}
        aliases |= {name: name for name in spec.label_names}
        names = [name and aliases.get(name, name) for name in read_row_labels(table, labels)]
        known = tuple(sorted(name for name in {*spec.label_names, *names} if name is not None))
        if spec.prior is not None and known != spec.label_names:
            new = sorted(set(known) - set(spec.label_names))
            raise InputError(
                f"The earlier model has no label {format_list(new)}. Use its update instead."
            )
        if not 0 < len(known) <= MAX_LABELS:
            raise InputError(
                f"labels has {len(known)} distinct values, but must have 1 to {MAX_LABELS}."
            )
        spec = replace(spec, label_names=known, components=len(known))
        rows = replace(rows, labels=encode_labels(names, known))
    is_counted = rows.counts > 0
    if np.isnan(rows.values[:, 0].min()):
        is_empty = rows.is_empty
        if is_empty.any():
            emit_warning(
                f"Left out the rows with no numbers: {format_list(rows.index[is_empty].tolist())}."
            )
        is_counted &= ~is_empty
    if not is_counted.any():
        raise InputError("No row has both a number and a weight above zero.")
    return spec, rows if is_counted.all() else rows[is_counted]


def read_row_labels(table: NumericTable, labels: Any) -> list[str | None]:
    """Each row's label, from a column's name or an array. None is a missing label."""
    source, index, rows = _locate_argument(table, "labels", labels)
    return read_labels(np.asarray(source.columns[index])[rows])


def encode_labels(names: Sequence[str | None], known: Sequence[str]) -> np.ndarray:
    codes = {name: code for code, name in enumerate(known)} | {None: UNKNOWN_LABEL}
    for name in set(names) - set(codes):
        # The query 1 means the label that a file spells 1.0, unless several labels equal it.
        number = parse_cell(name)
        equal = [label for label in known if number is not None and parse_cell(label) == number]
        if len(equal) != 1:
            raise InputError(
                f"There is no label {quote_text(name)}. The labels are {format_list(known)}."
            )
        codes[name] = codes[equal[0]]
    return np.array([codes[name] for name in names])


def _locate_argument(
    table: NumericTable, argument: str, value: Any
) -> tuple[RawTable, int, np.ndarray | slice]:
    """The raw table, column index and rows that hold a value for each of the table's rows."""
    if isinstance(value, str):
        return table.source, find_column_index(table.source, value), table.source_indices
    if table.source.frame is not None and isinstance(value, pd.Series):
        value = _align_series(value, table.source.frame.index, argument)
    source = open_table({argument: value})
    if len(source.rows) != len(table.rows):
        raise InputError(
            f"{argument} has {len(source.rows)} entries, but the table has {len(table.rows)} rows."
        )
    return source, 0, slice(None)


def _align_series(series: pd.Series, index: pd.Index, argument: str) -> pd.Series:
    if series.index.equals(index):
        return series
    if series.index.is_unique and index.isin(series.index).all():
        return series.reindex(index)
    if series.index.equals(pd.RangeIndex(len(index))):  # it was given no index of its own
        return series
    raise InputError(
        f"The index of {argument} does not match the table's. Give it the same index, or pass "
        f"{argument}.to_numpy() to match by position."
    )


def _read_weights(table: NumericTable, weights: Any, rows: Observations) -> np.ndarray:
    source, index, kept = _locate_argument(table, "weights", weights)
    column = read_column(source, index)
    values = np.full(len(rows), np.nan) if isinstance(column, str) else column.values[kept]
    values = np.where(rows.is_empty, 0.0, values)
    for row in np.flatnonzero(~((values >= 0) & (values < np.inf)))[:1]:
        raise InputError(
            f"The weight of row {rows.index[row]} must be a finite, non-negative number."
        )
    return values
