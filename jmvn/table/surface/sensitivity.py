"""How far the prior and each row shift a surface's means, or one of its predictions."""

from collections.abc import Sequence

import jax
import numpy as np
import pandas as pd
lazy from scipy import stats

from jmvn.conjugate.prior_conflict import ConflictTest
from jmvn.foundations.errors import InputError
from jmvn.foundations.pytree import replace_fields
from jmvn.regression.effects import compute_deletion_shifts
from jmvn.regression.posterior import MAX_EXACT_ROWS
from jmvn.table.observations import Observations
from jmvn.table.queries.conditions import read_conditions
from jmvn.table.queries.prior_conflict import describe_test
from jmvn.table.queries.sensitivity import (
    STRENGTH_COLUMN,
    Sensitivity,
    check_exact_query,
    list_largest_shifts,
)
from jmvn.table.surface.description import compute_column_means, remove_mean_prior
from jmvn.table.surface.effects import read_output_targets
from jmvn.table.surface.points import build_expander
from jmvn.table.surface.prediction import MEDIAN_AND_LIMITS, summarize_queries
from jmvn.table.surface.state import SurfaceState

_compute_deletion_shifts = jax.jit(compute_deletion_shifts)


def compute_surface_sensitivity(
    state: SurfaceState, query: Observations | None, targets: Sequence[str] | None
) -> Sensitivity:
    """The shifts are those of refitting under the changed prior, so they have Monte Carlo error."""
    spec, prior = state.spec, state.spec.mean_prior
    columns = read_output_targets(state, targets)
    if query is not None:
        check_exact_query(query)
        columns = [column for column in columns if np.isnan(query.values[0, column])]
    if not columns:
        raise InputError("Every target is given. Remove one from given, or name other targets.")

    def compute_moments(state: SurfaceState) -> tuple[np.ndarray, np.ndarray]:
        if query is None:
            means = compute_column_means(state)
            return means.mean[columns], means.mean_sd[columns]
        return tuple(summarize_queries(state, query, MEDIAN_AND_LIMITS)[0, columns, :2].T)

    (mean, sd), changed = compute_moments(state), {}
    stronger = SurfaceState.from_rows(spec, state.rows, prior_strength=2)
    if prior is not None:
        for column in prior.columns:
            raised = replace_fields(prior, mean=prior.mean + prior.sd * (prior.columns == column))
            changed[f"{spec.columns[column]} +1 sd"] = state.replace_mean_prior(raised)
        stronger = stronger.replace_mean_prior(replace_fields(prior, sd=prior.sd / np.sqrt(2)))
    changed[STRENGTH_COLUMN] = stronger
    names = [(spec.scale_names if query is None else spec.columns)[column] for column in columns]
    index = pd.Index(names, name="target")
    # A log column's rows act on the logarithm of its prediction.
    units = np.where(spec.is_log[columns] & (query is not None), mean, 1) / sd
    return Sensitivity(
        pd.DataFrame({"mean": mean, "sd": sd}, index),
        pd.DataFrame(
            {key: (compute_moments(each)[0] - mean) / sd for key, each in changed.items()}, index
        ),
        _find_influential_rows(state, query, columns, names, units),
        _describe_conflicts(state),
    )


def _find_influential_rows(
    state: SurfaceState,
    query: Observations | None,
    columns: list[int],
    names: list[str],
    units: np.ndarray,
) -> pd.DataFrame | None:
    query = read_conditions(state.spec, {}) if query is None else query
    points, log_weights, outputs = build_expander(state, query)(query)
    if len(state.rows) > MAX_EXACT_ROWS or outputs is not None:
        return None
    shifts = np.array(_compute_deletion_shifts(state.surface, points[0], log_weights[0]))
    if (prior := state.spec.mean_prior) is not None:
        # A row moves only the fraction of the mean that the prior does not determine.
        runs = state.settings, np.log(state.run_weights[state.run_weights > 0])
        prior_fractions = (compute_column_means(state).mean_sd[prior.columns] / prior.sd) ** 2
        outputs = np.searchsorted(state.spec.output_indices, prior.columns)
        shifts[outputs] -= (
            prior_fractions[:, None] * _compute_deletion_shifts(state.surface, *runs)[outputs]
        )
    shifts = shifts[np.searchsorted(state.spec.output_indices, columns), : len(state.rows)]
    is_own = ~state.rows.is_synthetic
    return list_largest_shifts(names, state.rows.index[is_own], units[:, None] * shifts[:, is_own])


def _describe_conflicts(state: SurfaceState) -> tuple[str, ...]:
    if (prior := state.spec.mean_prior) is None:
        return ()
    columns, data = np.asarray(prior.columns), compute_column_means(remove_mean_prior(state))
    scores = (data.mean[columns] - prior.mean) / np.hypot(data.mean_sd[columns], prior.sd)
    p_values = 2 * stats.t.sf(abs(scores), state.surface.df)
    test = ConflictTest(columns, np.asarray(prior.mean), data.mean[columns], scores, p_values, 1)
    return tuple(describe_test(state.spec, test, ""))
