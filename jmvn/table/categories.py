"""The levels of categorical inputs, and their codes."""

import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from jmvn.foundations.errors import InputError
from jmvn.foundations.notices import emit_warning
from jmvn.io.cell_parser import parse_cell
from jmvn.io.column_names import format_list, match_column, quote_text
from jmvn.io.column_parser import read_labels
from jmvn.io.raw_table import RawTable
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import Observations

MAX_LEVELS = 100


def add_levels(spec: ModelSpec, source: RawTable | Mapping[str, Sequence[str]]) -> ModelSpec:
    """The spec with any further levels that a table, or another spec's `categories`, has."""
    categories = {}
    for name, known in spec.categories.items():
        cells = _read_cells(source, name) if isinstance(source, RawTable) else source[name]
        new = {cell for cell in set(cells) if cell is not None and not _find_level(cell, known)}
        categories[name] = levels = tuple(sorted({*known, *new}, key=_get_sort_key))
        if not 0 < len(levels) <= MAX_LEVELS:
            raise InputError(
                f"Input {quote_text(name)} has {len(levels)} levels, but must have 1 to "
                f"{MAX_LEVELS}. Leave it out, or group its levels."
            )
        if new and known:
            emit_warning(f"Input {quote_text(name)} has new levels: {format_list(sorted(new))}.")
        elif new and len(set(map(_normalize_level, levels))) < len(levels):
            emit_warning(
                f"Input {quote_text(name)} has levels that differ only in case, spaces or "
                f"punctuation, and each counts as its own: {format_list(levels)}."
            )
    return replace(spec, categories=categories)


def encode_levels(spec: ModelSpec, name: str, cells: object) -> np.ndarray:
    """The index of each cell's level, or NaN for a missing cell."""
    labels, levels = read_labels(cells), spec.categories[name]
    codes: dict[str | None, float] = {None: math.nan}
    for label in set(filter(None, labels)):
        if (level := _find_level(label, levels)) is None:
            raise InputError(
                f"Input {quote_text(name)} has no level {quote_text(label)}. Its levels are "
                f"{format_list(levels)}."
            )
        codes[label] = levels.index(level)
    return np.array([codes[label] for label in labels], float)


def decode_levels(spec: ModelSpec, name: str, codes: np.ndarray) -> np.ndarray:
    """The level of each code, or None for one that is NaN or negative."""
    return np.array([*spec.categories[name], None], object)[
        np.nan_to_num(codes, nan=-1).astype(int)
    ]


def recode_levels(rows: Observations, old: ModelSpec, new: ModelSpec) -> Observations:
    """Rows under a spec that has the same columns, and more levels."""
    values = rows.values.copy()
    for name in old.categories:
        column = old.columns.index(name)
        values[:, column] = encode_levels(new, name, decode_levels(old, name, values[:, column]))
    return replace(rows, values=values)


def _read_cells(raw: RawTable, name: str) -> Iterable[str | None]:
    try:
        return read_labels(raw.columns[raw.names.index(match_column(name, raw.names))])
    except InputError:
        return ()


def _find_level(label: str, levels: Sequence[str]) -> str | None:
    """The level that is `label`, or else the only one with its value or its letters."""
    if label in levels:
        return label
    number = parse_cell(label)
    matches = [
        level
        for level in levels
        if _normalize_level(level) == _normalize_level(label)
        or (isinstance(number, float) and parse_cell(level) == number)
    ]
    return matches[0] if len(matches) == 1 else None


def _normalize_level(level: str) -> str:
    return "".join(unicodedata.normalize("NFKC", level).casefold().split()).rstrip(".,;")


def _get_sort_key(level: str) -> tuple[float, str]:
    number = parse_cell(level)
    return number if isinstance(number, float) and math.isfinite(number) else math.inf, level
