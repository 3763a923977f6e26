"""Detection of the inputs of a table that is plainly a designed experiment.

In a factorial, orthogonal-array, Box-Behnken or central composite design, the contingency table of
any two inputs is symmetric: reversing a numeric input's levels, or permuting a text input's, leaves
it unchanged. That implies balance and orthogonality, and is rare in observational data.
"""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jmvn.table.surface.blends import find_blends

_MIN_ROW_COUNT = 4
MAX_ROW_COUNT = 10_000
_MAX_CANDIDATE_COUNT = 50
_MAX_LEVEL_COUNT = 32
_MAX_LEVELS_PER_ROW = 0.7
_SCREENED_ROW_COUNT = 40
_MAX_SETTING_LEVEL_COUNT = 12
_MAX_CORRELATION = 0.3
# Lost runs allowed, and the row count and number of level combinations that this requires. Smaller
# tables come that close to symmetry by chance.
_TOLERANCES = ((2, 14, 16), (1, _MIN_ROW_COUNT, 4))
_BLOCK_NAME = re.compile(
    r"(block|blk|replicate|replication|rep)s?[\W_]*(no|nr|num|number|id|index)?[\W_]*",
    re.IGNORECASE,
)


class _Factor(NamedTuple):
    """A complete column on repeated levels. `codes` index the sorted levels."""

    name: str
    codes: np.ndarray
    level_count: int
    is_text: bool


def is_block_name(name: str) -> bool:
    """Whether `name` denotes a block or a replicate, such as "Block", "blk_no" or "Rep #"."""
    return _BLOCK_NAME.fullmatch(name.strip()) is not None


def detect_inputs(
    numeric: Mapping[str, np.ndarray], text: Mapping[str, Sequence[str | None]]
) -> list[str]:
    """The names of the inputs, numeric ones first, or [] unless the table is plainly a design.

    Args:
        numeric: the numeric columns, with NaN in each missing or censored cell.
        text: the text columns, with None in each missing cell.

    >>> columns = {"a": [1, 2, 1, 2], "b": [5, 5, 9, 9], "y": [3.1, 4.7, 2.2, 6.0]}
    >>> detect_inputs({name: np.array(cells) for name, cells in columns.items()}, {})
    ['a', 'b']
    """
    row_count = len(next(iter(numeric.values()), ()))
    if not _MIN_ROW_COUNT <= row_count <= MAX_ROW_COUNT:
        return []
    factors = _collect_factors(numeric, text, row_count)
    if not factors:
        return []
    inputs = _select_design(numeric, factors)
    if not inputs:
        return []
    for factor in factors:
        is_candidate = factor.is_text and 2 * factor.level_count <= row_count
        if is_candidate and _is_nearly_orthogonal(factor, inputs):
            inputs.append(factor)  # an input itself fails the test, so none is added twice
    names = {factor.name for factor in inputs}
    columns: dict[str, Any] = {**numeric, **text}
    blocks = {name for name in columns if is_block_name(name) and _has_repeats(columns[name])}
    names |= blocks
    has_output = any(_count_levels(numeric[name]) > 1 for name in numeric if name not in names)
    return [name for name in columns if name in names] if has_output else []


def _collect_factors(
    numeric: Mapping[str, np.ndarray], text: Mapping[str, Sequence[str | None]], row_count: int
) -> list[_Factor]:
    """The candidate inputs other than blocks; [] if there are too many, or one is incomplete."""
    max_level_count = min(_MAX_LEVEL_COUNT, _MAX_LEVELS_PER_ROW * row_count)
    factors: list[_Factor] = []
    columns: dict[str, Any] = {**numeric, **text}
    for name, cells in columns.items():
        is_text, head = name in text, cells[:_SCREENED_ROW_COUNT]
        levels = set(head.tolist() if isinstance(head, np.ndarray) else head)
        if len(levels) > max_level_count or is_block_name(name):
            continue
        if is_text and None in cells:
            continue
        if not is_text and (missing_count := np.isnan(cells).sum()):
            if _is_setting(_count_levels(cells), row_count - missing_count):
                return []
            continue
        sorted_levels, codes = np.unique(cells, return_inverse=True)
        if 2 <= len(sorted_levels) <= max_level_count:
            factors.append(_Factor(name, codes, len(sorted_levels), is_text))
        if len(factors) > _MAX_CANDIDATE_COUNT:
            return []
    return factors


def _count_levels(values: np.ndarray) -> int:
    return len(np.unique(values[~np.isnan(values)]))


def _has_repeats(cells: Sequence | np.ndarray) -> bool:
    """Whether `cells` are complete, with two or more levels and two or more rows per level."""
    levels = set(cells)
    is_complete = all(level is not None and level == level for level in levels)
    return is_complete and 2 <= len(levels) <= len(cells) / 2


