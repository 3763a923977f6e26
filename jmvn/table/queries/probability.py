"""`Model.probability`: the probability of meeting a specification.

In this module, `spec` is the user's specification, and `model_spec` is the `ModelSpec`.
"""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import chex
import jax
import numpy as np

from jmvn.foundations.errors import InputError
from jmvn.foundations.estimate import Estimate
from jmvn.io.column_names import quote_text
from jmvn.mixtures.box_queries import Box, compute_conditional_box_log_prob
from jmvn.mixtures.conditioning import Condition
from jmvn.table.fitted_state import Predictive
from jmvn.table.host import derive_key
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import Observations
from jmvn.table.queries.conditions import map_queries, read_conditions
from jmvn.table.states import ModelState
from jmvn.table.surface.state import SurfaceState
lazy from jmvn.table.surface.prediction import compute_log_probs

_POINT_COUNT = 2**14  # of the numerical integration


class SpecificationBoxes(NamedTuple):
    """A specification and the ranges of n queries, as bounds of shape (n, d)."""

    columns: np.ndarray  # the indices of the columns that have a finite bound
    intersection: Box  # of the specification and the ranges
    given: Box | None  # the ranges alone
    is_feasible: np.ndarray  # whether each query is compatible with the specification


def compute_probability(state: ModelState, spec: object, queries: Observations) -> Estimate:
    """P(spec | query), for each query."""
    boxes = build_boxes(read_specification(state.spec, spec), queries)
    if isinstance(state, SurfaceState):
        log_probs = compute_log_probs(state, queries, *boxes[:3])
    else:
        function = functools.partial(_compute_log_probs, derive_key(state.spec.seed), boxes.columns)
        log_probs = map_queries(state, queries, function, boxes.intersection, boxes.given)
    value = np.where(boxes.is_feasible, np.minimum(np.exp(log_probs.value), 1), 0)
    if np.isnan(value).any():
        raise InputError(
            "The values in given are too far from the data to compute a probability. "
            "Check their units."
        )
    return Estimate(value, np.where(value > 0, value * log_probs.error, 0))


def read_specification(model_spec: ModelSpec, spec: object) -> Observations:
    """The specification as one row of ranges."""
    if not isinstance(spec, Mapping) or not spec:
        raise InputError("spec must map columns to ranges, such as {'yield': (90, None)}.")
    for name in spec if model_spec.categories else ():
        if model_spec.is_categorical[model_spec.get_column_index(name)]:
            raise InputError(f"spec takes numeric columns, but {quote_text(name)} is categorical.")
    required = read_conditions(model_spec, spec)
    if required.labels is not None:
        raise InputError("spec takes numeric columns. For a label's probability, use membership.")
    for column in np.flatnonzero(~np.isnan(required.values[0]))[:1]:
        raise InputError(
            f"The spec for {quote_text(model_spec.columns[column])} is one exact value, which has "
            "no probability. Give a range, such as 90.. or 89.5..90.5."
        )
    if not required.censored.any():
        raise InputError("spec has no finite bound. Give a range with at least one finite end.")
    return required


def build_boxes(required: Observations, queries: Observations) -> SpecificationBoxes:
    (minimum, maximum), values, given = required.bounds, queries.values, queries.bounds
    low, high = np.maximum(minimum, given[0]), np.minimum(maximum, given[1])
    is_feasible = ~((values < minimum) | (values > maximum) | (low >= high)).any(1)
    is_unbounded = ~np.isnan(values) | ~is_feasible[:, None]
    intersection = np.where(is_unbounded, -np.inf, low), np.where(is_unbounded, np.inf, high)
    columns = np.flatnonzero((np.isfinite(low) | np.isfinite(high)).any(0))
    return SpecificationBoxes(
        columns, intersection, given if queries.censored.any() else None, is_feasible
    )


@jax.jit
def _compute_log_probs(
    key: chex.PRNGKey, columns: jax.Array, dist: Predictive, condition: Condition, *boxes: Any
) -> Estimate:
    def compute_row(row: tuple[Any, ...]) -> Estimate:
        values, allowed, box, given_box = row
        row_condition = Condition(condition.observed, values, allowed)
        return compute_conditional_box_log_prob(
            key, dist, row_condition, columns, box, given_box, _POINT_COUNT
        )

    return jax.lax.map(compute_row, (condition.values, condition.allowed, *boxes))
