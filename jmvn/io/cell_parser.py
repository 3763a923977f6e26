"""Parsing one cell: a number, a range, a missing value or a prior on a mean."""

import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from jmvn.foundations.errors import InputError
from jmvn.io.column_names import quote_text

Range = tuple[float, float]

# MISSING_MARKERS apply to any column. _NUMERIC_MISSING_MARKERS could be labels, so they apply
# only to a numeric column.
MISSING_MARKERS = frozenset({"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>"})
_NUMERIC_MISSING_MARKERS = {spelling.lower() for spelling in MISSING_MARKERS} | {
    *("none", "nil", "missing", "n.a.", "n.a", "#na", "-nan", "\\n"),
    *("?", ".", "..", "...", "-", "--", "---", "—"),
}

_ASCII_TRANSLATION = str.maketrans({"−": "-", "–": "-", "≤": "<=", "≥": ">=", "’": "'", "∞": "inf"})
_INEQUALITY_PATTERN = re.compile(r"([<>])=?\s*(.+)")
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?:inf(?:inity)?|(?:\d+|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+|(?=[{mark}]\d))"
        rf"(?:[{mark}]\d+|\.(?<=\d[{mark}]))?(?:e[+-]?\d+)?)",
        re.ASCII | re.IGNORECASE,
    )
    for mark, group in (".,", ",.")
}
_FLOAT_TRANSLATIONS = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


def parse_condition(value: object, name: str) -> Range:
    """Return the (lower, upper) bounds of a value or range. They are equal for an exact value.

    >>> parse_condition("160..175", "temp"), parse_condition((None, 0.5), "impurity")
    ((160.0, 175.0), (-inf, 0.5))
    """
    if getattr(value, "shape", None) in ((), (2,)):
        value = np.asarray(value).tolist()
    # A comma could be a decimal mark, a thousands mark or a list, and no other cell can tell.
    is_ambiguous = isinstance(value, str) and "," in _normalize_text(value)
    parsed = (
        None if is_ambiguous else parse_cell(tuple(value) if isinstance(value, list) else value)
    )
    if parsed is None:
        raise InputError(
            f"{quote_text(name)} is given as {quote_text(value)}, which is not a number or a "
            "range. Write it like 13.5, 160..175, 90.. or <0.05."
        )
    if problem := describe_invalid_value(parsed):
        raise InputError(f"{quote_text(name)} is given as {quote_text(value)}, which {problem}.")
    return parsed if isinstance(parsed, tuple) else (parsed, parsed)


def parse_mean_prior(text: str, name: str) -> tuple[float, float]:
    """Return the mean and the standard deviation of a prior written as mean+-sd.

    >>> parse_mean_prior("80+-1", "yield"), parse_mean_prior("80 ± 1", "yield")
    ((80.0, 1.0), (80.0, 1.0))
    """
    fields = re.split(r"\+/?-|±", _normalize_text(str(text)))
    numbers = [None if "," in field else _parse_number(field.strip(), ".") for field in fields]
    match numbers:
        case [float(mean), float(sd)] if math.isfinite(mean) and 0 < sd < math.inf:
            return mean, sd
    raise InputError(
        f"The prior on the mean of {quote_text(name)} is {quote_text(text)}. "
        "Write a finite mean and a positive standard deviation, like 80+-1.5."
    )


def parse_cell(cell: object, decimal: str = ".") -> float | Range | None:
    """Return a cell's number or range, NaN if it is missing, or None if it is none of those."""
    if isinstance(cell, str):
        return _parse_text(_normalize_text(cell), decimal)
    if isinstance(cell, tuple) and len(cell) == 2:
        lower = -math.inf if cell[0] is None else _as_float(cell[0])
        upper = math.inf if cell[1] is None else _as_float(cell[1])
        return None if lower is None or upper is None else (lower, upper)
    return math.nan if cell is None else _as_float(cell)


def describe_invalid_value(parsed: float | Range) -> str | None:
    """Why `parsed` is not a valid value or range, or None if it is valid."""
    lower, upper = parsed if isinstance(parsed, tuple) else (parsed, parsed)
    if math.isnan(lower) or math.isnan(upper):
        return "is missing a number. Give one, or leave it out"
    if lower > upper:
        return "is a reversed range. Put the lower end first"
    if lower == math.inf or upper == -math.inf:
        return "is infinite. Give a finite number, or an open range such as 90.. or <0.05"
    return None


def is_missing(cell: object) -> bool:
    """Whether a cell stands for a missing number."""
    if isinstance(cell, str):
        return _normalize_text(cell).lower() in _NUMERIC_MISSING_MARKERS
    return cell is None or (isinstance(cell, float | np.floating) and math.isnan(cell))


def is_numeric(cell: object) -> bool:
    """Whether a cell is a number or a range, with either decimal mark."""
    return not is_missing(cell) and (
        parse_cell(cell) is not None or parse_cell(cell, ",") is not None
    )


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_text(cell: object) -> bool:
    return not is_missing(cell) and not is_numeric(cell)


def remove_formula_guard(text: str) -> str:
    """Undo the apostrophe that keeps a spreadsheet from running text, as our own CSV has it."""
    return re.sub(r"^'(?=\s*[=+\-@＝＋－＠])", "", text)


def infer_decimal_mark(cells: Iterable[object]) -> str | None:
    """The decimal mark that some of `cells` determine and none contradicts."""
    marks = set(map(detect_decimal_mark, cells)) - {None}
    return marks.pop() if len(marks) == 1 else None


def detect_decimal_mark(cell: object) -> str | None:
    """The decimal mark that `cell` determines: "," for 12,5 but None for 12 or 1,234."""
    if not isinstance(cell, str) or not ("." in cell or "," in cell):
        return None
    valid_marks = [mark for mark in ".," if parse_cell(cell, mark) is not None]
    return valid_marks[0] if len(valid_marks) == 1 else None


def _normalize_text(text: str) -> str:
    """Replace full-width digits, no-break spaces and typographic signs by ASCII."""
    if text.isascii():
        return text.strip()
    # NFKC would turn 10³ into 103, so only width and spacing are normalized.
    normalized = (
        unicodedata.normalize("NFKC", char) if char.isspace() or char >= "\uff00" else char
        for char in text
    )
    return "".join(normalized).translate(_ASCII_TRANSLATION).strip()


def _parse_text(text: str, decimal: str) -> float | Range | None:
    if (number := _parse_number(text, decimal)) is not None:
        return number
    if text.lower() in _NUMERIC_MISSING_MARKERS:
        return math.nan
    if inequality := _INEQUALITY_PATTERN.fullmatch(text):
        bounds = ["", inequality[2]] if inequality[1] == "<" else [inequality[2], ""]
    else:
        bounds = [bound.strip() for bound in text.split("..")]
    if len(bounds) != 2 or "..." in text:  # 1...5 could end at 5 or at .5
        return None
    lower = _parse_number(bounds[0] or "-inf", decimal)
    upper = _parse_number(bounds[1] or "inf", decimal)
    return None if lower is None or upper is None else (lower, upper)


def _parse_number(text: str, decimal: str) -> float | None:
    if _NUMBER_PATTERNS[decimal].fullmatch(text):
        return float(text.translate(_FLOAT_TRANSLATIONS[decimal]))
    return None


def _as_float(value: Any) -> float | None:
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real | Decimal):
        return None
    try:
        return float(value)
    except OverflowError, ValueError:
        return None
