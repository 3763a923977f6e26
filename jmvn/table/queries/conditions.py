"""Reading queries, and applying a compiled function to each query's `Condition`."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import chex
import jax
import numpy as np

from jmvn.foundations.errors import InputError
from jmvn.foundations.pytree import index_tree
from jmvn.io.cell_parser import parse_condition
from jmvn.io.column_names import format_list, match_column, quote_text
from jmvn.io.column_parser import read_labels
from jmvn.mixtures.conditioning import Condition
from jmvn.table.categories import encode_levels
from jmvn.table.fitted_state import FittedState, Predictive
from jmvn.table.host import map_rows
from jmvn.table.ingestion import (
    encode_labels,
    find_column,
    find_unknown_numeric_columns,
    open_table_for_model,
    read_model_columns,
    read_row_labels,
)
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import UNKNOWN_LABEL, Observations


def is_single_query(given: object) -> bool:
    """Whether `given` maps columns to single values or ranges. A list or an array is a column."""
    if given is None:
        return True
    return isinstance(given, Mapping) and all(
        isinstance(value, tuple) or (np.ndim(value) == 0 and not isinstance(value, Mapping))
        for value in given.values()
    )


def read_queries(spec: ModelSpec, given: Any, strict: bool = True) -> Observations:
    """A row for each query, with NaN wherever no exact value is given.

    If `strict`, a numeric column that the model does not have is an error. Otherwise it is ignored.
    """
    if is_single_query(given):
        return read_conditions(spec, given or {})
    raw = open_table_for_model(spec, given)
    if strict and (unknown := find_unknown_numeric_columns(spec, raw)):
        spec.get_column_index(unknown[0])  # raises, and suggests a near match
    names = [name for name in spec.columns if find_column(name, raw)]
    label_column = find_column(spec.label_column, raw)
    if not names and not label_column:
        raise InputError(f"The table has none of the model's columns: {format_list(spec.columns)}.")
    table = read_model_columns(spec, raw, names, [label_column] if label_column else [])
    rows = Observations.from_table(table, spec.columns, spec.log)
    if label_column is None:
        return rows
    labels = encode_labels(read_row_labels(table, label_column), spec.label_names)
    return dataclasses.replace(rows, labels=labels)


def read_conditions(spec: ModelSpec, conditions: Mapping[str, Any]) -> Observations:
    """One row, from a value, a range or a label for each of some columns."""
    values, lower_bounds, upper_bounds = (
        np.full((1, len(spec.columns)), fill_value) for fill_value in (np.nan, -np.inf, np.inf)
    )
    labels, seen = None, set()
    for name, condition in conditions.items():
        if (
            spec.label_column
            and match_column(name, [*spec.columns, *spec.set_aside]) == spec.label_column
        ):
            names = read_labels(np.array([condition], object))
            labels = encode_labels(names, spec.label_names)
            continue
        if (column := spec.get_column_index(name)) in seen:
            raise InputError(f"Column {quote_text(name)} is given twice. Give it once.")
        seen.add(column)
        if spec.is_categorical[column]:
            cells = np.fromiter([condition], object)
            values[:, column] = encode_levels(spec, spec.columns[column], cells)
            continue
        low, high = parse_condition(condition, name)
        if low == high:
            values[0, column] = low
        else:
            lower_bounds[0, column], upper_bounds[0, column] = low, high
    row = Observations(values, np.zeros(1, int), lower_bounds, upper_bounds, labels=labels)
    return row.take_logs(spec.columns, spec.log)


def read_single_query(spec: ModelSpec, given: Any) -> Observations:
    queries = read_queries(spec, given)
    if len(queries) != 1:
        raise InputError(f"given must be a single query here, but has {len(queries)} rows.")
    return queries


def build_condition(spec: ModelSpec, query: Observations) -> Condition:
    """The exact values and the label of a single query."""
    chex.assert_shape(query.values, (1, len(spec.columns)))
    values, allowed = index_tree((query.values, _get_allowed_components(spec, query)), 0)
    return Condition(~np.isnan(values), values, allowed)


def map_queries[T](
    state: FittedState,
    queries: Observations,
    function: Callable[..., T],
    *per_row: chex.ArrayTree,
    dist: Predictive | None = None,
) -> T:
    """Call a compiled `function(dist, condition, *per_row)` on chunks of the queries.

    The queries of a chunk have the same columns observed. `dist` defaults to the predictive.
    """
    dist, allowed = dist or state.predictive, _get_allowed_components(state.spec, queries)
    width = state.summaries.mean.size * 4
    order, results = [], []
    for observed, indices in group_by_pattern(~np.isnan(queries.values)):

        def evaluate_chunk(rows: tuple[Any, ...], observed: np.ndarray = observed) -> T:
            return function(dist, Condition(observed, *rows[:2]), *rows[2:])

        rows = index_tree((queries.values, allowed, *per_row), indices)
        results.append(map_rows(evaluate_chunk, rows, width=width))
        order.append(indices)
    return restore_order(results, order)


def restore_order[T](results: list[T], order: list[np.ndarray]) -> T:
    """Concatenate the results for groups of queries, whose indices are `order`."""
    if len(results) == 1:
        return results[0]
    inverse_order = np.argsort(np.concatenate(order))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[inverse_order], *results)


def _get_allowed_components(spec: ModelSpec, queries: Observations) -> np.ndarray | None:
    if queries.labels is None:
        return None
    labels = queries.labels[:, None]
    return (labels == np.arange(spec.components)) | (labels == UNKNOWN_LABEL)


def group_by_pattern(observed: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each distinct row of a mask over queries and columns, and the indices that have it."""
    if (observed == observed[0]).all():
        yield observed[0], np.arange(len(observed))
        return
    packed = np.ascontiguousarray(np.packbits(observed, 1))
    _, groups, counts = np.unique(
        packed.view(f"V{packed.shape[1]}"), return_inverse=True, return_counts=True
    )
    for indices in np.split(np.argsort(groups.ravel(), kind="stable"), np.cumsum(counts)[:-1]):
        yield observed[indices[0]], indices
