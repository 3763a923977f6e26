"""`open_table`: any supported source, as named columns of cells."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from jmvn.foundations.errors import InputError
from jmvn.foundations.notices import emit_warning
from jmvn.io.column_names import quote_text
from jmvn.io.raw_table import RawTable
lazy from jmvn.io.csv import read_delimited
lazy from jmvn.io.dataframes import read_in_memory_table
lazy from jmvn.io.excel import read_workbook
lazy from jmvn.io.layout import locate_table


def open_table(
    source: Any,
    decimal: str | None = None,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    lines: str | None = None,
) -> RawTable:
    """Read a table with options. The result can be passed wherever a table is taken.

    Args:
        source: a path, a data frame, a mapping of columns, a list of rows or an array.
        decimal: "." or ",". By default the cells decide.
        encoding: of a text file. By default it is detected.
        sheet: the name of a workbook's sheet. By default, the first that holds a table.
        lines: the table's first and last line, header included, such as "7..12" or "7..".

    Returns:
        The table's cells as they were written. A `Notice` reports any lines that were skipped.

    Raises:
        InputError: if the source cannot be read or is ambiguous, or an option is invalid.

    Example:
        >>> import jmvn
        >>> table = jmvn.open_table({"mass": ["1.200", "1.300", "1.400"]}, decimal=",")
        >>> print(jmvn.fit(table).predict()["mean"][0])
        1300.0
    """
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal is {quote_text(decimal)}. It must be "." or ",".')
    if not isinstance(source, str | os.PathLike):
        if (encoding, sheet, lines) != (None, None, None):
            raise InputError("encoding, sheet and lines apply only to a file. Leave them out.")
        table = source if isinstance(source, RawTable) else read_in_memory_table(source)
        return replace(table, decimal=decimal) if decimal else table
    line_range, data = _parse_lines(lines), _read_bytes(source)
    if Path(source).suffix.lower() in (".xlsx", ".xlsm"):
        grid, notes = read_workbook(data, sheet)
    elif sheet is None:
        grid, notes = read_delimited(data, decimal, encoding), []
    else:
        raise InputError(f"sheet is for a workbook, but {quote_text(source, 300)} is a text file.")
    table, skipped = locate_table(replace(grid, decimal=decimal), line_range)
    if notes or skipped:
        emit_warning(f"In {quote_text(Path(source).name)}: {'; '.join(notes + skipped)}.")
    return table


def _parse_lines(lines: str | None) -> tuple[int, int] | None:
    if lines is None:
        return None
    if not (match := re.fullmatch(r"(\d{0,9})\.\.(\d{0,9})", str(lines))):
        raise InputError(f'lines is {quote_text(lines)}. Write it like "7..12" or "7..".')
    return int(match[1] or 1), int(match[2] or 2**40)


def _read_bytes(source: str | os.PathLike[str]) -> bytes:
    name = quote_text(source, 300)
    if "\0" in str(source) or "\n" in str(source):
        raise InputError(f"{name} is not a path. Give the name of a table's file.")
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's raises for an unknown user)
    try:
        if path.is_dir():
            raise InputError(f"{name} is a directory. Give the path of a table's file.")
        return path.read_bytes()
    except FileNotFoundError as error:
        raise InputError(f"There is no file {name}. Check the path.") from error
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}. Check the path.") from error
