"""`update` and `merge`: adding new rows, or another model's data, to a `FittedState`."""

from dataclasses import replace
from typing import Any

import chex
import jax
import numpy as np

from jmvn.conjugate.summary import Summary, pool_summaries
from jmvn.conjugate.synthetic_rows import synthesize_rows
from jmvn.distributions.mixture import Mixture
from jmvn.foundations.errors import InputError
from jmvn.foundations.notices import emit_warning
from jmvn.foundations.pytree import index_tree
from jmvn.io.column_names import format_list
from jmvn.io.identifiability import CENSORING_REASONS
from jmvn.io.raw_table import RawTable
from jmvn.table.fitted_state import FittedState
from jmvn.table.fitting.estimation import (
    check_posterior,
    fit_observations,
    has_closed_form,
    summarize_rows,
)
from jmvn.table.fitting.repeated_rows import downweight_repeated_rows
from jmvn.table.fitting.shared_rows import build_shared_rows_error, count_shared_rows
from jmvn.table.host import to_numpy
from jmvn.table.ingestion import (
    build_observations,
    find_column,
    find_unknown_numeric_columns,
    open_table_for_model,
    read_columns,
)
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import SYNTHETIC_INDEX, UNKNOWN_LABEL, Observations

_pool_summaries = jax.jit(pool_summaries)
# A column that was set aside for one of these reasons may be informative in new rows.
_UNINFORMATIVE = ("constant", *CENSORING_REASONS)


def update_state(state: FittedState, source: Any, labels: Any, weights: Any) -> FittedState:
    spec = state.spec
    raw = open_table_for_model(spec, source)
    if labels is None and spec.label_names:
        labels = find_column(spec.label_column, raw) or np.full(len(raw.rows), None)
    elif labels is not None and not spec.label_names:
        raise InputError("The model was fitted without labels, so new rows cannot have them.")
    weights = find_column(spec.weight_column, raw) if weights is None else weights
    extras = [name for name in (labels, weights) if isinstance(name, str)]
    table = read_columns(raw, spec.columns, extras)
    warn_of_unused_columns(spec, raw, extras)
    extended_spec, rows = build_observations(spec, table, labels, weights)
    return _add_data(_extend_labels(state, extended_spec), rows, None, rows.compute_data_range())


def warn_of_unused_columns(spec: ModelSpec, raw: RawTable, extras: list[str]) -> None:
    uninformative = [
        name
        for name, reason in spec.set_aside.items()
        if reason in _UNINFORMATIVE and find_column(name, raw)
    ]
    if unused := find_unknown_numeric_columns(spec, raw, extras) + uninformative:
        emit_warning(f"Left out the columns that the model does not have: {format_list(unused)}.")


def check_same_model(first_spec: ModelSpec, second_spec: ModelSpec) -> list[int]:
    """The second model's index of each of the first's columns, if the two can be merged."""
    if len(first_spec.columns) != len(second_spec.columns):
        raise InputError(
            f"The models' columns differ: {format_list(first_spec.columns)} and "
            f"{format_list(second_spec.columns)}."
        )
    order = second_spec.get_column_indices(first_spec.columns)
    if (first_spec.is_log != second_spec.is_log[order]).any():
        raise InputError("The models put different columns on a log scale. Refit one of them.")
    has_labels = bool(first_spec.label_names)
    if has_labels != bool(second_spec.label_names) or not (
        has_labels or first_spec.components == second_spec.components
    ):
        raise InputError("The models must both have labels, or the same number of components.")
    if not _are_close(
        _flatten_prior(first_spec, list(range(len(order)))), _flatten_prior(second_spec, order)
    ):
        raise InputError(
            "The models have different priors, but merge requires equal priors. "
            "Refit one with the other's prior."
        )
    return order


def merge_states(first: FittedState, second: FittedState) -> FittedState:
    order = check_same_model(first.spec, second.spec)
    if first.spec.label_names:
        names = tuple(sorted({*first.spec.label_names, *second.spec.label_names}))
        first, second = (
            _extend_labels(state, replace(state.spec, label_names=names, components=len(names)))
            for state in (first, second)
        )
    data = second.summaries
    data = Summary(data.count, data.mean[..., order], data.scatter[..., order, :][..., order])
    rows = second.rows and second.rows.select_columns(order)
    _check_disjoint(first, rows, data)
    return _add_data(first, rows, None if second.sampling else data, second.data_range[:, order])