def _is_setting(level_count: int, row_count: int) -> bool:
    """Whether a numeric column has too few levels to be an output with ties."""
    return 2 <= level_count <= _MAX_SETTING_LEVEL_COUNT and level_count**2 < 2 * row_count


def _select_design(numeric: Mapping[str, np.ndarray], factors: list[_Factor]) -> list[_Factor]:
    """The blends' parts and the mutually symmetric factors; [] if a setting is not among them."""
    row_count = len(factors[0].codes)
    parts = _find_blend_parts(numeric, factors)
    part_names = {part.name for part in parts}
    others = [_restore_axial_level(factor) for factor in factors if factor.name not in part_names]
    settings = {
        factor.name
        for factor in factors
        if not factor.is_text and _is_setting(factor.level_count, row_count)
    } - part_names
    for max_lost_count, min_row_count, min_combination_count in _TOLERANCES:
        if row_count < min_row_count:
            continue
        selected = _select_symmetric(others, settings, max_lost_count)
        if selected is None:
            return []
        if parts:
            is_paired = len(selected) > 1
            return parts + [factor for factor in selected if is_paired or factor.name in settings]
        # Each text column that is left out is another opportunity for symmetry by chance.
        omitted_count = sum(f.is_text for f in others) - sum(f.is_text for f in selected)
        for design, multiplier in (
            (selected, 1 + omitted_count),
            ([factor for factor in selected if not factor.is_text], 1),
        ):
            # A long index, such as the day of the month, is no evidence of a design.
            counts = [f.level_count for f in design if f.level_count <= _MAX_SETTING_LEVEL_COUNT]
            if len(counts) >= 2 and math.prod(counts) >= multiplier * min_combination_count:
                return design
    return []


def _find_blend_parts(numeric: Mapping[str, np.ndarray], factors: list[_Factor]) -> list[_Factor]:
    """The factors in blends of three or more parts. One-hot indicators are not a blend."""
    factors = [factor for factor in factors if not factor.is_text]
    if len(factors) < 3:
        return []
    blends = find_blends(np.column_stack([numeric[factor.name] for factor in factors]))
    return [
        factors[index]
        for columns, _ in blends
        if len(columns) >= 3 and any(factors[index].level_count > 2 for index in columns)
        for index in columns
    ]


def _restore_axial_level(factor: _Factor) -> _Factor:
    """Add an empty outer level, if `factor` looks like five levels with an axial run lost."""
    if factor.is_text or factor.level_count != 4:
        return factor
    padded = (factor._replace(codes=factor.codes + shift, level_count=5) for shift in (0, 1))
    return min(factor, *padded, key=_count_lost_runs)


def _select_symmetric(
    factors: list[_Factor], settings: set[str], max_lost_count: int
) -> list[_Factor] | None:
    """Remove factors until all pairs are symmetric. None if that would remove one of `settings`."""
    factors = [factor for factor in factors if _count_lost_runs(factor) <= max_lost_count]
    if not settings <= {factor.name for factor in factors}:
        return None
    conflicts = np.zeros((len(factors), len(factors)), bool)
    for i, j in itertools.combinations(range(len(factors)), 2):
        lost_count = _count_lost_runs(factors[i], factors[j])
        conflicts[i, j] = conflicts[j, i] = lost_count > max_lost_count
    is_optional = np.array([factor.name not in settings for factor in factors], bool)
    is_selected = np.ones(len(factors), bool)
    while conflicts.any():
        conflict_counts = conflicts.sum(0) * is_optional
        if not conflict_counts.any():
            return None
        index = conflict_counts.argmax()
        is_selected[index] = conflicts[index] = conflicts[:, index] = False
    return list(itertools.compress(factors, is_selected))


def _count_lost_runs(*factors: _Factor) -> int:
    """The fewest runs to add, to make the contingency table of `factors` symmetric."""
    shape = tuple(factor.level_count for factor in factors)
    cells = np.ravel_multi_index(tuple(factor.codes for factor in factors), shape)
    counts = np.bincount(cells, minlength=math.prod(shape)).reshape(shape)
    for axis, factor in enumerate(factors):
        image = counts.max(axis, keepdims=True) if factor.is_text else np.flip(counts, axis)
        counts = np.maximum(counts, image)
    return int(counts.sum()) - len(cells)


def _is_nearly_orthogonal(factor: _Factor, inputs: list[_Factor]) -> bool:
    """Whether no level of the text `factor` is correlated with an input, or with its levels."""
    contrasts = np.hstack([_build_contrasts(other) for other in inputs])
    return bool(np.abs(_build_contrasts(factor).T @ contrasts).max() <= _MAX_CORRELATION)


def _build_contrasts(factor: _Factor) -> np.ndarray:
    """Centered columns of unit norm: the level indicators for text, and otherwise the ranks."""
    columns = np.eye(factor.level_count)[factor.codes] if factor.is_text else factor.codes[:, None]
    centered = columns - columns.mean(0)
    return centered / np.linalg.norm(centered, axis=0)
