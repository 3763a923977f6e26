"""`Model.suggest_runs`: the next runs, by expected improvement or by information gained."""

import functools
import math
from typing import Any

import jax
import numpy as np
import pandas as pd

from jmvn.foundations.arguments import check_positive_int
from jmvn.foundations.errors import InputError
from jmvn.foundations.progress import track_progress
from jmvn.io.column_names import quote_text
from jmvn.mixtures.goals import Goal
from jmvn.regression.acquisition import (
    PlannedRuns,
    compute_log_improvement,
    compute_log_information,
)
from jmvn.table.categories import add_levels
from jmvn.table.fitted_state import FittedState
from jmvn.table.host import derive_key, map_rows, pad_rows
from jmvn.table.ingestion import find_column, open_table_for_model
from jmvn.table.queries.conditions import read_conditions, read_queries
from jmvn.table.queries.goals import CHUNK_LENGTH, GoalRequest, build_goal_function, read_goal
from jmvn.table.queries.search import (
    SearchSpace,
    build_search_space,
    decode_settings,
    maximize_score,
    rank_rows,
    read_ranges,
)
from jmvn.table.states import ModelState
from jmvn.table.surface.conversion import convert_to_surface
from jmvn.table.surface.runs import find_blocks, list_settable_inputs
from jmvn.table.surface.state import SurfaceState

MAX_RUN_COUNT = 100
_MIN_DISTANCE = 0.05  # between two suggestions, in units of each input's range
_RANGE_DIGITS = 3  # a setting is rounded to this many digits of its range
_MAX_INCUMBENT_ROWS = 4096
_MIN_LOG_PROB = math.log(0.5)  # of the specification, in a run that may be the incumbent

_compute_log_improvement = jax.jit(compute_log_improvement)
_compute_log_information = jax.jit(compute_log_information)


def suggest_runs(
    state: ModelState, count: int, request: GoalRequest, over: Any, candidates: Any
) -> pd.DataFrame:
    """Choose runs one by one, each as if those before it had given their predicted outputs."""
    if check_positive_int(count, "count") > MAX_RUN_COUNT:
        raise InputError(f"count={count} exceeds the limit of {MAX_RUN_COUNT} runs. Reduce count.")
    ranges = {} if over is None else read_ranges(over)
    if isinstance(state, FittedState):
        state = _convert_joint_model(state, request, ranges, candidates)
    assert isinstance(state, SurfaceState)
    if candidates is not None:
        # A candidate may have a level that no run has had.
        candidates = open_table_for_model(state.spec, candidates)
        state = state.append_levels(add_levels(state.spec, candidates).categories)
    spec, no_query = state.spec, read_conditions(state.spec, {})
    stated = {spec.columns[spec.get_column_index(name)]: each for name, each in ranges.items()}
    # A new run's block is its own, so the last one stands in for it.
    blocks = {
        name: spec.categories[name][-1]
        for name in np.array(spec.inputs)[find_blocks(spec)].tolist()
    }
    settable = list_settable_inputs(spec, no_query)
    space = build_search_space(state, dict.fromkeys(settable) | blocks | stated, no_query)
    columns = np.array(spec.get_column_indices(settable))
    generator, index = np.random.default_rng(derive_key(spec.seed, len(state.rows))), None
    if candidates is None:
        pool = space.sample_rows(generator, state.rows.values[:_MAX_INCUMBENT_ROWS])
    else:
        pool, index = _read_candidates(
            state, candidates, space, columns, spec.get_column_indices(stated)
        )

    goal = read_goal(spec, request, no_query)
    planner = _Planner(state, goal, space, count, is_continuous=candidates is None)
    positions = []
    for _ in track_progress(range(count), "Choosing runs", count > 8):
        if candidates is None:
            row = _round_settings(
                space, maximize_score(planner.score_rows, space, pool), spec.is_log
            )
        else:
            positions.append(rank_rows(planner.score_rows, pool).argmax())
            row = pool[positions[-1]]
        if planner.measure_distances(row[None]) == 0:
            raise InputError(
                f"count={count}, but there are only {len(planner.rows)} distinct runs to choose "
                "from. Reduce count, or allow more settings."
            )
        planner.add_row(row)
    frame = pd.DataFrame(decode_settings(state, planner.rows, columns))
    return frame if index is None else frame.set_index(index[positions])


