"""Column names: matching a requested name, and quoting user text in messages."""

import difflib
import unicodedata
from collections.abc import Sequence

from jmvn.foundations.errors import InputError

_CONTROL_CATEGORIES = {"Cc", "Cs", "Zl", "Zp"}
_DIRECTION_OVERRIDES = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def match_column(name: str, columns: Sequence[str]) -> str:
    """Return the column that matches `name`, ignoring case, outer spaces and Unicode form.

    >>> match_column("temp ", ["Temp", "Time"])
    'Temp'
    """
    name = str(name)
    if name in columns:
        return name
    normalized = _normalize_name(name)
    matches = [column for column in columns if _normalize_name(column) == normalized]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(
            f"{quote_text(name)} could be any of {format_list(matches)}. Spell it exactly."
        )
    by_normalized = {_normalize_name(column): column for column in columns}
    suggestions = [
        by_normalized[key] for key in difflib.get_close_matches(normalized, by_normalized)
    ]
    suggestions = suggestions or [
        column for key, column in by_normalized.items() if normalized and normalized in key
    ]
    hint = (
        f"Did you mean {format_list(suggestions)}?"
        if suggestions
        else f"The columns are {format_list(columns)}."
    )
    raise InputError(f"There is no column {quote_text(name)}. {hint}")


def escape_controls(text: str) -> str:
    r"""Escape the characters that could move, recolor or reorder a terminal's output.

    >>> print(escape_controls("温度\x1b[31m"))
    温度\x1b[31m
    """
    return "".join(ascii(char)[1:-1] if _is_control(char) else char for char in text)


def quote_text(value: object, limit: int = 60) -> str:
    """`value` in quotes, escaped and truncated to `limit` characters."""
    text = str(value)
    return f"'{escape_controls(text[:limit])}{'…' * (len(text) > limit)}'"


def format_list(names: Sequence[object], limit: int = 12) -> str:
    """The first `limit` of `names`, quoted, for a message."""
    suffix = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return (", ".join(map(quote_text, names[:limit])) or "none") + suffix


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _is_control(char: str) -> bool:
    return unicodedata.category(char) in _CONTROL_CATEGORIES or char in _DIRECTION_OVERRIDES
