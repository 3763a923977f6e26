"""Reading one raw column as numbers or as labels, or classifying it as neither."""

import contextlib
import datetime
import math
import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from jmvn.foundations.errors import InputError
from jmvn.io.cell_parser import (
    MISSING_MARKERS,
    Range,
    describe_invalid_value,
    detect_decimal_mark,
    is_missing,
    is_numeric,
    parse_cell,
    remove_formula_guard,
)
from jmvn.io.raw_table import SAMPLE_SIZE, RawTable

_NON_NUMERIC_KINDS = {"M": "dates", "m": "durations", "c": "complex numbers", "V": "records"}
_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
_DATE = re.compile(r"\s*(\d{1,4}([-/.])\w{1,3}\2\d{1,4}|\d\d?:\d\d|\d\d? [A-Za-z]{3,9} \d{4})")
_QUANTITY = re.compile(r"([-−]?)([$€£¥]?)([-−<>≤≥=\d.,\s]*\d)\s?([^\d\s.,][^\d\s]{0,7}[23]?)?")
# Inside cells a unit must be a known one, since 1a and 2a are labels.
_UNIT = re.compile(
    r"[(\[].*[)\]]|[%°℃$€£¥].?|\w{1,4}/\w{1,4}|[kcmµμnMG]?(?:[mgslLNVAWJK]|Pa|Hz|mol|Wh)[23²³]?"
    r"|min|h|d|days?|years?|bar|psi|rpm|pp[mb]|C|lbs?|ft|in|mph|USD|EUR|units?"
)


class NumericColumn(NamedTuple):
    """A numeric column. Range cells are NaN in `values`, and are listed by row in `ranges`."""

    values: np.ndarray
    ranges: dict[int, Range]