class _Planner:
    """The runs chosen so far, and the score of a further one."""

    def __init__(
        self, state: SurfaceState, goal: Goal, space: SearchSpace, count: int, is_continuous: bool
    ) -> None:
        self._state, self._goal, self._space = state, goal, space
        self._min_distance = _MIN_DISTANCE if is_continuous else 1e-9
        self._capacity = 8 if count <= 8 else 32 if count <= 32 else MAX_RUN_COUNT
        self.rows = np.empty((0, len(state.spec.columns)))
        self._evaluate_goal = build_goal_function(
            state, goal, read_conditions(state.spec, {}), space.low
        )
        self._incumbent = None
        if np.any(goal.direction):
            runs = state.expand_settings()[:: -(-len(state.settings) // _MAX_INCUMBENT_ROWS)]
            blocks = state.spec.input_indices[find_blocks(state.spec)]
            runs[:, blocks] = space.low[blocks]
            log_probs, objectives = self._evaluate_goal(runs)
            # Until some run is likely to meet the specification, any that does is an improvement.
            self._incumbent = objectives[log_probs >= _MIN_LOG_PROB].max(initial=objectives.min())

    def add_row(self, row: np.ndarray) -> None:
        self.rows = np.vstack([self.rows, row])
        if self._incumbent is not None:
            log_probs, objectives = self._evaluate_goal(row[None])
            self._incumbent = objectives[log_probs >= _MIN_LOG_PROB].max(initial=self._incumbent)

    def score_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log of the gain times the specification's probability, and the margin of distance."""
        inputs, surface = self._state.spec.input_indices, self._state.surface
        planned = PlannedRuns(
            pad_rows(self.rows[:, inputs], self._capacity),
            np.arange(self._capacity) < len(self.rows),
        )
        if self._incumbent is None:
            compute = functools.partial(_compute_log_information, surface, planned=planned)
        else:
            compute = functools.partial(
                _compute_log_improvement,
                surface,
                planned=planned,
                direction=self._goal.direction,
                incumbent=self._incumbent,
            )
        gains = map_rows(compute, rows[:, inputs], width=2**21, min_length=CHUNK_LENGTH)
        margins = np.minimum(self.measure_distances(rows) / self._min_distance - 1, 1e3)
        log_probs = self._evaluate_goal(rows)[0] if len(self._goal.columns) else 0
        return gains + log_probs, margins

    def measure_distances(self, rows: np.ndarray) -> np.ndarray:
        """From each row to the nearest chosen one. Different levels are a whole range apart."""
        space, inputs = self._space, self._state.spec.input_indices
        spans = np.where(space.low < space.high, space.high - space.low, 1)[inputs]
        differences = (rows[:, None, inputs] - self.rows[:, inputs]) / spans
        is_categorical = self._state.spec.is_categorical[inputs]
        squares = np.where(is_categorical, differences != 0, differences**2)
        return np.sqrt(squares.sum(-1).min(1, initial=len(inputs)))


def _convert_joint_model(
    state: FittedState, request: GoalRequest, ranges: dict[str, Any], candidates: Any
) -> ModelState:
    spec, outputs = state.spec, request.find_columns(state.spec)
    settings = spec.get_column_indices(ranges)
    if candidates is not None and not settings:
        raw = open_table_for_model(spec, candidates)
        settings = [
            j for j, name in enumerate(spec.columns) if find_column(name, raw) and j not in outputs
        ]
    if not settings:
        raise InputError(
            "This model has no inputs. Name the columns to set in over, or fit with inputs=[...]."
        )
    return convert_to_surface(state, settings, outputs)


def _read_candidates(
    state: SurfaceState,
    candidates: Any,
    space: SearchSpace,
    columns: np.ndarray,
    limited: list[int],
) -> tuple[np.ndarray, pd.Index]:
    """The candidates' settings that are within the `limited` columns' ranges, and their index."""
    queries = read_queries(state.spec, candidates, strict=False)
    queries = queries[~queries.is_empty]
    rows = np.tile(space.low, (len(queries), 1))
    rows[:, columns] = queries.values[:, columns]
    for row, column in np.argwhere(np.isnan(rows[:, columns]))[:1].tolist():
        raise InputError(
            f"Row {queries.index[row]} of candidates has no exact value for input "
            f"{quote_text(state.spec.columns[columns[column]])}."
        )
    is_allowed = ((space.low <= rows) & (rows <= space.high))[:, limited].all(1)
    for column in set(limited) & set(space.levels):
        is_allowed &= np.isin(rows[:, column], space.levels[column])
    if not is_allowed.any():
        raise InputError("No row of candidates is within the limits in over.")
    return rows[is_allowed], pd.Index(queries.index[is_allowed])


def _round_settings(space: SearchSpace, row: np.ndarray, is_log: np.ndarray) -> np.ndarray:
    """Drop the digits that no experimenter could set. A blend's largest part keeps its total."""
    rounded = row.copy()
    for column in np.setdiff1d(space.continuous, space.find_columns_at_limits(row)):
        value, span = row[column], space.high[column] - space.low[column]
        if is_log[column]:
            value, span = math.exp(value), math.exp(value) * min(span, 1)
        value = round(value, _RANGE_DIGITS - 1 - math.floor(math.log10(span)))
        rounded[column] = math.log(value) if is_log[column] else value
    for parts, _ in space.blends:
        part = parts[np.minimum(row - space.low, space.high - row)[parts].argmax()]
        rounded[part] = round(rounded[part] + (row - rounded)[parts].sum(), 12)
    return np.clip(rounded, space.low, space.high)
