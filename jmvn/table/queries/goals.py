"""Reading a search's specification and objective, and evaluating them at many settings."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import numpy as np

from jmvn.distributions.mixture import as_mixture
from jmvn.foundations.errors import InputError
from jmvn.io.column_names import format_list, quote_text
from jmvn.mixtures.box_queries import condition_with_full_rank
from jmvn.mixtures.conditioning import Condition
from jmvn.mixtures.goals import Goal, evaluate_goal
from jmvn.regression.queries import PointQueries, predict_outputs
from jmvn.regression.surface import Surface
from jmvn.table.fitted_state import Predictive
from jmvn.table.host import map_rows
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import Observations
from jmvn.table.queries.conditions import build_condition
from jmvn.table.queries.probability import build_boxes, read_specification
from jmvn.table.states import ModelState
from jmvn.table.surface.points import build_expander
from jmvn.table.surface.state import SurfaceState

CHUNK_LENGTH = 32  # one length, so that a search compiles one program
_SEARCH_POINT_COUNT = 256  # over which inputs that are not set are averaged

# Of rows (n, d): the log-probability of the specification, and the objective on the model's scale.
type GoalFunction = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class GoalRequest:
    """The `spec`, `maximize` and `minimize` arguments of a search, as the user gave them."""

    spec: object
    maximize: str | None
    minimize: str | None

    @property
    def objective(self) -> str | None:
        return self.minimize if self.maximize is None else self.maximize

    def __post_init__(self) -> None:
        if self.maximize is not None and self.minimize is not None:
            raise InputError(
                "Give maximize or minimize, not both. Put a limit on the other column in spec."
            )
        if not isinstance(self.objective, str | None):
            raise InputError("maximize and minimize take one column's name. Limit others in spec.")

    def find_columns(self, model_spec: ModelSpec) -> list[int]:
        """The indices of the columns in the specification or the objective."""
        columns = model_spec.get_column_indices(() if self.objective is None else self.objective)
        if self.spec is not None:
            columns += np.flatnonzero(read_specification(model_spec, self.spec).censored).tolist()
        return sorted(set(columns))


def read_goal(model_spec: ModelSpec, request: GoalRequest, query: Observations) -> Goal:
    """The goal over all columns of a joint model, or over the outputs of a surface."""
    predicted = model_spec.output_indices
    for column in np.setdiff1d(request.find_columns(model_spec), predicted)[:1]:
        raise InputError(
            f"Column {quote_text(model_spec.columns[column])} is an input, so it cannot be in the "
            f"spec or the objective. The outputs are {format_list(model_spec.outputs)}."
        )
    direction = np.zeros(len(model_spec.columns))
    if request.objective is not None:
        column = model_spec.get_column_index(request.objective)
        if not np.isnan(query.values[0, column]) or query.censored[0, predicted].any():
            raise InputError(
                "With maximize or minimize, given cannot hold that column, or a range of a column "
                "that is predicted. Put the range in spec."
            )
        direction[column] = 1 if request.minimize is None else -1
    if request.spec is None:
        return Goal(np.zeros(0, int), (np.zeros(0), np.zeros(0)), None, direction[predicted])
    boxes = build_boxes(read_specification(model_spec, request.spec), query)
    if not boxes.is_feasible[0]:
        raise InputError(
            "given violates spec, so no setting can meet it. Change given, or widen spec."
        )
    columns = np.intersect1d(boxes.columns, predicted)
    box, given = jax.tree.map(lambda bound: bound[0, columns], (boxes.intersection, boxes.given))
    given = given if query.censored[0, predicted].any() else None
    return Goal(np.searchsorted(predicted, columns), box, given, direction[predicted])


def build_goal_function(
    state: ModelState, goal: Goal, query: Observations, example: np.ndarray
) -> GoalFunction:
    """The goal at rows that, like the row `example`, hold the query's values and the settings."""
    query = query.replace_values(example[None])
    if isinstance(state, SurfaceState):
        expand = build_expander(state, query, _SEARCH_POINT_COUNT)
        chunk = query[np.zeros(CHUNK_LENGTH, int)]

        def evaluate_chunk(rows: np.ndarray) -> tuple[jax.Array, jax.Array]:
            return _evaluate_surface(state.surface, expand(replace(chunk, values=rows)), goal)
    else:
        condition = build_condition(state.spec, query)

        def evaluate_chunk(rows: np.ndarray) -> tuple[jax.Array, jax.Array]:
            return _evaluate_joint(state.predictive, condition._replace(values=rows), goal)

    return lambda rows: map_rows(evaluate_chunk, rows, width=2**21, min_length=CHUNK_LENGTH)  # type: ignore[return-value]


@jax.jit
def _evaluate_joint(
    dist: Predictive, condition: Condition, goal: Goal
) -> tuple[jax.Array, jax.Array]:
    return evaluate_goal(as_mixture(condition_with_full_rank(dist, condition)), goal)


@jax.jit
def _evaluate_surface(
    surface: Surface, queries: PointQueries, goal: Goal
) -> tuple[jax.Array, jax.Array]:
    warp = jax.tree.map(lambda leaf: leaf[goal.columns], surface.output_warp)
    box, given_box = jax.tree.map(warp.warp_values, (goal.box, goal.given_box))
    return evaluate_goal(
        predict_outputs(surface, queries), goal._replace(box=box, given_box=given_box)
    )