def read_column(table: RawTable, index: int, strict: bool = True) -> NumericColumn | str:
    """Column `index` as numbers, or the kind of data that it holds instead, such as "text".

    An invalid cell among numbers is an error if `strict`, and is otherwise NaN.
    """
    if table.separator and (values := _cast_plain_numbers(table, index)) is not None:
        return NumericColumn(values, {})
    column = np.asarray(table.columns[index])
    if column.dtype.kind in "biuf":
        return NumericColumn(column.astype(np.float64, copy=False), {})
    if column.dtype.kind in _NON_NUMERIC_KINDS:
        return _NON_NUMERIC_KINDS[column.dtype.kind]
    cells = column.tolist()
    try:
        distinct = list(dict.fromkeys(cells))
    except TypeError:
        return "lists"
    sample = [c for c in distinct[:: 1 + len(distinct) // SAMPLE_SIZE] if not is_missing(c)]
    if 2 * sum(map(is_numeric, sample)) >= len(sample):
        normalized = distinct
    elif all(str(cell).strip().lower() in _BOOLEAN_VALUES for cell in sample):
        normalized = [_BOOLEAN_VALUES.get(str(cell).strip().lower(), cell) for cell in distinct]
    elif not (normalized := _strip_units(sample, distinct)):
        return "dates" if all(map(_is_date, sample)) else "text"

    mark, problems = _choose_decimal_mark(table, normalized)
    parsed: dict[Any, Any] = {}
    for cell, number in zip(distinct, normalized, strict=True):
        value = parse_cell(number, mark)
        if problem := problems.get(number) or _describe_problem(number, value, mark):
            if strict:
                raise InputError(f"{table.describe_cell(cells.index(cell), index)}, {problem}.")
            value = math.nan
        elif isinstance(value, tuple) and (value[0] == value[1] or value == (-math.inf, math.inf)):
            value = value[0] if value[0] == value[1] else math.nan
        parsed[cell] = value
    numbers = [*map(parsed.__getitem__, cells)]
    ranges = {row: value for row, value in enumerate(numbers) if type(value) is tuple}
    return NumericColumn(np.array([math.nan if type(v) is tuple else v for v in numbers]), ranges)


def _cast_plain_numbers(table: RawTable, index: int) -> np.ndarray | None:
    """A text column that has only plain numbers and missing cells, converted in bulk, or None."""
    column = table.columns[index]
    sample = column[:SAMPLE_SIZE].to_pylist()
    mark = table.decimal or next(filter(None, map(detect_decimal_mark, sample)), None)
    if mark != "." and pc.any(pc.match_substring(column, ".")).as_py():
        return None
    if mark == ",":
        column = pc.replace_substring(column, ",", ".")
    with contextlib.suppress(pa.ArrowInvalid):
        return column.cast(pa.float64()).to_numpy()
    column = pc.ascii_trim_whitespace(column)
    with contextlib.suppress(pa.ArrowInvalid):
        is_absent = pc.is_in(column, pa.array(MISSING_MARKERS))
        return pc.if_else(is_absent, None, column).cast(pa.float64()).to_numpy()
    return None


def read_labels(cells: Any) -> list[str | None]:
    """Text as it was written, whole numbers without a fraction, and None for a missing label."""

    def read_label(cell: Any) -> str | None:
        if isinstance(cell, str):
            text = remove_formula_guard(unicodedata.normalize("NFC", cell.strip()))
            return None if text in MISSING_MARKERS else text
        if is_missing(cell):
            return None
        return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)

    return [*map(read_label, np.asarray(cells).tolist())]


def _choose_decimal_mark(table: RawTable, cells: list[Any]) -> tuple[str, dict[Any, str]]:
    """The mark by the column's evidence, then the table's; and any cells that stay ambiguous."""
    if mark := table.decimal or next(filter(None, map(detect_decimal_mark, cells)), None):
        return mark, {}
    texts = [cell for cell in cells if isinstance(cell, str) and is_numeric(cell)]
    ambiguous = [cell for cell in texts if parse_cell(cell, ".") != parse_cell(cell, ",")]
    if ambiguous and table.evident_decimal:
        return table.evident_decimal, {}
    # Beside 980, 1.165 may be 1165. Where commas separate cells, a period never groups digits.
    has_hundreds = any(re.fullmatch(r"\s*-?\d{3}\s*", cell) for cell in texts)
    may_group = table.separator == ";" or (table.separator not in (",", None) and has_hundreds)
    problem = (
        "and no other cell shows whether that mark is for decimals or for thousands. Give the "
        'decimal mark: decimal="," or decimal="." (command line: --decimal)'
    )
    return ".", {cell: problem for cell in ambiguous if may_group or "," in cell}


def _describe_problem(cell: object, value: float | Range | None, mark: str) -> str | None:
    if value is not None:
        problem = None if isinstance(value, float) else describe_invalid_value(value)
        return problem and f"which {problem}"
    if is_numeric(cell):
        return f"which does not fit the column's decimal mark, '{mark}'. Use one mark throughout"
    return (
        "which is not a number. Correct it, empty it if it is missing, write a range such as "
        "<0.05, or choose the columns to use"
    )


def _strip_units(sample: list[Any], distinct: list[Any]) -> list[Any]:
    """The cells without their unit, if most are numbers with the same one, as in 45% or $12."""
    units = [unit for number, unit in map(_split_unit, sample) if unit and is_numeric(number)]
    if len(set(units)) != 1 or 2 * len(units) <= len(sample) or not _UNIT.fullmatch(units[0]):
        return []
    # Any other cell is wrapped so that it fails to parse: among 45% and 50%, 0.5 is ambiguous.
    return [
        number if unit == units[0] else cell if is_missing(cell) else (cell,)
        for cell, (number, unit) in zip(distinct, map(_split_unit, distinct), strict=True)
    ]


def _split_unit(cell: object) -> tuple[str, str]:
    match = _QUANTITY.fullmatch(cell.strip()) if isinstance(cell, str) and len(cell) < 50 else None
    return (match[1] + match[3], match[2] + (match[4] or "")) if match else ("", "")


def _is_date(cell: object) -> bool:
    temporal_types = datetime.date | datetime.time | datetime.timedelta
    return isinstance(cell, temporal_types) or bool(_DATE.match(str(cell)))
