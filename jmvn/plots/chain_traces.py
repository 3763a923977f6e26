"""Traces and autocorrelation."""

from collections.abc import Sequence

import jax
import numpy as np
from matplotlib.figure import Figure

from jmvn.diagnostics import autocorrelation, diagnose
from jmvn.foundations.arguments import check_type
from jmvn.foundations.errors import InputError
from jmvn.mcmc.driver.run import run_chains
from jmvn.mcmc.kernels.gibbs import gibbs
from jmvn.mcmc.result import Chains
from jmvn.plots import figures
from jmvn.table.host import with_float64
from jmvn.table.model import Model
from jmvn.table.queries.description import KeptDraws

_MAX_CHAINS, _MAX_SERIES, _MAX_LAG = 6, 10, 50
_GIBBS_CHAIN_COUNT, _GIBBS_DRAW_COUNT = 4, 2000

type Series = dict[str, np.ndarray]  # each of shape (chains, draws)


@with_float64
def traces(source: Chains | Model, *, columns: Sequence[str] | None = None) -> Figure:
    """Plot each quantity's trace and autocorrelation in up to six chains, with its R-hat and ESS.

    Args:
        source: a result of `run_chains`, or a `Model`. A sampled model shows the draws that it
            kept. Any other shows Gibbs chains on its `distribution`.
        columns: a model's columns, or entries of the draws such as "x[0]" or "mean[2]".

    Returns:
        A figure with two panels for each quantity.

    Raises:
        InputError: if a column is unknown, the chains are invalid or kept no draws, a sampled
            model's `columns` are constant over its draws, or `source` is a response surface.

    Example:
        >>> import jmvn
        >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
        >>> len(jmvn.plots.traces(model).axes)
        4
    """
    check_type("source", source, Chains, Model)
    if isinstance(source, Chains):
        title, series = "Chains", _flatten_draws(source)
        names = figures.select_names(list(series), columns, _MAX_SERIES)
    else:
        title, series = _get_model_series(source, columns)
        names = list(series)
        if columns is None:
            names = figures.select_names(names, None, _MAX_SERIES)
    draws = np.stack([series[name] for name in names], -1).astype(float)
    return figures.add_title_and_legend(_draw_traces(draws, names), title)


def _draw_traces(draws: np.ndarray, names: list[str]) -> Figure:
    """Draw `draws` of shape (chains, draws, len(names))."""
    report = jax.device_get(diagnose(draws))
    draws = draws[:_MAX_CHAINS]
    correlations = np.asarray(autocorrelation(draws, min(_MAX_LAG, draws.shape[1] // 4)))
    figure, axes = figures.create_grid(
        len(names), 2, (4.5, 1.6), sharex="col", width_ratios=(2.2, 1)
    )
    for index, (left, right) in enumerate(axes):
        for chain in range(len(draws)):
            style = {"color": figures.get_color(chain), "alpha": 0.8}
            left.plot(draws[chain, :, index], lw=0.7, **style)
            right.plot(correlations[chain, :, index], lw=1.1, label=f"chain {chain}", **style)
        right.axhline(0, color=figures.GUIDE_COLOR, lw=0.8, zorder=0)
        scores = f"R-hat {report.rhat[index]:.3f}, ESS {report.ess_bulk[index]:,.0f}"
        if np.isinf(report.rhat[index]):
            scores = "constant for half a chain or more"
        left.set_title(figures.format_label(names[index], 70), loc="left", fontsize="medium")
        right.set_title(scores, loc="right", fontsize="small")
        right.set_ylabel("autocorrelation", fontsize="small")
    axes[-1, 0].set_xlabel("draw")
    axes[-1, 1].set_xlabel("lag")
    return figure


def _flatten_draws(chains: Chains) -> Series:
    """Every scalar in a draw, named by its path and index."""
    if chains.draws is None:
        raise InputError("These chains kept only moments. Run them again without moments=True.")
    if not np.all(chains.valid):
        raise InputError(
            "Some of these chains are invalid, so their draws are NaN. Run them again."
        )
    series = {}
    for path, leaf in jax.tree.leaves_with_path(jax.device_get(chains.draws)):
        name = jax.tree_util.keystr(path, simple=True, separator=".") or "x"
        for index in np.ndindex(leaf.shape[2:]):
            series[f"{name}{list(index) or ''}"] = leaf[:, :, *index]
    return series


def _get_model_series(model: Model, columns: Sequence[str] | None) -> tuple[str, Series]:
    """The figure's title, and the series for a model's `columns`."""
    if model.inputs:
        raise InputError(
            "A response surface is fitted without chains, so it has no traces. To check it, plot "
            "the result of cross_validate."
        )
    labels = {
        model.get_column_index(name): f"log {name}" if name in model.log_columns else name
        for name in figures.select_names(model.columns, columns, len(model.columns))
    }
    if (kept := model.kept_draws) and (scores := model.diagnostics):
        title = f"Kept draws, of a run with R-hat {scores['rhat']:.3f} and ESS {scores['ess']:,.0f}"
        return title, _select_varying_series(model, kept, labels)
    key, kernel = jax.random.key(model.seed), gibbs(model.distribution)
    chains = run_chains(key, kernel, draws=_GIBBS_DRAW_COUNT, chains=_GIBBS_CHAIN_COUNT)
    draws = np.asarray(chains.draws)
    series = {label: draws[..., column] for column, label in labels.items()}
    return "Gibbs chains for a new row", series


def _select_varying_series(model: Model, kept: KeptDraws, labels: dict[int, str]) -> Series:
    """Each component's row count and means, where those vary between draws."""
    series = {}
    for component, name in enumerate(model.component_names):
        suffix = f" in component {name}" * (model.components > 1)
        series[f"rows{suffix}"] = kept.counts[..., component]
        for column, label in labels.items():
            series[f"mean of {label}{suffix}"] = kept.means[..., component, column]
    varying = {
        name: draws for name, draws in series.items() if np.ptp(draws) > 1e-13 * abs(draws).max()
    }
    if not varying:
        raise InputError("These columns are the same in every draw, so they have no trace to show.")
    return varying
