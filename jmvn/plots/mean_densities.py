"""The prior and posterior densities of each column's mean."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jmvn.distributions.contours import compute_column_density
from jmvn.foundations.errors import InputError
from jmvn.io.column_names import format_list
from jmvn.plots import figures
from jmvn.plots.model_data import (
    build_curve_points,
    check_model,
    format_component_name,
    to_table_units,
)
from jmvn.table.host import with_float64
from jmvn.table.model import Model
from jmvn.table.queries.description import MeanDistributions

_LINE_STYLES = {"prior": "--", "data alone": ":", "posterior": "-"}
_TAIL = 0.002


@with_float64
def prior_posterior(model: Model, *, columns: Sequence[str] | None = None) -> Figure:
    """Plot the prior and the posterior of each column's mean, and the estimate from data alone.

    Args:
        model: from `jmvn.fit` or `jmvn.load`.
        columns: the columns to show. By default, the first twelve outputs.

    Returns:
        A figure with a panel for each column.

    Raises:
        InputError: if `model` is not a `Model`, or a column is unknown or a surface's input.

    Example:
        >>> import jmvn
        >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
        >>> len(jmvn.plots.prior_posterior(model).axes)
        2
    """
    check_model(model)
    names = figures.select_names(model.outputs if columns is None else model.columns, columns)
    if inputs := [name for name in names if name in model.inputs]:
        raise InputError(
            f"columns must be outputs, since an input has no unknown mean: {format_list(inputs)}."
        )
    figure, panels = figures.create_panels(len(names))
    for panel, name in zip(panels, names, strict=True):
        by_component = list(model.describe_mean(name).values())
        for component, distributions in enumerate(by_component):
            _draw_component(panel, model, name, component, distributions)
        if not by_component[0].priors:
            density = 0.04 * panel.get_ylim()[1]
            panel.axhline(density, color=figures.GUIDE_COLOR, ls="--", label="default prior: vague")
        is_log = name in model.log_columns
        if is_log:
            figures.set_log_scale(panel, "x")
        axis_label = figures.format_label(f"{'geometric ' * is_log}mean of {name}", 40)
        panel.set(xlabel=axis_label, yticks=[], ylim=(0, None))
        panel.spines["left"].set_visible(False)
    return figures.add_title_and_legend(figure, "Each mean, before and after the data")


def _draw_component(
    panel: Axes, model: Model, name: str, component: int, distributions: MeanDistributions
) -> None:
    curves = [("prior", prior) for prior in distributions.priors]
    if distributions.data_alone is not None:
        curves.append(("data alone", distributions.data_alone))
    curves.append(("posterior", distributions.posterior))
    posterior_points = build_curve_points(distributions.posterior, 0, _TAIL)
    for kind, dist in curves:
        points = build_curve_points(dist, 0, _TAIL)
        if kind == "prior":
            points = _clip_prior_points(points, posterior_points)
        x = to_table_units(model, name, points)
        density = np.asarray(compute_column_density(dist, 0, points))
        color, text = (figures.ALERT_COLOR if kind == "prior" else figures.MODEL_COLOR), kind
        if model.components > 1:
            color = figures.get_color(component)
            text = f"{format_component_name(model.component_names[component])}: {kind}"
        label = figures.format_label(text, 40)
        panel.plot(x, density, _LINE_STYLES[kind], color=color, label=label)
        if kind == "posterior":
            panel.fill_between(x, density, color=color, alpha=0.2, lw=0)


def _clip_prior_points(points: np.ndarray, posterior_points: np.ndarray) -> np.ndarray:
    """Limit the range of a wide prior, so that the posterior's shape stays visible."""
    center = posterior_points.mean()
    half_width = max(4 * np.ptp(posterior_points), 1.2 * abs(points.mean() - center))
    if np.ptp(points) <= 2 * half_width:
        return points
    start, stop = np.clip(points[[0, -1]], center - half_width, center + half_width)
    return np.linspace(start, stop, len(points))
