"""Every pair of columns, with the fitted contours over the data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jmvn.distributions.contours import compute_column_density, compute_contour
from jmvn.distributions.mixture import Mixture
from jmvn.foundations.errors import InputError
from jmvn.io.column_names import quote_text
from jmvn.plots import figures
from jmvn.plots.model_data import (
    build_curve_points,
    check_model,
    format_component_name,
    select_rows,
    to_model_scale,
    to_table_units,
)
from jmvn.table.host import with_float64
from jmvn.table.model import Model
from jmvn.table.queries.description import ParsedRows

_LINE_WIDTH_BY_LEVEL = {0.5: 1.6, 0.9: 0.8}
_MAX_COLUMNS = 10
_TAIL = 0.01
_DRAW_COUNT, _DRAW_BIN_COUNT = 2000, 20


class _Component(NamedTuple):
    label: str
    color: str
    weight: float
    predictive: Mixture


@with_float64
def pairs(model: Model, *, columns: Sequence[str] | None = None, table: Any = None) -> Figure:
    """Plot each column's density, and each pair's contours, over the rows.

    A response surface has no joint density, so it shows draws of new runs instead.

    Args:
        model: from `jmvn.fit` or `jmvn.load`.
        columns: the numeric columns to show. By default, the first ten.
        table: the rows to draw. By default, those that the model stores.

    Returns:
        A figure with a lower triangle of panels.

    Raises:
        InputError: if `model` is not a `Model`, a column is unknown or categorical, or `table` is
            invalid.

    Example:
        >>> import jmvn
        >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
        >>> len(jmvn.plots.pairs(model).axes)
        3
    """
    check_model(model)
    names = _select_columns(model, columns)
    components, rows = [] if model.inputs else _list_components(model), select_rows(model, table)
    draws = model.sample(_DRAW_COUNT, seed=model.seed) if model.inputs else None
    row_colors = None if rows is None else _get_row_colors(model, rows)
    side = float(np.clip(7 / len(names), 1.6, 3))
    figure, axes = figures.create_grid(len(names), len(names), (side, side), sharex="col")
    for (grid_row, grid_column), panel in np.ndenumerate(axes):
        pair = [names[grid_column], names[grid_row]]
        if grid_column > grid_row:
            panel.remove()
            continue
        if grid_column == grid_row:
            if rows is not None:
                _draw_histogram(panel, model, pair[0], rows)
            if draws is None:
                _draw_densities(panel, model, pair[0], components)
            elif pair[0] in model.outputs:
                _draw_histogram_outline(panel, model, pair[0], draws[pair[0]].to_numpy())
            panel.set(yticks=[], ylim=(0, None))
            panel.spines["left"].set_visible(False)
        else:
            if rows is not None:
                style = figures.get_scatter_style(len(rows.values))
                panel.scatter(*rows.values[pair].to_numpy().T, c=row_colors, **style)
            if draws is None:
                _draw_contours(panel, model, pair, components)
            elif set(pair) & set(model.outputs):
                _draw_new_runs(panel, draws[pair].to_numpy())
            if pair[1] in model.log_columns:
                figures.set_log_scale(panel, "y")
            if grid_column:
                panel.sharey(axes[grid_row, 0])
                panel.tick_params(labelleft=False, which="both")
        if pair[0] in model.log_columns:
            figures.set_log_scale(panel, "x")
        if grid_row == len(names) - 1:
            panel.set_xlabel(figures.format_label(pair[0], int(11 * side)))
        if grid_column == 0 and grid_row:
            panel.set_ylabel(figures.format_label(pair[1], int(11 * side)))
    figure.align_labels()
    if model.inputs:
        axes[0, 0].scatter([], [], 18, figures.DATA_COLOR, lw=0, label="runs")
        axes[0, 0].scatter([], [], 18, figures.MODEL_COLOR, alpha=0.5, lw=0, label="new runs")
        return figures.add_title_and_legend(figure, "The runs, and draws from the surface")
    if len(names) == 1:
        return figures.add_title_and_legend(figure, "The density of a new row")
    subject = "new rows" if model.components == 1 else "each component's new rows"
    levels = " and ".join(f"{level:.0%}" for level in _LINE_WIDTH_BY_LEVEL)
    return figures.add_title_and_legend(figure, f"Contours hold {levels} of {subject}")


def _select_columns(model: Model, columns: Sequence[str] | None) -> list[str]:
    available = model.data_range.columns.tolist() if columns is None else model.columns
    names = figures.select_names(available, columns, _MAX_COLUMNS)
    for name in (name for name in names if name in model.categories):
        raise InputError(
            f"Input {quote_text(name)} is categorical, but columns must be numeric. To compare its "
            "levels, plot the prediction along it."
        )
    return names


def _list_components(model: Model) -> list[_Component]:
    return [
        _Component(
            figures.format_label(format_component_name(name)) if model.components > 1 else "",
            figures.get_color(model.component_names.index(name)),
            weight,
            predictive,
        )
        for name, (weight, predictive) in model.describe_components().items()
    ]


def _get_row_colors(model: Model, rows: ParsedRows) -> list[str]:
    """The color of each row's label, or else of its most probable component."""
    if model.components == 1:
        return [figures.DATA_COLOR] * len(rows.values)
    indices = rows.labels.cat.codes.to_numpy(int)
    if (is_unlabeled := indices < 0).any():
        indices[is_unlabeled] = model.membership(rows.cells[is_unlabeled]).to_numpy().argmax(1)
    return [figures.get_color(index) for index in indices]


