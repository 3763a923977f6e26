"""What the plots of a model share: its rows, its scales and its component names."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jmvn.distributions.contours import average_central_intervals
from jmvn.distributions.mixture import Mixture
from jmvn.foundations.errors import InputError
from jmvn.io.column_names import format_list, quote_text
from jmvn.plots import figures
from jmvn.table.model import Model
from jmvn.table.queries.description import ComponentName, ParsedRows

_MAX_ROWS = 5000
_CURVE_POINT_COUNT = 200


def check_model(model: object) -> None:
    if not isinstance(model, Model):
        raise InputError(f"model is a {type(model).__name__}. Give a Model, from jmvn.fit.")


def match_axis(model: Model, name: str) -> str:
    """The model's own name for a column that a prediction is drawn against."""
    name = model.columns[model.get_column_index(name)]
    if model.inputs and name not in model.inputs:
        raise InputError(
            f"Column {quote_text(name)} is an output, but a response surface is drawn against its "
            f"inputs: {format_list(model.inputs)}."
        )
    return name


def select_rows(model: Model, table: Any) -> ParsedRows | None:
    """The rows of `table`, or else the model's: a random sample, if there are too many to draw."""
    rows = model.read_rows(table)
    if rows is None or len(rows.values) <= _MAX_ROWS:
        return rows
    rng = np.random.default_rng(np.random.SeedSequence(model.seed).generate_state(2))
    indices = rng.choice(len(rows.values), _MAX_ROWS, replace=False)
    return ParsedRows(**{name: field.iloc[indices] for name, field in vars(rows).items()})


def draw_runs(panel: Axes, points: np.ndarray, is_nearby: np.ndarray, noun: str = "runs") -> None:
    """Mark `points` of shape (2, n), as hollow where their other settings are not the figure's."""
    size = 1.6 * figures.get_scatter_style(len(is_nearby))["s"]
    for is_shown, label, face_color, edge_color in (
        (~is_nearby, f"{noun} at other settings", "white", "0.3"),
        (is_nearby, noun, "0.1", "white"),
    ):
        if is_shown.any():
            x, y = points[:, is_shown]
            panel.scatter(
                x, y, size, face_color, edgecolors=edge_color, lw=0.6, zorder=5, label=label
            )


def select_targets(
    model: Model,
    targets: Sequence[str] | None,
    axes: Sequence[str | None],
    given: Mapping[str, Any],
    count: int | None = None,
) -> list[str]:
    """`targets`, or else the first `count` outputs that are not on an axis or given exactly."""
    exact = {name for name, value in given.items() if not isinstance(value, tuple)}
    available = [name for name in model.outputs if name not in {*axes, *exact}]
    for name in [targets] if isinstance(targets, str) else targets or ():
        if model.columns[model.get_column_index(name)] not in available:
            raise InputError(
                f"Column {quote_text(name)} is an input here, so it cannot be a target."
            )
    return figures.select_names(available[:count] if targets is None else available, targets)


def to_model_scale(model: Model, name: str, values: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(values) if name in model.log_columns else values


def to_table_units(model: Model, name: str, values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.exp(values) if name in model.log_columns else values


def build_curve_points(dist: Mixture, column: int, tail: float) -> np.ndarray:
    """Evenly spaced values of `column`, which omit a probability of about `tail` at each end."""
    start, stop = average_central_intervals(dist, column, tail)
    return np.linspace(start, stop, _CURVE_POINT_COUNT)


def format_component_name(name: ComponentName) -> str:
    # A legend omits any text that starts with an underscore.
    return f" {name}" if isinstance(name, str) else f"component {name}"
