"""Checking the options of `fit`, and applying them to a table's cells."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jmvn.conjugate.mixture_family import MixturePosterior
from jmvn.distributions.normal_inverse_wishart import NormalInverseWishart
from jmvn.foundations.errors import InputError
from jmvn.foundations.notices import emit_warning
from jmvn.io.column_names import escape_controls, format_list, match_column
from jmvn.io.raw_table import RawTable
from jmvn.io.reader import NumericTable
from jmvn.table.fitting.priors import add_prior
from jmvn.table.ingestion import (
    build_observations,
    find_column,
)
from jmvn.table.model import Model
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import Observations
from jmvn.table.surface.roles import read_design

_NOT_CHOSEN = "not chosen"


def find_joint_option(prior: Any, components: int | str, labels: Any) -> str | None:
    """The first argument, if any, that only a joint model takes."""
    is_joint_prior = isinstance(prior, NormalInverseWishart | MixturePosterior) or (
        isinstance(prior, Model) and not prior.inputs
    )
    options = {
        "components": components != 1,
        "labels": labels is not None,
        "This prior": is_joint_prior,
    }
    return next((name for name, is_given in options.items() if is_given), None)


def check_follow_up_options(
    spec: ModelSpec,
    columns: Sequence[str] | None,
    inputs: Sequence[str] | None,
    categorical: Sequence[str],
    log: Sequence[str],
) -> None:
    for option, names, expected in (
        ("columns", columns and [*columns, *spec.inputs], spec.columns),
        ("inputs", inputs, spec.inputs),
        (
            "categorical",
            (categorical and [*categorical, *spec.categories]) or None,
            tuple(spec.categories),
        ),
        ("log", log or None, spec.log),
    ):
        if names is not None and {*spec.get_column_indices(names)} != {
            *spec.get_column_indices(expected)
        }:
            raise InputError(
                f"{option} must be as in the earlier model, which has {format_list(expected)}."
            )


def read_surface(
    raw: RawTable,
    inputs: Sequence[str],
    categorical: Sequence[str],
    columns: Sequence[str] | None,
    prior: Any,
    weights: Any,
    seed: int,
    log: Sequence[str],
) -> tuple[ModelSpec, Observations]:
    extras = [weights] if isinstance(weights, str) else []
    spec, table = read_design(raw, inputs, categorical, columns, extras)
    spec, rows = apply_options(spec, table, None, weights, seed, log)
    return add_prior(spec, prior), rows


def apply_options(
    spec: ModelSpec, table: NumericTable, labels: Any, weights: Any, seed: int, log: Sequence[str]
) -> tuple[ModelSpec, Observations]:
    raw = table.source
    spec = replace(
        spec,
        label_column=match_column(labels, raw.names)
        if isinstance(labels, str)
        else spec.label_column,
        weight_column=match_column(weights, raw.names) if isinstance(weights, str) else None,
        set_aside=_explain_unmodeled_columns(raw, table, labels, weights),
        seed=seed,
    )
    return build_observations(_add_log_columns(spec, log), table, labels, weights)


def _add_log_columns(spec: ModelSpec, log: Sequence[str]) -> ModelSpec:
    indices = set(spec.get_column_indices(() if log is None else log))
    names = tuple(spec.columns[column] for column in sorted(indices))
    if levels := [name for name in names if name in spec.categories]:
        raise InputError(f"Column {format_list(levels)} is categorical, so it has no log scale.")
    if spec.prior is None:
        return replace(spec, log=names)
    if names and set(names) != set(spec.log):
        raise InputError(f"log must be as in the earlier model, which has {format_list(spec.log)}.")
    return spec


def _explain_unmodeled_columns(
    raw: RawTable, numeric_table: NumericTable, labels: Any, weights: Any
) -> dict[str, str]:
    """Why each of the other columns is not modeled. Warns of those that the reader set aside."""
    if numeric_table.set_aside:
        reasons = (
            f"{escape_controls(name)} ({reason})"
            for name, reason in numeric_table.set_aside.items()
        )
        emit_warning(f"Set aside: {', '.join(reasons)}.")
    modeled = {find_column(name, raw) for name in numeric_table.columns}
    others = {name: _NOT_CHOSEN for name in raw.names if name and name not in modeled}
    for role, name in ("labels", labels), ("weights", weights):
        if isinstance(name, str) and (column := find_column(name, raw)) in others:
            others[column] = f"the {role}"
    return others | numeric_table.set_aside
