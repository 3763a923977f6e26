"""A surface from a joint model's rows, for the queries that a straight line cannot answer."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jmvn.foundations.errors import InputError
from jmvn.foundations.notices import emit_warning
from jmvn.foundations.pytree import replace_fields
from jmvn.io.column_names import format_list
from jmvn.table.fitted_state import FittedState
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import Observations
from jmvn.table.states import ModelState
from jmvn.table.surface.blends import find_blends
from jmvn.table.surface.fitting import fit_surface
from jmvn.table.surface.linearity import is_line_rejected
from jmvn.table.surface.runs import MAX_INPUTS, MAX_OUTPUTS

_MAX_BLEND_ROWS = 10_000


def convert_if_curved(
    state: FittedState, settings: Sequence[int], outputs: Sequence[int], query: Observations
) -> tuple[ModelState, Observations]:
    """The surface and the query on its columns, if the rows reject a plane or lie on a blend."""
    if state.spec.components > 1:
        return state, query
    if state.rows is None:
        emit_warning(
            "This model has no rows, so its straight line could not be checked for curvature. To "
            "check it, optimize the model of the table itself."
        )
        return state, query
    given = np.flatnonzero(~np.isnan(query.values[0]) | query.censored[0])
    rows, inputs = _get_own_rows(state), np.setdiff1d([*settings, *given], outputs)
    parts = _find_blend_parts(state.spec, rows, settings, outputs)
    inputs = np.union1d(inputs, parts).astype(int)
    if len(inputs) > MAX_INPUTS or len(outputs) > MAX_OUTPUTS:
        return state, query
    if parts:
        reason = f"{format_list([state.spec.columns[part] for part in parts])} are a blend"
    elif is_line_rejected(rows.values[:, inputs], rows.values[:, outputs]):
        reason = "The rows reject a straight line"
    else:
        return state, query
    spec, columns = _build_surface_spec(state.spec, inputs.tolist(), outputs)
    emit_warning(
        f"{reason}, so this answer is from a response surface with inputs "
        f"{format_list(spec.inputs)}. To use it for every query, fit with those inputs."
    )
    return fit_surface(spec, rows.select_columns(columns)), query.select_columns(columns)


def convert_to_surface(
    state: FittedState, settings: Sequence[int], outputs: Sequence[int]
) -> ModelState:
    """The surface of `outputs`, or of all other columns if there are none."""
    if state.rows is None or state.spec.components > 1:
        raise InputError(
            "suggest_runs needs a response surface, or one Gaussian that has its rows. Fit the "
            "table with inputs=[...]."
        )
    rows = _get_own_rows(state)
    inputs = sorted({*settings, *_find_blend_parts(state.spec, rows, settings, outputs)})
    outputs = outputs or [j for j in range(len(state.spec.columns)) if j not in inputs]
    spec, columns = _build_surface_spec(state.spec, inputs, outputs)
    return fit_surface(spec, rows.select_columns(columns))


def _get_own_rows(state: FittedState) -> Observations:
    assert state.rows is not None
    rows = state.rows[~state.rows.is_synthetic]
    # A joint model's weights count repeats, so a new row is as noisy as an average one.
    weights = None if rows.weights is None else rows.weights / rows.weights.mean()
    return replace(rows, labels=None, weights=weights)


def _find_blend_parts(
    spec: ModelSpec, rows: Observations, settings: Sequence[int], outputs: Sequence[int]
) -> list[int]:
    """The columns of each blend that has a setting among its parts, and no output."""
    values = rows.values[:_MAX_BLEND_ROWS]
    is_candidate = ~(spec.is_log | np.isnan(values).any(0))
    is_candidate[list(outputs)] = False
    blends = find_blends(np.where(is_candidate, values, 0))
    return [j for blend in blends if np.isin(blend.columns, settings).any() for j in blend.columns]


def _build_surface_spec(
    spec: ModelSpec, inputs: Sequence[int], outputs: Sequence[int]
) -> tuple[ModelSpec, list[int]]:
    columns = sorted({*inputs, *outputs})
    names = tuple(spec.columns[column] for column in columns)
    # A prior on an input's mean has no meaning once that input is set.
    mean_prior = spec.mean_prior and spec.mean_prior.select_columns(outputs)
    if mean_prior is not None:
        indices = np.searchsorted(columns, outputs)[mean_prior.columns]
        mean_prior = replace_fields(mean_prior, columns=indices)
    surface_spec = ModelSpec(
        names,
        log=tuple(name for name in spec.log if name in names),
        mean_prior=mean_prior,
        seed=spec.seed,
        inputs=tuple(spec.columns[column] for column in inputs),
    )
    return surface_spec, columns
