"""Raw tables from what is already in memory: frames, mappings, records and arrays."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
lazy import narwhals as nw
lazy import pandas as pd
lazy import pyarrow as pa

from jmvn.foundations.errors import InputError
from jmvn.io.column_names import quote_text
from jmvn.io.raw_table import RawTable, check_size


def read_in_memory_table(source: Any) -> RawTable:
    """Split any in-memory table into named columns."""
    if _is_pandas(source, "Series"):
        source = source.to_frame("x0" if source.name is None else source.name)
    if _is_pandas(source, "DataFrame"):
        return _read_pandas(source)
    if isinstance(source, Mapping):
        return _read_mapping(source)
    if isinstance(source, list | tuple | range):
        return _read_rows(source)
    packages = {cls.__module__.partition(".")[0] for cls in type(source).__mro__}
    if packages & {"narwhals", "polars", "pyarrow"}:
        return _read_narwhals(source)
    if hasattr(source, "__array__"):
        return _read_array(np.asanyarray(source))
    raise _build_type_error(source)


def _read_pandas(frame: pd.DataFrame) -> RawTable:
    check_size(*frame.shape)
    columns = [_as_column(series) for _, series in frame.items()]
    return RawTable(
        [str(name) for name in frame.columns], columns, frame.index.to_numpy(), frame=frame
    )


def _read_narwhals(source: Any) -> RawTable:
    if type(source).__name__ == "RecordBatch":
        source = pa.table(source)
    try:
        frame = nw.from_native(source, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError("Two columns have the same name. Rename one of them.") from error
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, nw.Series):
        frame = frame.alias(frame.name or "x0").to_frame()
    if not isinstance(frame, nw.DataFrame):
        raise _build_type_error(source)
    check_size(*frame.shape)
    if frame.implementation.is_pandas():
        return _read_pandas(frame.to_native())
    # NumPy and Arrow have no 128-bit integers.
    wide = [name for name, dtype in frame.schema.items() if dtype in (nw.Int128, nw.UInt128)]
    frame = frame.with_columns(nw.col(wide).cast(nw.Float64)) if wide else frame
    arrow = frame.to_arrow()
    # Nullable dtypes keep the digits of integers that have missing values among them.
    nullable = {c.type for c in arrow.columns if c.null_count and pa.types.is_integer(c.type)}
    return _read_pandas(
        arrow.to_pandas(
            ignore_metadata=True,
            types_mapper=lambda dtype: pd.ArrowDtype(dtype) if dtype in nullable else None,
        )
    )


def _read_mapping(mapping: Mapping[Any, Any]) -> RawTable:
    check_size(0, len(mapping))
    if mapping and all(
        isinstance(cells, Mapping) or _is_pandas(cells, "Series") for cells in mapping.values()
    ):
        try:
            return _read_pandas(pd.DataFrame(dict(mapping)))
        except (TypeError, ValueError) as error:
            raise InputError("The columns' indices cannot be aligned. Give them one.") from error
    names = [str(name) for name in mapping]
    columns = [_as_column(cells) for cells in mapping.values()]
    row_count = next((len(column) for column in columns if column.ndim), 1)
    check_size(row_count, len(columns))
    for name, column in zip(names, columns, strict=True):
        if column.shape not in ((), (row_count,)):
            raise InputError(
                f"Column {quote_text(name)} has shape {column.shape}, but the table has "
                f"{row_count} rows. Give every column one value for each row."
            )
    return RawTable(
        names, [np.broadcast_to(column, row_count) for column in columns], np.arange(row_count)
    )


def _read_rows(rows: Sequence[Any]) -> RawTable:
    check_size(len(rows), 0)
    rows = [row._asdict() if hasattr(row, "_asdict") else row for row in rows]
    if all(isinstance(row, Mapping) for row in rows):
        names = dict.fromkeys(name for row in rows for name in row)
        columns = [_as_column([row.get(name) for row in rows]) for name in names]
        return RawTable([str(name) for name in names], columns, np.arange(len(rows)))
    if any(isinstance(row, Mapping) for row in rows):
        raise InputError("Some rows are mappings and some are not. Give them all in one form.")
    cells = [list(row) if _is_sequence(row) else [row] for row in rows]
    for index, row in enumerate(cells):
        if len(row) != len(cells[0]):
            raise InputError(
                f"Row {index} has {len(row)} cells, but row 0 has {len(cells[0])}. "
                "Give every row a cell for each column, with None for a missing value."
            )
    return _read_mapping(
        {f"x{index}": column for index, column in enumerate(zip(*cells, strict=True))}
    )


def _read_array(array: np.ndarray) -> RawTable:
    if array.dtype.names:
        return _read_mapping({name: array[name] for name in array.dtype.names})
    if array.ndim not in (1, 2):
        raise InputError(
            f"The table is an array of shape {array.shape}. Give one of shape (rows, columns)."
        )
    if isinstance(array, np.matrix):
        array = np.asarray(array)
    matrix = array[:, None] if array.ndim == 1 else array
    check_size(*matrix.shape)
    return _read_mapping({f"x{index}": column for index, column in enumerate(matrix.T)})


def _as_column(cells: Any) -> np.ndarray:
    """An array of a numeric or time dtype, or else of objects with None for missing values."""
    if _is_pandas(cells, "Series"):
        if isinstance(cells.dtype, np.dtype) and cells.dtype.kind != "O":
            return cells.to_numpy()
        if cells.dtype.kind in "iuf":
            return cells.to_numpy(np.float64, na_value=np.nan)
        return np.where(cells.isna(), np.array(None), cells.to_numpy(object))
    if np.ma.is_masked(cells):
        cells = cells.tolist()
    if hasattr(cells, "__array__"):
        array = np.asarray(cells)
        if array.dtype.kind in "biufcmM" or array.ndim > 1:
            return array
        cells = (
            np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array
        ).tolist()
    if isinstance(cells, set | frozenset | Mapping):
        raise InputError(f"A column is a {type(cells).__name__}. Give it as a list, in row order.")
    if not _is_sequence(cells):
        return _as_column([cells]).reshape(())
    cells = list(cells)
    if set(map(type, cells)) <= {int, float, np.float64}:
        return np.array(cells)
    return np.fromiter(map(_as_cell, cells), object, len(cells))


def _as_cell(cell: Any) -> Any:
    if type(cell).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return None
    return cell.item() if getattr(cell, "shape", None) == () else cell


def _is_sequence(value: object) -> bool:
    return (
        isinstance(value, Iterable)
        and not isinstance(value, str | bytes)
        and getattr(value, "shape", None) != ()
    )


def _is_pandas(value: object, class_name: str) -> bool:
    # Nothing can be a pandas object until pandas has been imported, which is slow.
    return isinstance(value, getattr(sys.modules.get("pandas"), class_name, ()))


def _build_type_error(source: object) -> InputError:
    return InputError(
        f"A {type(source).__name__} is not a table. Give a file's path, a data frame, "
        "a mapping of columns, a list of rows or an array."
    )
