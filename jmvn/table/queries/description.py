"""Descriptions of a fitted model: its summary, rows, component distributions and draws."""

from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd

from jmvn.conjugate.component_marginals import (
    build_conjugate_mean,
    build_data_mean,
    build_gaussian_mean,
    split_predictive,
    summarize_components,
)
from jmvn.distributions.mixture import Mixture
from jmvn.foundations.pytree import index_tree
from jmvn.table.categories import decode_levels
from jmvn.table.fitted_state import FittedState
from jmvn.table.host import to_numpy
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import UNKNOWN_LABEL, Observations
lazy from jmvn.table.fitting.sampler import CHAIN_COUNT

type ComponentName = str | int

_MIN_OCCUPIED_COUNT = 0.5  # the expected row count below which a component is empty


@dataclass(frozen=True)
class ParsedRows:
    """Rows as a model reads them, in the table's units. All attributes share one index.

    Attributes:
        cells: the model's columns, with a `(lower, upper)` tuple in each censored cell and NaN in
            each missing one. Every `Model` method that takes a table accepts it.
        values: `cells`, with NaN in the censored cells too.
        weights: how many times each row counts.
        labels: each row's label, as a categorical over `Model.component_names`; NaN if unknown.

    Example:
        >>> import jmvn
        >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
        >>> model.read_rows({"dose": "<3"}).cells["dose"].tolist()
        [(-inf, 3.0)]
    """

    cells: pd.DataFrame
    values: pd.DataFrame
    weights: pd.Series
    labels: pd.Series


@dataclass(frozen=True)
class MeanDistributions:
    """Univariate distributions of one column's mean in one component, on the model's scale.

    Attributes:
        priors: one for a conjugate prior, and one for a stated mean. Empty for the default prior,
            which is flat on the mean.
        data_alone: the Student-t of the sample mean. None with two rows or fewer, and if the model
            has only the default prior.
        posterior: after a stated mean, it has the exact mean and variance but a Gaussian shape.

    Example:
        >>> import jmvn
        >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
        >>> model.describe_mean("dose")[0].priors
        ()
    """

    priors: tuple[Mixture, ...]
    data_alone: Mixture | None
    posterior: Mixture


@dataclass(frozen=True)
class KeptDraws:
    """The statistics of the completed table, in each draw that a sampled model kept.

    Attributes:
        counts: each component's row count: shape (chains, draws, components).
        means: its sample means, on the model's scale: shape (chains, draws, components, columns).
    """

    counts: np.ndarray
    means: np.ndarray


def build_summary(state: FittedState) -> pd.DataFrame:
    spec = state.spec
    weights, *statistics = to_numpy(summarize_components(state.ensemble))
    names = spec.scale_names
    columns = {}
    if spec.components > 1:
        columns["component"] = np.repeat(spec.component_names, len(names))
        columns["weight"] = np.repeat(weights, len(names))
    columns["column"] = np.tile(names, spec.components)
    columns |= zip(("mean", "mean_sd", "sd"), map(np.ravel, statistics), strict=True)
    return pd.DataFrame(columns)


def build_parsed_rows(spec: ModelSpec, rows: Observations) -> ParsedRows:
    values = pd.DataFrame(spec.to_table_units(rows.values), rows.index, list(spec.columns))
    cells, censored = values.copy(deep=False), rows.censored
    for column in np.flatnonzero(censored.any(0)):
        is_censored, name = censored[:, column], spec.columns[column]
        lower, upper = (
            spec.to_table_units(bound[is_censored, column], np.array(column)).tolist()
            for bound in rows.bounds
        )
        column_cells = values[name].to_numpy(object)
        column_cells[is_censored] = np.fromiter(zip(lower, upper, strict=True), object)
        cells[name] = column_cells
    for name in spec.categories:
        cells[name] = values[name] = decode_levels(spec, name, values[name].to_numpy())
    codes = np.full(len(rows), UNKNOWN_LABEL) if rows.labels is None else rows.labels
    labels = pd.Categorical.from_codes(codes, list(spec.component_names))
    weights = pd.Series(rows.counts, values.index)
    return ParsedRows(cells, values, weights, pd.Series(labels, values.index))


def describe_components(state: FittedState) -> dict[ComponentName, tuple[float, Mixture]]:
    weights, predictives = to_numpy(split_predictive(state.ensemble))
    counts = state.summaries.count.mean(0)
    return {
        name: (float(weights[index]), index_tree(predictives, index))
        for index, name in enumerate(state.spec.component_names)
        if counts[index] >= _MIN_OCCUPIED_COUNT or state.spec.prior is not None
    }


def describe_mean(state: FittedState, component: int, column: int) -> MeanDistributions:
    data = index_tree(to_numpy(state.summaries), np.s_[:, component])
    has_prior = state.spec.prior is not None or state.spec.mean_prior is not None
    distributions = (
        tuple(build_priors(state.spec, component, column)),
        build_data_mean(data, column) if has_prior and data.count.min() > 2 else None,
        _build_posterior(state, component, column),
    )
    return MeanDistributions(*jax.tree.map(np.array, distributions))  # copies, not the model's own


def get_kept_draws(state: FittedState) -> KeptDraws:
    return KeptDraws(
        *(
            np.array(leaf).reshape(CHAIN_COUNT, -1, *leaf.shape[1:])
            for leaf in (state.summaries.count, state.summaries.mean)
        )
    )


def build_priors(spec: ModelSpec, component: int, column: int) -> list[Mixture]:
    conjugate, stated = to_numpy((spec.prior, spec.mean_prior))
    priors, log_weights = [], np.zeros(1)
    if conjugate is not None and conjugate.components.count[component] > 0:
        draws = index_tree(conjugate.components, np.s_[None, component])
        priors.append(build_conjugate_mean(log_weights, draws, column))
    if stated is not None and (is_column := stated.columns == column).any():
        mean, sd = np.asarray(stated.mean)[is_column], np.asarray(stated.sd)[is_column]
        priors.append(build_gaussian_mean(log_weights, mean, sd))
    return priors


def _build_posterior(state: FittedState, component: int, column: int) -> Mixture:
    ensemble = state.ensemble
    log_weights = np.asarray(ensemble.log_weights)
    draws = index_tree(ensemble.posteriors.components, np.s_[:, component])
    if state.spec.mean_prior is None:
        return build_conjugate_mean(log_weights, draws, column)
    # After a stated mean, only the first two moments are known.
    sd = np.sqrt(ensemble.mean_variances[:, component, column])
    return build_gaussian_mean(log_weights, np.asarray(draws.mean)[:, column], sd)
