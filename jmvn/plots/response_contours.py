"""Contours over two inputs: of a prediction, and of the probability of meeting a specification."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.interpolate import pchip_interpolate
from scipy.ndimage import morphological_gradient
from scipy.special import ndtr, ndtri

from jmvn.foundations.errors import InputError
from jmvn.io.column_names import format_list, quote_text
from jmvn.plots import figures
from jmvn.plots.conditions import Slice, build_slice, format_conditions, parse_conditions
from jmvn.plots.effect_intervals import map_terms_to_inputs
from jmvn.plots.model_data import check_model, draw_runs, match_axis, select_rows, select_targets
from jmvn.plots.planes import Rectangle, Triangle, build_plane, has_narrow_remainder
from jmvn.table.model import Model

# Points on each axis. A costly query needs draws or a numerical integral.
_QUERY_COUNT, _COSTLY_QUERY_COUNT, _DRAWN_COUNT = 22, 16, 300
_PROBABILITY_LEVELS = 0.1, 0.5, 0.9, 0.99
_MIN_PROBABILITY = 1e-9  # keeps the probits finite
_REFINEMENT_COUNT, _MAX_REFINED_POINTS, _MAX_PROBIT_STEP = 3, 256, 0.6


class _Field(NamedTuple):
    """A function over a plane. Its values are masked outside a blend."""

    settings: Slice
    plane: Rectangle | Triangle
    axes: tuple[str, str]
    positions: list[np.ndarray]
    values: np.ma.MaskedArray
    is_extrapolated: np.ndarray

    def select_supported_values(self) -> np.ndarray:
        """The values that are not extrapolated, or all of them if fewer than two are."""
        values = self.values[~self.is_extrapolated].compressed()
        return values if len(values) > 1 else self.values.compressed()


def contour(
    model: Model,
    x: str | None = None,
    y: str | None = None,
    *,
    target: str | None = None,
    given: Mapping[str, Any] | None = None,
) -> Figure:
    """Plot the contours of a target's predicted median over two numeric inputs, and the runs.

    A surface's other inputs are held at their median or most frequent level, as the subtitle
    states. A joint model's other columns are averaged over. Extrapolated regions are hatched.

    Args:
        model: from `jmvn.fit` or `jmvn.load`.
        x, y: the columns on the axes. For a surface, the default is the most important inputs.
            Two parts of a blend are drawn on a triangle.
        target: the column to predict. By default, the first output without an exact value.
        given: values, levels or ranges for other columns.

    Returns:
        A figure with a panel and its color bar.

    Raises:
        InputError: if a column is unknown or has two roles, an axis is not a numeric input, there
            are fewer than two of those, or `given` contradicts a blend.

    Example:
        >>> import jmvn
        >>> table = {"a": [1, 2, 3, 4, 5], "b": [2, 5, 1, 4, 3], "y": [3.1, 6.9, 4.2, 7.8, 8.1]}
        >>> jmvn.plots.contour(jmvn.fit(table), "a", "b").get_suptitle()
        'Predicted median of y'
    """
    check_model(model)
    conditions = parse_conditions(model, given)
    named = _match_axes(model, x, y)
    (name,) = select_targets(model, None if target is None else [target], named, conditions, 1)
    axes = _choose_axes(model, named, conditions, [name])

    def predict_medians(queries: pd.DataFrame) -> Any:
        return model.predict(queries, targets=[name])["median"]

    field = _evaluate_field(model, axes, conditions, predict_medians)
    supported = field.select_supported_values()
    levels = MaxNLocator(12, steps=[1, 2, 2.5, 5, 10]).tick_values(supported.min(), supported.max())
    figure, panel = _create_panel(field)
    bands = panel.contourf(*field.positions, field.values, levels, cmap="viridis", extend="both")
    figure.colorbar(bands, label=figures.format_label(name, 45), shrink=0.85)
    _draw_lines(panel, field, levels, "{:g}".format, 0.5)
    return _finish_figure(figure, panel, field, f"Predicted median of {name}")


def region(
    model: Model,
    spec: Mapping[str, Any],
    x: str | None = None,
    y: str | None = None,
    *,
    given: Mapping[str, Any] | None = None,
) -> Figure:
    """Plot the probability that a new run meets `spec`, over two numeric inputs.

    Args:
        model: from `jmvn.fit` or `jmvn.load`.
        spec: a range for each of some columns, as for `Model.probability`.
        x, y, given: as for `contour`, whose treatment of the other columns applies too.

    Returns:
        A figure with a panel and its color bar. Its labeled contours are at 10%, 50%, 90% and 99%.

    Raises:
        InputError: if `spec` is invalid, or as for `contour`.

    Example:
        >>> import jmvn
        >>> table = {"a": [1, 2, 3, 4, 5], "b": [2, 5, 1, 4, 3], "y": [3.1, 6.9, 4.2, 7.8, 8.1]}
        >>> jmvn.plots.region(jmvn.fit(table), {"y": (7, None)}, "a", "b").get_suptitle()
        'Probability of y ≥ 7'
    """
    check_model(model)
    conditions = parse_conditions(model, given)
    required = parse_conditions(model, spec) if isinstance(spec, Mapping) else {}
    outputs = [name for name in required if name in model.outputs]
    axes = _choose_axes(model, _match_axes(model, x, y), conditions, outputs or None)

    def compute_probits(queries: pd.DataFrame) -> Any:
        """Probits are nearly linear where probabilities are steep, so they interpolate well."""
        probabilities = model.probability(spec, queries).value
        return ndtri(np.clip(probabilities, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))

    field = _evaluate_field(
        model, axes, conditions, compute_probits, len(outputs) > 1, _REFINEMENT_COUNT
    )
    field = field._replace(values=ndtr(field.values))
    figure, panel = _create_panel(field)
    colors = colormaps["Blues"](np.linspace(0.02, 0.75, 10))  # light enough for black lines
    bands = panel.contourf(*field.positions, field.values, np.linspace(0, 1, 11), colors=colors)
    figure.colorbar(bands, label="probability", format=PercentFormatter(1), shrink=0.85)
    _draw_lines(panel, field, _PROBABILITY_LEVELS, "{:.0%}".format, 1.1)
    return _finish_figure(figure, panel, field, f"Probability of {format_conditions(required)}")


def _match_axes(model: Model, x: str | None, y: str | None) -> list[str | None]:
    names = [None if name is None else match_axis(model, name) for name in (x, y)]
    if not model.inputs and None in names:
        raise InputError("A joint model has no inputs to choose from, so name both x and y.")
    for name in filter(None, names):
        if name in model.categories:
            raise InputError(
                f"Input {quote_text(name)} is categorical, but x and y must be numeric. Put one of "
                "its levels in given."
            )
        if names[0] == names[1]:
            raise InputError(f"x and y are both {quote_text(name)}. Name two different columns.")
    return names


def _choose_axes(
    model: Model, named: list[str | None], given: dict[str, Any], targets: list[str] | None
) -> tuple[str, str]:
    """The `named` axes, with each None replaced so that the pair has the greatest importance."""
    x, y = named
    if x and y:
        return x, y
    extremes = model.data_range
    numeric = [name for name in model.inputs if name in extremes and np.ptp(extremes[name]) > 0]
    free = [name for name in numeric if name not in given]
    pairs = [
        (first, second)
        for first, second in itertools.product([x] if x else free, [y] if y else free)
        if first != second
        and not any(
            {first, second} & set(parts) and set(parts) <= {first, second, *given}
            for parts in model.blends
        )
    ]
    pairs = [pair for pair in pairs if not has_narrow_remainder(model, pair, given)] or pairs
    if not pairs:
        raise InputError(
            "A contour needs two numeric inputs that vary independently and are not given, but "
            f"this model has {format_list(free) or 'none'}. For one input, use plots.prediction."
        )
    if len({frozenset(pair) for pair in pairs}) == 1:
        return pairs[0]
    # The levels of a categorical input repeat their term's importance.
    terms = model.estimate_effects(targets=targets).drop_duplicates(["target", "input", "effect"])
    inputs_by_term, importance = map_terms_to_inputs(model), dict.fromkeys(model.inputs, 0.0)
    for term, fraction in terms[["input", "importance"]].to_numpy():
        for name in inputs_by_term[term]:
            importance[name] += fraction
    return max(pairs, key=lambda pair: importance[pair[0]] + importance[pair[1]])


def _evaluate_field(
    model: Model,
    axes: tuple[str, str],
    given: dict[str, Any],
    function: Callable[[pd.DataFrame], Any],
    is_costly: bool = False,
    refinement_count: int = 0,
) -> _Field:
    """Evaluate `function` on a coarse grid of queries, and interpolate it.

    Each refinement halves the spacing, and evaluates the new points where probits are steep.
    """
    settings = build_slice(model, axes, given)
    plane = build_plane(settings, *axes)
    count = _COSTLY_QUERY_COUNT if is_costly or settings.has_range else _QUERY_COUNT
    values = np.reshape(function(settings.build_queries(plane.build_grid(count))), (count, count))
    for _ in range(refinement_count):
        count = 2 * count - 1
        values = _interpolate_grid(values, count)
        if len(indices := _find_steep_points(values)):
            values.flat[indices] = function(
                settings.build_queries(plane.build_grid(count)).iloc[indices]
            )
    values, grid = _interpolate_grid(values, _DRAWN_COUNT), plane.build_grid(_DRAWN_COUNT)
    queries = settings.build_queries(grid)
    is_feasible = settings.find_feasible(queries).reshape(values.shape)
    if not is_feasible.any():
        raise InputError(f"The given parts of the blend leave no range for {format_list(axes)}.")
    is_extrapolated = model.extrapolated(queries).to_numpy().reshape(values.shape) & is_feasible
    masked = np.ma.masked_array(values, ~is_feasible)
    return _Field(settings, plane, axes, plane.project_points(grid), masked, is_extrapolated)


def _interpolate_grid(values: np.ndarray, count: int) -> np.ndarray:
    """Resample a square grid to `count` points on each axis, without overshoot."""
    old, new = np.linspace(0, 1, len(values)), np.linspace(0, 1, count)
    return pchip_interpolate(old, pchip_interpolate(old, values, new), new, axis=1)


def _find_steep_points(probits: np.ndarray) -> np.ndarray:
    """The flat indices of a refined grid's new, steep points that are nearest to 50%."""
    is_steep = morphological_gradient(probits, 3) > _MAX_PROBIT_STEP
    is_steep[::2, ::2] = False
    indices = np.flatnonzero(is_steep)
    return indices[np.argsort(abs(probits.flat[indices]))[:_MAX_REFINED_POINTS]]


