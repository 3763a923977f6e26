"""A prediction against one input, with its interval as a band."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jmvn.foundations.errors import InputError
from jmvn.io.column_names import quote_text
from jmvn.plots import figures
from jmvn.plots.conditions import Slice, build_slice, parse_conditions
from jmvn.plots.model_data import (
    check_model,
    draw_runs,
    match_axis,
    select_rows,
    select_targets,
    to_model_scale,
    to_table_units,
)
from jmvn.table.model import Model

_POINT_COUNT = 120
_POINT_COUNT_WITH_RANGES = 32  # each query with a range takes thousands of draws
_MARGIN = 0.08  # as a fraction of the data range, at each end
_LEVEL_OFFSET = 0.1  # between a level's tick and its interval, or its runs
_MAX_TICK_TEXT_LENGTH = 40


def prediction(
    model: Model,
    along: str,
    given: Mapping[str, Any] | None = None,
    *,
    targets: Sequence[str] | None = None,
    span: Any = None,
    level: float = 0.95,
    table: Any = None,
) -> Figure:
    """Plot the median and interval of each target, as one input varies.

    Extrapolated regions are hatched. Where a prediction has several modes, each is marked. A
    surface's other inputs are held as for `contour`.

    Args:
        model: from `jmvn.fit` or `jmvn.load`.
        along: the input that varies. A categorical one has an interval for each level.
        given: values, levels or ranges for other columns.
        targets: the columns to predict. By default, the first twelve outputs without an exact
            value.
        span: the input's range, such as (150, 190). By default, slightly wider than the data's.
        level: the probability within the band.
        table: the rows to draw. By default, those that the model stores.

    Returns:
        A figure with a panel for each target.

    Raises:
        InputError: if a column is unknown, `along` is given or is a surface's output, a target is
            an input, `span` is empty, or `given` contradicts a blend.

    Example:
        >>> import jmvn
        >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
        >>> jmvn.plots.prediction(model, "dose").axes[0].get_ylabel()
        'effect'
    """
    check_model(model)
    along, conditions = match_axis(model, along), parse_conditions(model, given)
    settings = build_slice(model, [along], conditions)
    names = select_targets(model, targets, [along], conditions)
    inputs = _build_inputs(settings, along, span)
    predictions = model.predict(settings.build_queries({along: inputs}), targets=names, level=level)

    rows = select_rows(model, table)
    figure, panels = figures.create_panels(len(names), (4.0, 3.6 if len(names) == 1 else 3.0))
    draw = _draw_level_intervals if along in model.categories else _draw_band
    for panel, name in zip(panels, names, strict=True):
        draw(panel, inputs, predictions[predictions["target"] == name], level)
        if rows is not None:
            _draw_rows(panel, settings, rows.values, along, name)
        for axis, axis_column in ("x", along), ("y", name):
            if axis_column in model.log_columns:
                figures.set_log_scale(panel, axis)
        panel.set(xlabel=figures.format_label(along), ylabel=figures.format_label(name))
    subtitle = settings.format_settings()
    return figures.add_title_and_legend(figure, f"Predicted from {along}", subtitle)


def _build_inputs(settings: Slice, name: str, span: Any) -> np.ndarray:
    """A column's levels, or else values that are evenly spaced on the model's scale."""
    model = settings.model
    if name in model.categories:
        if span is not None:
            raise InputError(f"Input {quote_text(name)} is categorical, so it takes no span.")
        return np.array(model.categories[name], object)
    limits = to_model_scale(model, name, settings.compute_limits(name, _MARGIN))
    if span is not None:
        bounds = parse_conditions(model, {name: span}).get(name)
        if isinstance(bounds, tuple):
            requested = to_model_scale(model, name, settings.clip_to_blend(name, np.array(bounds)))
            limits = np.where(np.isfinite(requested), requested, limits)
        if not (isinstance(bounds, tuple) and limits[0] < limits[1]):
            raise InputError(
                f"The span of {quote_text(name)}, {quote_text(span)}, is empty. "
                "Give both ends, as 150..190."
            )
    count = _POINT_COUNT_WITH_RANGES if settings.has_range else _POINT_COUNT
    return to_table_units(model, name, np.linspace(limits[0], limits[1], count))


def _draw_rows(panel: Axes, settings: Slice, rows: pd.DataFrame, along: str, name: str) -> None:
    model, x = settings.model, rows[along].to_numpy()
    if along in model.categories:
        codes = pd.Index(model.categories[along]).get_indexer(x)
        x = np.where(codes < 0, np.nan, codes + _LEVEL_OFFSET)
    start, stop = panel.get_xlim()
    is_visible = (start <= x) & (x <= stop)
    points = np.array([x, rows[name]])[:, is_visible]
    if model.inputs:
        draw_runs(panel, points, settings.find_nearby_runs(rows[is_visible], [along]))
    else:
        label, style = "all rows" if settings.given else "rows", figures.get_scatter_style(len(x))
        panel.scatter(*points, color=figures.DATA_COLOR, label=label, **style)


def _draw_level_intervals(
    panel: Axes, levels: np.ndarray, predictions: pd.DataFrame, level: float
) -> None:
    positions, color = np.arange(len(levels)), figures.MODEL_COLOR
    lower, upper, label = predictions["lower"], predictions["upper"], f"{100 * level:g}% interval"
    panel.vlines(positions - _LEVEL_OFFSET, lower, upper, color, lw=6, alpha=0.3, label=label)
    panel.plot(positions - _LEVEL_OFFSET, predictions["median"], "D", color=color, label="median")
    labels = [figures.format_label(each, 20, 2) for each in levels]
    is_crowded = len(labels) * max(map(len, labels)) > _MAX_TICK_TEXT_LENGTH
    panel.set_xticks(positions, labels, rotation=90 * is_crowded)
    panel.set_xlim(-0.6, len(levels) - 0.4)
    if predictions["extrapolated"].any():  # the flag does not depend on the level
        _hatch_extrapolation(panel, np.array(panel.get_xlim()), [True, True])


def _hatch_extrapolation(panel: Axes, x: np.ndarray, is_extrapolated: Any) -> None:
    panel.fill_between(
        x,
        0,
        1,
        where=is_extrapolated,
        transform=panel.get_xaxis_transform(),
        facecolor="none",
        edgecolor="0.75",
        hatch="///",
        lw=0,
        label="extrapolated",
    )


def _draw_band(panel: Axes, inputs: np.ndarray, predictions: pd.DataFrame, level: float) -> None:
    panel.fill_between(
        inputs,
        predictions["lower"],
        predictions["upper"],
        color=figures.MODEL_COLOR,
        alpha=0.18,
        lw=0,
        label=f"{100 * level:g}% interval",
    )
    panel.plot(inputs, predictions["median"], color=figures.MODEL_COLOR, lw=2, label="median")
    if predictions["extrapolated"].any():
        _hatch_extrapolation(panel, inputs, predictions["extrapolated"])
    panel.set_xlim(inputs[0], inputs[-1])
    mode_points = [
        (x, mode)
        for x, modes in zip(inputs, predictions.get("modes", ()), strict=False)
        for mode in modes
        if len(modes) > 1
    ]
    if mode_points:
        x, y = np.transpose(mode_points)
        panel.plot(x, y, "D", ms=2, color=figures.ALERT_COLOR, label="separate modes")