def _draw_histogram(panel: Axes, model: Model, name: str, rows: ParsedRows) -> None:
    values = to_model_scale(model, name, rows.values[name].to_numpy())
    if (is_observed := ~np.isnan(values)).any():
        bin_count = int(np.clip(np.sqrt(is_observed.sum()) * 1.3, 6, 50))
        weights = rows.weights.to_numpy()[is_observed]
        density, edges = np.histogram(values[is_observed], bin_count, weights=weights, density=True)
        panel.stairs(density, to_table_units(model, name, edges), fill=True, color="0.85")


def _draw_densities(panel: Axes, model: Model, name: str, components: list[_Component]) -> None:
    column = model.get_column_index(name)
    grids = [build_curve_points(component.predictive, column, _TAIL) for component in components]
    points = np.sort(np.concatenate(grids))
    x, total = to_table_units(model, name, points), np.zeros(len(points))
    for label, color, weight, predictive in components:
        density = weight * np.asarray(compute_column_density(predictive, column, points))
        panel.plot(x, density, color=color, label=label)
        total += density
    if len(components) > 1:
        panel.plot(x, total, color=figures.DATA_COLOR, ls=":", lw=1, label="all together")


def _draw_contours(
    panel: Axes, model: Model, pair: list[str], components: list[_Component]
) -> None:
    columns = [model.get_column_index(name) for name in pair]
    for component in components:
        for level, line_width in _LINE_WIDTH_BY_LEVEL.items():
            x, y = compute_contour(component.predictive, columns, level).T
            x, y = to_table_units(model, pair[0], x), to_table_units(model, pair[1], y)
            panel.plot(x, y, color=component.color, lw=line_width)


def _draw_histogram_outline(panel: Axes, model: Model, name: str, draws: np.ndarray) -> None:
    values = to_model_scale(model, name, draws)
    start, stop = np.quantile(values, [_TAIL, 1 - _TAIL])
    edges = np.linspace(start, stop, _DRAW_BIN_COUNT + 1)
    density = np.histogram(values, edges)[0] / np.diff(edges) / len(values)
    panel.stairs(density, to_table_units(model, name, edges), color=figures.MODEL_COLOR, lw=1.5)


def _draw_new_runs(panel: Axes, draws: np.ndarray) -> None:
    # The most extreme draws of a Student-t would set the limits of the axes.
    lower, upper = np.quantile(draws, [_TAIL / 2, 1 - _TAIL / 2], 0)
    x, y = draws[((lower <= draws) & (draws <= upper)).all(1)].T
    panel.scatter(x, y, 7, figures.MODEL_COLOR, alpha=0.1, lw=0, zorder=0, rasterized=True)