def _create_panel(field: _Field) -> tuple[Figure, Axes]:
    figure, (panel,) = figures.create_panels(1, (5.9, 4.7))
    field.plane.draw_axes(panel)
    return figure, panel


def _draw_lines(
    panel: Axes,
    field: _Field,
    levels: Sequence[float],
    format_level: Callable[[float], str],
    line_width: float,
) -> None:
    if visible := [level for level in levels if field.values.min() < level < field.values.max()]:
        lines: ContourSet = panel.contour(
            *field.positions,
            field.values,
            visible,
            colors="0.1",
            linewidths=line_width,
            linestyles="-",
        )
        for label in panel.clabel(lines, fmt=format_level, fontsize="small"):
            label.set_path_effects([withStroke(linewidth=2, foreground="white", alpha=0.8)])


def _finish_figure(figure: Figure, panel: Axes, field: _Field, title: str) -> Figure:
    if field.is_extrapolated.any():
        flags, color = field.is_extrapolated, (1, 1, 1, 0.6)
        overlay = panel.contourf(*field.positions, flags, [0.5, 2], colors=[color], hatches=["///"])
        overlay.set(hatchcolor="0.6", zorder=2.5)
        panel.fill([], [], color=color, hatch="///", hatchcolor="0.6", label="extrapolated")
    model = field.settings.model
    if (rows := select_rows(model, None)) is not None:
        runs = rows.values.dropna(subset=list(field.axes))
        points = np.array(
            field.plane.project_points({name: runs[name].to_numpy() for name in field.axes})
        )
        is_nearby = field.settings.find_nearby_runs(runs, field.axes)
        draw_runs(panel, points, is_nearby, "runs" if model.inputs else "rows")
    return figures.add_title_and_legend(figure, title, field.settings.format_settings())
