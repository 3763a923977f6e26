"""Fitting a surface to rows, and pooling the rows of two tables."""

from dataclasses import replace
from typing import Any

import numpy as np

from jmvn.foundations.errors import InputError
from jmvn.foundations.notices import emit_warning
from jmvn.io.column_names import format_list, quote_text
from jmvn.io.identifiability import build_unusable_error
from jmvn.regression.posterior import MIN_ROWS
from jmvn.table.categories import add_levels, recode_levels
from jmvn.table.fitting.estimation import check_magnitudes
from jmvn.table.fitting.shared_rows import build_shared_rows_error, count_shared_rows
from jmvn.table.fitting.updating import check_same_model, warn_of_unused_columns
from jmvn.table.ingestion import (
    build_observations,
    find_column,
    open_table_for_model,
    read_model_columns,
)
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import SYNTHETIC_INDEX, Observations
from jmvn.table.surface.runs import (
    MAX_INPUTS,
    MAX_OUTPUTS,
    fill_unknown_blocks,
    find_blocks,
    find_copied_runs,
    find_incomplete_runs,
)
from jmvn.table.surface.state import SurfaceState


def fit_surface(spec: ModelSpec, rows: Observations) -> SurfaceState:
    """Fit a table's rows, with a notice of any that cannot count."""
    check_runs(spec, rows)
    is_own = ~rows.is_synthetic
    if (is_incomplete := find_incomplete_runs(spec, rows) & is_own).any():
        emit_warning(
            "The fit does not use the rows that lack an exact value for some input: "
            f"{format_list(rows.index[is_incomplete].tolist())}."
        )
    if (is_copy := find_copied_runs(spec, rows) & is_own).any():
        emit_warning(
            "These rows repeat earlier ones exactly, outputs included, so each run counts once: "
            f"{format_list(rows.index[is_copy].tolist())}."
        )
    return SurfaceState.from_rows(spec, rows)


def check_runs(spec: ModelSpec, rows: Observations) -> None:
    """Raise unless the rows determine a surface for every output."""
    outputs = spec.output_indices
    if not len(outputs):
        raise InputError("Every numeric column is an input. Leave at least one as an output.")
    for role, count, limit in (
        ("inputs", len(spec.inputs), MAX_INPUTS),
        ("outputs", len(outputs), MAX_OUTPUTS),
    ):
        if count > limit:
            raise InputError(
                f"A response surface takes at most {limit} {role}, but this one has {count}. "
                "Choose fewer with inputs and columns, or give inputs=[] for a joint model."
            )
    check_magnitudes(spec, rows.compute_data_range())
    if spec.mean_prior is not None:
        for column in np.setdiff1d(spec.mean_prior.columns, outputs)[:1]:
            raise InputError(
                f"Column {quote_text(spec.columns[column])} is an input, which is set and has no "
                "unknown mean. Give priors for outputs only."
            )
    for name in np.array(spec.inputs)[np.isnan(fill_unknown_blocks(spec, rows)).all(0)][:1]:
        raise InputError(f"Input {quote_text(name)} has no exact value. Fill it, or leave it out.")
    runs = rows[~(find_incomplete_runs(spec, rows) | find_copied_runs(spec, rows))]
    counts = (~np.isnan(runs.values) | runs.censored).sum(0)
    for column in outputs[counts[outputs] < MIN_ROWS][:1]:
        raise InputError(
            f"Output {quote_text(spec.columns[column])} has {counts[column]} distinct rows with a "
            f"value for every input, but needs {MIN_ROWS}. Add rows, or leave it out."
        )
    minimum, maximum = runs.compute_data_range()
    reasons = dict.fromkeys(np.flatnonzero(~(maximum - minimum > 1e-140)).tolist(), "constant")
    for column, reason in (reasons | runs.find_unidentified()).items():
        if column in outputs:
            raise build_unusable_error(spec.columns[column], reason)


def update_surface(state: SurfaceState, source: Any, weights: Any) -> SurfaceState:
    return fit_surface(*add_runs(state.spec, state.rows, source, weights))


def fit_follow_up(earlier: SurfaceState, source: Any, weights: Any, seed: int) -> SurfaceState:
    """The surface whose prior is the posterior of `earlier`: that of both tables' rows."""
    rows = replace(earlier.rows, index=np.full(len(earlier.rows), SYNTHETIC_INDEX))
    return fit_surface(*add_runs(replace(earlier.spec, seed=seed), rows, source, weights))


def add_runs(
    spec: ModelSpec, rows: Observations, source: Any, weights: Any
) -> tuple[ModelSpec, Observations]:
    """`rows` and those of a table, which may have new levels, and may lack outputs or blocks."""
    raw = open_table_for_model(spec, source)
    weights = find_column(spec.weight_column, raw) if weights is None else weights
    extras = [weights] if isinstance(weights, str) else []
    required = np.array(spec.inputs, object)[~find_blocks(spec)].tolist()
    names = [name for name in spec.columns if name in required or find_column(name, raw)]
    if set(names) <= set(spec.inputs):
        raise InputError(f"The table has none of the model's outputs: {format_list(spec.outputs)}.")
    warn_of_unused_columns(spec, raw, extras)
    extended = add_levels(spec, raw)
    _, new_rows = build_observations(
        extended, read_model_columns(extended, raw, names, extras), None, weights
    )
    return extended, recode_levels(rows, spec, extended).concatenate(new_rows)


def merge_surfaces(first: SurfaceState, second: SurfaceState) -> SurfaceState:
    order = check_same_model(first.spec, second.spec)
    names = dict(zip((second.spec.columns[j] for j in order), first.spec.columns, strict=True))
    second_spec = replace(
        first.spec, categories={names[name]: each for name, each in second.spec.categories.items()}
    )
    if {names[name] for name in second.spec.inputs} != set(first.spec.inputs) or (
        second_spec.categories.keys() != first.spec.categories.keys()
    ):
        raise InputError(
            "The models must have the same inputs, of the same kinds, but have "
            f"{format_list(first.spec.inputs)} and {format_list(second.spec.inputs)}."
        )
    spec = add_levels(first.spec, second_spec.categories)
    rows = recode_levels(first.rows, first.spec, spec)
    others = recode_levels(second.rows.select_columns(order), second_spec, spec)
    first_prior, second_prior = (each.values[each.is_synthetic] for each in (rows, others))
    if not np.array_equal(first_prior, second_prior, equal_nan=True):
        raise InputError(
            "The models have different earlier studies as their priors, but merge requires equal "
            "priors. Refit one with the other's prior."
        )
    own, others = rows[~rows.is_synthetic], others[~others.is_synthetic]
    # Inputs are set, so equal ones are no evidence of a shared row.
    residual_sd = np.full(len(spec.columns), np.finfo(float).tiny ** 0.25)
    residual_sd[spec.output_indices] = np.median(first.surface.processes.noise_variance, 1) ** 0.5
    if np.array_equal(own.values, others.values, equal_nan=True):
        raise build_shared_rows_error(len(own))
    if shared_count := count_shared_rows(own, others, residual_sd):
        raise build_shared_rows_error(shared_count)
    return fit_surface(spec, rows.concatenate(others))
