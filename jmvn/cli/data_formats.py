"""Machine-readable output: CSV and JSON, at full precision."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

_CHUNK_ROW_COUNT = 10_000
_FORMULA_PREFIX = re.compile(r"\s*[=+\-@＝＋－＠]")
# Text that has that prefix but nothing to evaluate.
_LITERAL = re.compile(
    r"""
    [\s=+\-@＝＋－＠/.?]*+                  # a placeholder with no operand, such as -- or +/-
    | \s*+ [+\-＋－] [\s$€£¥]*+ (?:
        inf(?:inity)? | nan
        | [.,]?\d [\d.,'’±\s]*+             # digits, with any decimal mark and grouping
          (?:e[+-]?\d++)?+
          [\s%‰°$€£¥]*+ (?:[^\W\d]++ (?:/[^\W\d]++)*+)?  # a unit, such as % or mg/L
    ) \s*+
    """,
    re.VERBOSE | re.IGNORECASE,
)


def format_csv(frame: pd.DataFrame) -> Iterator[str]:
    flat = pd.concat([_flatten_column(column) for _, column in frame.items()], axis=1).rename(
        columns=_escape_formula
    )
    for start in range(0, max(len(flat), 1), _CHUNK_ROW_COUNT):
        rows = flat.iloc[start : start + _CHUNK_ROW_COUNT]
        yield rows.to_csv(index=False, header=not start, lineterminator="\n")


def format_json(result: pd.DataFrame | dict[str, Any]) -> Iterator[str]:
    """A frame becomes a list of records, and any number that is not finite becomes null."""
    yield from json.JSONEncoder(indent=1, allow_nan=False, default=str).iterencode(
        _to_json_value(result)
    )
    yield "\n"


def _flatten_column(column: pd.Series) -> pd.Series | pd.DataFrame:
    """Expand tuples into numbered columns, and escape text that resembles a formula."""
    if pd.api.types.is_numeric_dtype(column) or column.empty:
        return column
    if isinstance(column.iloc[0], tuple):
        expanded = pd.DataFrame(column.tolist(), column.index)
        return expanded.rename(columns=lambda index: f"{column.name}_{index + 1}")
    return pd.Series(map(_escape_formula, column), column.index, object, column.name)


def _escape_formula(cell: Any) -> Any:
    """A spreadsheet shows text that starts with an apostrophe, and never evaluates it."""
    if isinstance(cell, str) and _FORMULA_PREFIX.match(cell) and not _LITERAL.fullmatch(cell):
        return f"'{cell}"
    return cell


def _deduplicate_names(names: list[str]) -> list[str]:
    """Number the repeats of a name from 2, skipping any result that is already a name."""
    keys: dict[str, None] = {}
    for name in names:
        key, number = name, 1
        while key in keys or (number > 1 and key in names):
            number += 1
            key = f"{name}_{number}"
        keys[key] = None
    return list(keys)


def _to_json_value(value: Any) -> Any:
    match value:
        case float():
            return value if math.isfinite(value) else None
        case pd.DataFrame():
            keys = _deduplicate_names([str(name) for name in value.columns])
            return _to_json_value(value.set_axis(keys, axis=1).to_dict("records"))
        case dict():
            return {str(name): _to_json_value(member) for name, member in value.items()}
        case list() | tuple():
            return [_to_json_value(member) for member in value]
        case np.generic():
            return _to_json_value(value.item())
    return None if value is pd.NaT else value