def _check_disjoint(state: FittedState, rows: Observations | None, data: Summary) -> None:
    """Refuse to add `rows`, or their summary `data`, if the state already contains some of them."""
    shared_count = 0.0
    leaves = zip(jax.tree.leaves(state.summaries), jax.tree.leaves(data), strict=True)
    if state.count > 2 and all(np.array_equal(*pair) for pair in leaves):
        shared_count = state.count
    elif state.rows and rows:
        dist, dim = state.predictive, len(state.spec.columns)
        components = dist.components if isinstance(dist, Mixture) else dist
        factors = np.asarray(components.lower).reshape(-1, dim, dim)
        residual_sd = np.median(1 / np.linalg.norm(np.linalg.inv(factors), axis=-2), 0)
        shared_count = count_shared_rows(state.rows, rows, residual_sd)
    if shared_count:
        raise build_shared_rows_error(shared_count)


def _add_data(
    state: FittedState, rows: Observations | None, data: Summary | None, data_range: np.ndarray
) -> FittedState:
    """Add rows, or their closed-form summary `data`, or both, to a state."""
    spec = state.spec
    if data is None and rows is not None and has_closed_form(spec, rows):
        data = summarize_rows(rows, spec.components)
    if state.sampling is None and data is not None:
        all_rows = state.rows and rows and state.rows.concatenate(rows)
        pooled = to_numpy(_pool_summaries(state.summaries, data))
        if all_rows and (discounted := downweight_repeated_rows(spec, all_rows)) is not all_rows:
            pooled, all_rows = summarize_rows(discounted, spec.components), discounted
        return check_posterior(
            FittedState(spec, pooled, state.data_range, all_rows).extend_data_range(data_range)
        )
    if rows is None:
        assert data is not None
        rows = _synthesize_observations(data, spec)
    all_rows = (state.rows or _synthesize_observations(state.summaries, spec)).concatenate(rows)
    return replace(
        fit_observations(spec, all_rows), data_range=state.extend_data_range(data_range).data_range
    )


def _synthesize_observations(data: Summary, spec: ModelSpec) -> Observations:
    """Rows with exactly the summaries of a closed form, for a sampler, which needs rows."""
    if (abs(data.count - data.count.round()) > 1e-6).any():
        raise InputError(
            "Incomplete rows cannot be added to a model that has fractional weights. "
            "Refit it with whole-number weights."
        )
    blocks = [synthesize_rows(index_tree(data, (0, k))) for k in range(spec.components)]
    labels = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
    return Observations(
        np.concatenate(blocks),
        np.full(len(labels), SYNTHETIC_INDEX),
        labels=labels if spec.label_names else None,
    )


def _extend_labels(state: FittedState, spec: ModelSpec) -> FittedState:
    """The state under a spec that has more labels, whose components start empty."""
    if spec.label_names == state.spec.label_names:
        return state
    indices = np.array([spec.label_names.index(name) for name in state.spec.label_names])

    def pad_components(leaf: np.ndarray) -> np.ndarray:
        result = np.zeros((len(leaf), spec.components, *leaf.shape[2:]))
        result[:, indices] = leaf
        return result

    rows = state.rows
    if rows is not None and rows.labels is not None:
        rows = replace(
            rows, labels=np.where(rows.labels == UNKNOWN_LABEL, UNKNOWN_LABEL, indices[rows.labels])
        )
    return replace(
        state, spec=spec, summaries=jax.tree.map(pad_components, state.summaries), rows=rows
    )


def _flatten_prior(spec: ModelSpec, order: list[int]) -> list[chex.Array]:
    """A spec's prior as arrays, with its columns in the given order."""
    terms: list[chex.Array] = []
    if spec.mean_prior is not None:
        moments = np.zeros((2, len(order)))
        moments[:, spec.mean_prior.columns] = spec.mean_prior.mean, spec.mean_prior.sd
        terms.append(moments[:, order])
    if spec.prior is not None:
        components = spec.prior.components
        factor = components.lower[:, order]
        terms += [
            spec.prior.concentration,
            components.count,
            components.df,
            components.mean[:, order],
            factor @ factor.mT,
        ]
    return terms


def _are_close(first: list[chex.Array], second: list[chex.Array]) -> bool:
    return [np.shape(term) for term in first] == [np.shape(term) for term in second] and all(
        np.allclose(a, b, rtol=1e-9, atol=1e-12 * np.abs(a).max())
        for a, b in zip(first, second, strict=True)
    )
