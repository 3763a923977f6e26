"""The first-order sensitivity of posterior means and predictions to the prior and to each row."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd

from jmvn.conjugate.summary import Summary
from jmvn.foundations.errors import InputError
from jmvn.foundations.pytree import index_tree
from jmvn.io.column_names import escape_controls
from jmvn.mixtures.influence import Influence, compute_influence, compute_row_influence
from jmvn.table.fitted_state import FittedState
from jmvn.table.host import to_numpy
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import Observations
from jmvn.table.queries.conditions import build_condition
from jmvn.table.queries.prior_conflict import describe_conflicts

STRENGTH_COLUMN = "strength ×2"
_MAX_REPORTED_ROWS = 5

_compute_influence = jax.jit(compute_influence, static_argnames="is_sampled")


@dataclass(frozen=True)
class Sensitivity:
    """First-order shifts of each target, in its own sd: the result of `Model.sensitivity`.

    Attributes:
        answers: each target's `mean` and `sd`.
        prior: a row for each target. A column for each prior mean, raised by its prior standard
            deviation, and one for doubling the prior's strength.
        rows: for each target, the rows whose removal would move it most, and that `shift`. None
            for a sampled model, one that was loaded without its rows, and a surface of over 256
            rows or with an output given.
        conflicts: a sentence for each conflict between the prior and the data.

    Example:
        >>> import jmvn
        >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
        >>> report = model.sensitivity()
        >>> print(f"{report.answers['mean']['dose']:.1f}", report.conflicts)
        3.0 ()
    """

    answers: pd.DataFrame
    prior: pd.DataFrame
    rows: pd.DataFrame | None
    conflicts: tuple[str, ...]

    def __str__(self) -> str:
        prior = self.prior.rename(index=escape_controls, columns=escape_controls)
        lines = [
            "Shift in each answer, in its own standard deviations, when the prior changes:",
            prior.rename_axis(index=None).to_string(float_format="{:+.2f}".format),
        ]
        if self.rows is not None:
            lines.append("\nand when one row is left out:")
            for target, group in self.rows.groupby("target", sort=False):
                shifts = (
                    f"row {row} {shift:+.2f}"
                    for row, shift in zip(group["row"], group["shift"], strict=True)
                )
                lines.append(escape_controls(f"{target}: {', '.join(shifts)}"))
        conflicts = self.conflicts or ["The prior and the data do not conflict."]
        return "\n".join([*lines, "", *conflicts])


def compute_sensitivity(
    state: FittedState, query: Observations | None, targets: Sequence[str] | None
) -> Sensitivity:
    """The sensitivity of the posterior means or, given a `query`, of its predicted means."""
    spec = state.spec
    columns = spec.get_column_indices(spec.columns if targets is None else targets)
    condition = None
    if query is not None:
        check_exact_query(query)
        condition = build_condition(spec, query)
        condition = condition._replace(values=np.nan_to_num(condition.values))
        columns = [column for column in columns if not condition.observed[column]]
    if not columns:
        raise InputError("Every target is given. Remove one from given, or name other targets.")
    is_sampled = state.sampling is not None
    influence = to_numpy(
        _compute_influence(
            state.summaries,
            state.prior,
            spec.mean_prior,
            np.array(columns),
            condition,
            spec.is_log,
            is_sampled,
        )
    )
    names = [spec.columns[column] for column in columns]
    if query is None:
        names = _name_posterior_means(spec, columns)
    index, rows = pd.Index(names, name="target"), None
    if state.rows is not None and not is_sampled:
        rows = _find_influential_rows(state.rows, state.summaries, influence, names)
    return Sensitivity(
        pd.DataFrame({"mean": influence.mean, "sd": influence.sd}, index),
        pd.DataFrame(_compute_prior_shifts(spec, influence), index),
        rows,
        describe_conflicts(state),
    )


def check_exact_query(query: Observations) -> None:
    if query.censored.any():
        raise InputError("Sensitivity needs exact values in given, not ranges.")


def list_largest_shifts(
    names: Sequence[str], index: np.ndarray, shifts: Iterable[np.ndarray]
) -> pd.DataFrame:
    """`Sensitivity.rows`, from each target's shifts for all rows."""
    records = [
        (name, index[row], target_shifts[row])
        for name, target_shifts in zip(names, shifts, strict=True)
        for row in np.argsort(-abs(target_shifts))[:_MAX_REPORTED_ROWS]
    ]
    return pd.DataFrame(records, columns=["target", "row", "shift"])


def _name_posterior_means(spec: ModelSpec, columns: list[int]) -> list[str]:
    names = np.array(spec.scale_names, object)[columns].tolist()
    if spec.components == 1:
        return names
    return [f"{name} [{component}]" for component in spec.component_names for name in names]


def _compute_prior_shifts(spec: ModelSpec, influence: Influence) -> dict[str, jax.Array]:
    """The columns of `Sensitivity.prior`. The default prior has no mean to shift."""
    columns = [] if spec.prior is None else list(range(len(spec.columns)))
    if spec.mean_prior is not None:
        columns = spec.mean_prior.columns.tolist()
    shifts = {
        f"{spec.columns[column]} +1 sd": influence.by_prior_mean[:, column] / influence.sd
        for column in columns
    }
    return shifts | {STRENGTH_COLUMN: math.log(2) * influence.by_log_strength / influence.sd}


def _find_influential_rows(
    rows: Observations, summaries: Summary, influence: Influence, names: list[str]
) -> pd.DataFrame:
    gradients = influence.by_summaries
    assert gradients is not None
    labels = np.zeros(len(rows), int) if rows.labels is None else rows.labels

    def compute_shifts(target: int) -> np.ndarray:
        gradient = index_tree(gradients, (target, 0))
        derivatives = compute_row_influence(rows.values, labels, index_tree(summaries, 0), gradient)
        return -derivatives * rows.counts / influence.sd[target]

    return list_largest_shifts(names, rows.index, map(compute_shifts, range(len(names))))
