"""A surface's means, and the straight-line joint model of its numeric columns."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jmvn.conjugate.component_marginals import build_gaussian_mean
from jmvn.distributions.mixture import Mixture
from jmvn.foundations.pytree import replace_fields
from jmvn.table.fitted_state import FittedState
from jmvn.table.fitting.estimation import fit_observations
from jmvn.table.observations import Observations
from jmvn.table.queries.description import MeanDistributions, build_priors
from jmvn.table.surface.prediction import MEDIAN_AND_LIMITS, summarize_queries
from jmvn.table.surface.state import SurfaceState

_VAGUE_SD_RATIO = 1e6  # to a column's range


class ColumnMeans(NamedTuple):
    """Each column's mean over the runs, and a new run's sd about it, on the model's scale.

    The inputs were set, so their means have no uncertainty.
    """

    mean: np.ndarray
    mean_sd: np.ndarray
    sd: np.ndarray


def compute_column_means(state: SurfaceState) -> ColumnMeans:
    spec, rows = state.spec, state.rows[state.run_weights > 0]
    runs = Observations(state.expand_settings(), rows.index)
    statistics = summarize_queries(state, runs, MEDIAN_AND_LIMITS, exponentiate=False)
    means, weights = np.where(np.isnan(runs.values), statistics[..., 0], runs.values), rows.counts
    mean, noise = np.average(means, 0, weights), np.average(statistics[..., 1] ** 2, 0, weights)
    # A run's predictive variance exceeds the noise's by its leverage, so this is conservative.
    mean_sd = np.sqrt(noise / np.maximum(weights @ (~np.isnan(rows.values) | rows.censored), 1))
    if (prior := spec.mean_prior) is not None:
        mean_sd[prior.columns] = (mean_sd[prior.columns] ** -2 + np.asarray(prior.sd) ** -2) ** -0.5
    return ColumnMeans(mean, mean_sd, np.sqrt(np.average((means - mean) ** 2, 0, weights) + noise))


def remove_mean_prior(state: SurfaceState) -> SurfaceState:
    """The state under a vague prior, whose outputs keep the scales that their particles assume."""
    if (prior := state.spec.mean_prior) is None:
        return state
    sd = _VAGUE_SD_RATIO * np.ptp(np.vstack([state.data_range[:, prior.columns], prior.mean]), 0)
    return state.replace_mean_prior(replace_fields(prior, sd=sd))


def build_surface_summary(state: SurfaceState) -> pd.DataFrame:
    frame = pd.DataFrame(
        {"column": state.spec.scale_names, **compute_column_means(state)._asdict()}
    )
    return frame[~state.spec.is_categorical]


def describe_surface_mean(state: SurfaceState, column: int) -> MeanDistributions:
    def build_distribution(state: SurfaceState) -> Mixture:
        means = compute_column_means(state)
        # An input's mean is exact, but a distribution needs a positive scale.
        sd = np.maximum(means.mean_sd, np.sqrt(np.finfo(float).eps) * means.sd)
        return build_gaussian_mean(np.zeros(1), means.mean[[column]], sd[[column]])

    has_prior = state.spec.mean_prior is not None
    return MeanDistributions(
        tuple(build_priors(state.spec, 0, column)),
        build_distribution(remove_mean_prior(state)) if has_prior else None,
        build_distribution(state),
    )


def fit_straight_line(state: SurfaceState) -> FittedState:
    """The joint Gaussian of the numeric columns, moved as any prior on means moves the surface."""
    spec, rows = state.spec, state.rows
    if spec.mean_prior is not None:
        shift = (
            compute_column_means(state).mean - compute_column_means(remove_mean_prior(state)).mean
        )
        low, high = (
            (bound + shift for bound in rows.bounds) if rows.censored.any() else (None, None)
        )
        rows = replace(rows, values=rows.values + shift, lower_bounds=low, upper_bounds=high)
    names = spec.numeric_columns
    spec = replace(spec, columns=names, inputs=(), categories={}, mean_prior=None)
    return fit_observations(spec, rows.select_columns(list(range(len(names)))))
