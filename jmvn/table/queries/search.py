"""Maximizing a score over settings that are numeric, categorical, or parts of a blend."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.optimize import minimize

from jmvn.foundations.errors import InputError
from jmvn.io.column_names import format_list, quote_text
from jmvn.table.categories import decode_levels, encode_levels
from jmvn.table.observations import Observations
from jmvn.table.queries.conditions import read_conditions
from jmvn.table.states import ModelState
from jmvn.table.surface.blends import Blend, project_to_blend
from jmvn.table.surface.state import SurfaceState

_POOL_SIZE = 1024
_MAX_POOLED_RUNS = 256
_START_COUNT = 4
_BOUND_FRACTION = 0.15  # of random values, on each side, that lie at the limit
_DIFFERENCE_STEP = 1e-5  # of each range
_MAX_ITERATIONS = 60
_MAX_LEVEL_CHANGES = 4
_VIOLATION_PENALTY = 1e9
_TOLERANCE = 1e-6
_SAFETY_MARGIN = 1e-4  # SLSQP approaches a constraint from outside

# Of rows (n, d): the values to maximize, and margins that must not be negative.
type Score = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class SearchSpace:
    """The rows that a search may visit, on the model's scale.

    Attributes:
        low, high: each column's limits, shape (d,). They are equal where a value is given, and NaN
            where a column is neither given nor set.
        columns: the indices of the settings.
        levels: the allowed codes of each categorical setting, by column index.
        blends: those that have a setting among their parts, with column indices.
    """

    low: np.ndarray
    high: np.ndarray
    columns: np.ndarray
    levels: dict[int, np.ndarray]
    blends: list[Blend]

    @functools.cached_property
    def continuous(self) -> np.ndarray:
        """The indices of the numeric settings that can vary."""
        return np.setdiff1d(np.flatnonzero(self.low < self.high), list(self.levels))

    def project_rows(self, rows: np.ndarray) -> np.ndarray:
        """The nearby rows that are within the limits and on the blends."""
        rows = np.clip(rows, self.low, self.high)
        for blend in self.blends:
            rows = project_to_blend(rows, self.low, self.high, blend)
        return rows

    def sample_rows(self, generator: np.random.Generator, runs: np.ndarray) -> np.ndarray:
        """Random rows, and some that are near `runs`."""
        fractions = generator.uniform(
            -_BOUND_FRACTION, 1 + _BOUND_FRACTION, (_POOL_SIZE, len(self.low))
        )
        rows = self.low + fractions * (self.high - self.low)
        runs = generator.permutation(runs)[:_MAX_POOLED_RUNS]
        rows[: len(runs)] = np.where(np.isnan(runs), rows[: len(runs)], runs)
        for column, codes in self.levels.items():
            is_allowed = np.isin(rows[:, column], codes) & (np.arange(len(rows)) < len(runs))
            rows[~is_allowed, column] = generator.choice(codes, (~is_allowed).sum())
        return self.project_rows(rows)

    def find_columns_at_limits(self, row: np.ndarray) -> np.ndarray:
        margins = np.minimum(row - self.low, self.high - row)[self.continuous]
        return self.continuous[margins <= _TOLERANCE * (self.high - self.low)[self.continuous]]


def read_ranges(over: object) -> dict[str, Any]:
    """`over` as a mapping from each name to its range, its levels or None."""
    if isinstance(over, str):
        over = [over]
    if not isinstance(over, Mapping | Sequence) or not over:
        raise InputError("over must list the columns to set, or map each to its range.")
    return dict(over) if isinstance(over, Mapping) else dict.fromkeys(over)


def build_search_space(
    state: ModelState, ranges: Mapping[str, Any], query: Observations
) -> SearchSpace:
    """The space of the columns in `ranges`, and of the other parts of their blends.

    A limit that is not stated is that of the data.
    """
    spec, values = state.spec, query.values[0]
    columns = spec.get_column_indices(ranges)
    if len(set(columns)) < len(columns):
        raise InputError("over names a column twice. Name each once.")
    by_column = dict(zip(columns, ranges.values(), strict=True))
    for column in columns:
        if not np.isnan(values[column]) or query.censored[0, column]:
            raise build_setting_error(spec.columns[column])
        if spec.inputs and spec.columns[column] not in spec.inputs:
            raise InputError(
                f"Column {quote_text(spec.columns[column])} is an output, so it cannot be set. The "
                f"inputs are {format_list(spec.inputs)}."
            )
    blends = []
    for parts, total in state.blends if isinstance(state, SurfaceState) else ():
        if np.isin(parts := spec.input_indices[parts], columns).any():
            blends.append(Blend(parts, total))
            for column in parts[np.isnan(values[parts])].tolist():
                by_column.setdefault(column, tuple(each[0, column] for each in query.bounds))
    levels = {
        column: _read_levels(state, spec.columns[column], limits)
        for column, limits in by_column.items()
        if spec.is_categorical[column]
    }
    stated = read_conditions(
        spec,
        {
            spec.columns[column]: limits
            for column, limits in by_column.items()
            if limits is not None and column not in levels
        },
    )
    limits = np.where(np.isnan(stated.values), np.concatenate(stated.bounds), stated.values)
    is_set = np.isin(np.arange(len(values)), list(by_column))
    low, high = np.where(is_set, np.where(np.isfinite(limits), limits, state.data_range), values)
    for column in np.flatnonzero(low > high)[:1].tolist():
        raise InputError(
            f"The range of {quote_text(spec.columns[column])} in over is outside the data's "
            "range, which supplies any missing limit. Give both limits."
        )
    for column, codes in levels.items():
        low[column], high[column] = codes.min(), codes.max()
    for parts, total in blends:
        if not low[parts].sum() * 0.99 <= total <= high[parts].sum() * 1.01:
            raise InputError(
                f"{format_list([spec.columns[part] for part in parts])} are a blend that sums to "
                f"{total:g}, but their limits allow only {low[parts].sum():g} to "
                f"{high[parts].sum():g}. Widen a range in over, or change given."
            )
    return SearchSpace(low, high, np.array(list(by_column)), levels, blends)


def build_setting_error(name: str) -> InputError:
    return InputError(
        f"Column {quote_text(name)} is a setting, so it cannot also be given, in the spec or the "
        "objective. To limit it, give its range in over."
    )


def decode_settings(state: ModelState, rows: np.ndarray, columns: np.ndarray) -> dict[str, Any]:
    """By name, some `columns` of rows (n, d), in the table's units and with levels as text."""
    spec, values = state.spec, state.spec.to_table_units(rows)
    return {
        name: decode_levels(spec, name, values[:, column])
        if name in spec.categories
        else values[:, column]
        for column in columns
        for name in [spec.columns[column]]
    }


