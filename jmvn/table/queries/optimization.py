"""`Model.optimize`: the settings that best meet a specification, an objective, or both."""

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from jmvn.foundations.errors import InputError
from jmvn.foundations.estimate import Estimate
from jmvn.table.host import check_level, derive_key
from jmvn.table.observations import Observations
from jmvn.table.queries.goals import GoalFunction, GoalRequest, build_goal_function, read_goal
from jmvn.table.queries.prediction import predict_cells
from jmvn.table.queries.probability import compute_probability
from jmvn.table.queries.search import (
    SearchSpace,
    build_search_space,
    build_setting_error,
    decode_settings,
    maximize_score,
    read_ranges,
)
from jmvn.table.states import ModelState
from jmvn.table.surface.conversion import convert_if_curved
from jmvn.table.surface.runs import list_settable_inputs
from jmvn.table.surface.state import SurfaceState

# Beside an objective, the specification keeps this fraction of its greatest probability.
_PROBABILITY_FRACTION = 0.9


@dataclass(frozen=True)
class Optimum:
    """The best settings: the result of `Model.optimize`.

    Attributes:
        settings: the value or level of each column in `over`, and of the other parts of its blend.
        probability: of meeting the specification at `settings`, with its integration error. None
            if there is no specification.
        extrapolated: whether `settings` are far from the data.
        predictions: the outputs at `settings`, as from `Model.predict`. For a joint model, those
            are the columns of the specification and the objective.
        at_bounds: the numeric settings that are at a limit of their range, beyond which the
            optimum may lie.

    Example:
        >>> import jmvn
        >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
        >>> optimum = model.optimize({"effect": (5.8, 6.2)}, ["dose"])
        >>> print(f"{optimum.settings['dose']:.1f}", optimum.extrapolated)
        3.0 False
    """

    settings: dict[str, float | str]
    probability: Estimate | None
    extrapolated: bool
    predictions: pd.DataFrame = field(repr=False, compare=False)
    at_bounds: tuple[str, ...]


def optimize_settings(
    state: ModelState, request: GoalRequest, over: object, query: Observations, level: float
) -> Optimum:
    check_level(level)
    if request.spec is None and request.objective is None:
        raise InputError("optimize needs a goal. Give spec, maximize or minimize.")
    if isinstance(state, SurfaceState):
        ranges = read_ranges(list_settable_inputs(state.spec, query) if over is None else over)
    else:
        ranges = read_ranges(over)
        columns = state.spec.get_column_indices(ranges)
        for column in np.intersect1d(columns, request.find_columns(state.spec))[:1]:
            raise build_setting_error(state.spec.columns[column])
        state, query = convert_if_curved(state, columns, request.find_columns(state.spec), query)
    spec, space = state.spec, build_search_space(state, ranges, query)
    runs = np.empty((0, len(spec.columns))) if state.rows is None else state.rows.values[:10_000]
    pool = space.sample_rows(np.random.default_rng(derive_key(spec.seed)), runs)
    evaluate = build_goal_function(state, read_goal(spec, request, query), query, pool[0])
    row = _find_best_row(evaluate, request, space, pool)

    is_exact, best = ~np.isnan(row), query.replace_values(row[None])
    probability = None
    if request.spec is not None:
        estimate = compute_probability(state, request.spec, best)
        probability = Estimate(estimate.value.item(), estimate.error.item())
    targets = spec.output_indices if spec.inputs else np.array(request.find_columns(spec))
    targets = targets if is_exact[targets].all() else targets[~is_exact[targets]]
    predictions = predict_cells(state, best, np.zeros(len(targets), int), targets, level)
    settings = decode_settings(state, row[None], space.columns)
    return Optimum(
        {name: values.tolist()[0] for name, values in settings.items()},
        probability,
        bool(predictions["extrapolated"].iloc[0]),
        predictions.drop(columns=["row", "extrapolated"]),
        tuple(spec.columns[column] for column in space.find_columns_at_limits(row)),
    )


def _find_best_row(
    evaluate: GoalFunction, request: GoalRequest, space: SearchSpace, pool: np.ndarray
) -> np.ndarray:
    min_score = -math.inf

    def score_probability(log_probs: np.ndarray) -> np.ndarray:
        """An increasing function whose slope vanishes neither near zero probability nor near 1."""
        return -np.log(np.maximum(-log_probs, 0) + 1e-10)

    if request.spec is not None:
        row = maximize_score(
            lambda rows: (score_probability(evaluate(rows)[0]), np.ones(len(rows))), space, pool
        )
        if request.objective is None:
            return row
        min_score = score_probability(
            evaluate(row[None])[0] + math.log(_PROBABILITY_FRACTION)
        ).item()
        pool = np.vstack([row, pool])
    objectives = evaluate(pool[:256])[1]
    center, scale = objectives.mean(), objectives.std() or 1

    def score_objective(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_probs, objectives = evaluate(rows)
        return (objectives - center) / scale, np.minimum(
            score_probability(log_probs) - min_score, 30
        )

    return maximize_score(score_objective, space, pool)