def maximize_score(score: Score, space: SearchSpace, pool: np.ndarray) -> np.ndarray:
    """The best row: from the best few of `pool`, by SLSQP and by changing one level at a time."""
    pool = pool[np.argsort(-rank_rows(score, pool), kind="stable")]
    # Distinct starts reach different local maxima.
    spans = np.where(space.low < space.high, space.high - space.low, 1)[space.continuous]
    results: list[np.ndarray] = []
    others = pool
    while len(results) < _START_COUNT and len(others):
        results.append(_refine_row(score, space, others[0]))
        differences = others - others[0]
        is_far = (abs(differences[:, space.continuous]) > spans / 4).any(1)
        others = others[is_far | differences[:, list(space.levels)].any(1)]
    rows = np.array([*results, pool[0]])
    return rows[rank_rows(score, rows).argmax()]


def rank_rows(score: Score, rows: np.ndarray) -> np.ndarray:
    """The values, less a penalty that puts any row with a negative margin behind all others."""
    values, margins = score(rows)
    ranks = np.where(margins < -_TOLERANCE, _VIOLATION_PENALTY * (margins - 1), values)
    return np.nan_to_num(ranks, nan=-np.inf)


def _refine_row(score: Score, space: SearchSpace, row: np.ndarray) -> np.ndarray:
    for _ in range(_MAX_LEVEL_CHANGES + 1):
        row = _refine_continuous(score, space, row) if len(space.continuous) else row
        neighbors = [row]
        for column, codes in space.levels.items():
            neighbors += [np.where(np.arange(len(row)) == column, code, row) for code in codes]
        if len(neighbors) == 1 or not (best := rank_rows(score, np.array(neighbors)).argmax()):
            break
        row = neighbors[best]
    return row


def _refine_continuous(score: Score, space: SearchSpace, row: np.ndarray) -> np.ndarray:
    """Differences cost one batched call, and need no compiled gradient."""
    columns = space.continuous
    low, spans, dim = space.low[columns], (space.high - space.low)[columns], len(columns)
    offsets = np.vstack([np.zeros(dim), np.eye(dim), -np.eye(dim)]) * _DIFFERENCE_STEP

    def build_rows(points: np.ndarray) -> np.ndarray:
        rows = np.tile(row, (len(points), 1))
        rows[:, columns] = low + points * spans
        return rows

    @functools.lru_cache(1)
    def differentiate_score(point: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
        terms = np.nan_to_num(score(build_rows(point + offsets)), nan=-1e100, neginf=-1e100)
        return terms[:, 0], (terms[:, 1 : dim + 1] - terms[:, dim + 1 :]) / (2 * _DIFFERENCE_STEP)

    constraints = [
        {
            "type": "ineq",
            "fun": lambda point: differentiate_score(tuple(point))[0][1] - _SAFETY_MARGIN,
            "jac": lambda point: differentiate_score(tuple(point))[1][1],
        }
    ]
    start = (row[columns] - low) / spans
    for parts, total in space.blends:
        if (normal := np.isin(columns, parts) * spans / total).any():
            constraints.append(
                {
                    "type": "eq",
                    "fun": lambda point, normal=normal: normal @ (point - start),
                    "jac": lambda _, normal=normal: normal,
                }
            )
    iterates = [start]
    minimize(
        lambda point: tuple(-term[0] for term in differentiate_score(tuple(point))),
        start,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * dim,
        constraints=constraints,
        callback=iterates.append,
        options={"ftol": 1e-10, "maxiter": _MAX_ITERATIONS},
    )
    # The last iterate is not the best feasible one if the iterations ran out.
    points = np.array(iterates)
    points = np.where(abs(points - points.round()) < _TOLERANCE, points.round(), points)
    rows = build_rows(points)
    rows[:, columns] = np.where(points == 1, space.high[columns], rows[:, columns])
    rows = np.vstack([row, space.project_rows(rows)])
    return rows[rank_rows(score, rows).argmax()]


def _read_levels(state: ModelState, name: str, levels: object) -> np.ndarray:
    if levels is None:
        return np.arange(len(state.spec.categories[name]), dtype=float)
    cells = [*levels] if isinstance(levels, list | tuple | set | np.ndarray) else [levels]
    codes = encode_levels(state.spec, name, np.array(cells, object))
    if not len(codes) or np.isnan(codes).any():
        raise InputError(f"over must give {quote_text(name)} at least one level, and none empty.")
    return np.unique(codes)
