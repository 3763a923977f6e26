"""Checks on a model: held-out predictions, and sensitivity."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jmvn.foundations.arguments import check_type
from jmvn.plots import figures
from jmvn.table.cross_validation import CrossValidation
from jmvn.table.queries.sensitivity import Sensitivity

_MAX_CELLS = 2000
_MAX_RESIDUAL_TARGETS = 6
_MIN_LOG_AXIS_RATIO = 50  # of the greatest value to the least
_COVERAGE_GROUPS = (True, figures.MODEL_COLOR, "covered"), (False, figures.ALERT_COLOR, "missed")


def predicted_observed(result: CrossValidation, *, targets: Sequence[str] | None = None) -> Figure:
    """Plot each held-out cell's median and interval against its observed value.

    Args:
        result: from `jmvn.cross_validate`.
        targets: the columns to show. By default, the first twelve.

    Returns:
        A figure with a panel for each target.

    Raises:
        InputError: if `result` is of another type, or a target is unknown.

    Example:
        >>> import jmvn
        >>> table = {"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]}
        >>> len(jmvn.plots.predicted_observed(jmvn.cross_validate(table)).axes)
        2
    """
    check_type("result", result, CrossValidation)
    summary = result.summary.set_index("target")
    names = figures.select_names(summary.index.tolist(), targets)
    figure, panels = figures.create_panels(len(names), (3.3, 3.3))
    for panel, name in zip(panels, names, strict=True):
        cells = result.predictions[result.predictions["target"] == name]
        cells = cells.dropna(subset="observed")  # a censored cell has no coordinate
        _draw_held_out_cells(panel, cells.sample(min(len(cells), _MAX_CELLS), random_state=0))
        scores = f"covered {summary['coverage'][name]:.0%}, R² {summary['r2'][name]:z.2f}"
        panel.set_title(f"{figures.format_label(name)}\n{scores}", fontsize="medium")
    title = f"{100 * result.level:g}% intervals cover {result.coverage:.0%} of held-out cells"
    return figures.add_title_and_legend(figure, title)


def residuals(check: CrossValidation, *, targets: Sequence[str] | None = None) -> Figure:
    """Plot each held-out cell's residual against its predicted median, and against row order.

    The bars are the predictive intervals, less the median. A pattern on the left indicates a wrong
    shape or scale, and one on the right a drift.

    Args:
        check: from `jmvn.cross_validate`.
        targets: the columns to show. By default, the first six.

    Returns:
        A figure with two panels for each target.

    Raises:
        InputError: if `check` is of another type, or a target is unknown.

    Example:
        >>> import jmvn
        >>> table = {"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]}
        >>> len(jmvn.plots.residuals(jmvn.cross_validate(table), targets=["effect"]).axes)
        2
    """
    check_type("check", check, CrossValidation)
    available = check.predictions["target"].unique().tolist()
    names = figures.select_names(available, targets, _MAX_RESIDUAL_TARGETS)
    figure, axes = figures.create_grid(len(names), 2, (3.8, 2.5), sharey="row")
    for (left, right), name in zip(axes, names, strict=True):
        cells = check.predictions[check.predictions["target"] == name]
        cells = cells.sample(min(len(cells), _MAX_CELLS), random_state=0)
        _draw_residuals(left, cells, "median")
        _draw_residuals(right, cells, "row")
        if 0 < _MIN_LOG_AXIS_RATIO * cells["median"].min() < cells["median"].max():
            figures.set_log_scale(left, "x")
        left.set(xlabel=figures.format_label(f"predicted {name}"), ylabel="observed − predicted")
        right.set_xlabel("row")
        right.locator_params("x", integer=True)
    figure.align_ylabels()
    title = f"Held-out residuals, with {100 * check.level:g}% intervals"
    return figures.add_title_and_legend(figure, title)


def sensitivity(result: Sensitivity) -> Figure:
    """Plot how far each change to the prior, and each influential row, shifts each target.

    Args:
        result: from `Model.sensitivity`.

    Returns:
        A figure with a panel for each of the first twelve targets.

    Raises:
        InputError: if `result` is of another type.

    Example:
        >>> import jmvn
        >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
        >>> len(jmvn.plots.sensitivity(model.sensitivity()).axes)
        2
    """
    check_type("result", result, Sensitivity)
    names = figures.select_names(result.prior.index.tolist(), None)
    figure, panels = figures.create_panels(len(names), (4.0, 2.4 + 0.2 * result.prior.shape[1]))
    max_shift = 0.1
    for panel, name in zip(panels, names, strict=True):
        groups = {"a change to the prior": result.prior.loc[name]}
        if result.rows is not None:
            rows = result.rows[result.rows["target"] == name]
            groups["a row left out"] = rows["shift"].set_axis([f"row {row}" for row in rows["row"]])
        tick_labels: list[str] = []
        for index, (label, shifts) in enumerate(groups.items()):
            positions = range(len(tick_labels), len(tick_labels) + len(shifts))
            bars = panel.barh(positions, shifts, color=figures.get_color(index), label=label)
            panel.bar_label(bars, fmt="{:+z.2f}", padding=2, fontsize="x-small")
            tick_labels += map(figures.format_label, shifts.index)
            max_shift = max(max_shift, shifts.abs().max())
        panel.axvline(0, color=figures.DATA_COLOR, lw=0.8)
        panel.set_yticks(range(len(tick_labels)), tick_labels)
        panel.set_title(figures.format_label(name), fontsize="medium")
        panel.set(ylim=(len(tick_labels) - 0.3, -0.7), xlabel="shift, in standard deviations")
    for panel in panels:
        panel.set_xlim(-1.4 * max_shift, 1.4 * max_shift)
    conflict = ". The prior and the data conflict" * bool(result.conflicts)
    return figures.add_title_and_legend(figure, f"What moves each answer{conflict}")


def _draw_held_out_cells(panel: Axes, cells: pd.DataFrame) -> None:
    style = figures.get_scatter_style(len(cells))
    line_alpha = style["alpha"] ** 2 / 2
    for is_covered, color, label in _COVERAGE_GROUPS:
        group = cells[cells["covered"] == is_covered]
        x = group["observed"]
        panel.vlines(x, group["lower"], group["upper"], color, lw=1, alpha=line_alpha)
        panel.scatter(x, group["median"], color=color, label=label, **style)
    limits = cells["observed"].min(), cells["observed"].max()
    panel.plot(limits, limits, color=figures.DATA_COLOR, lw=0.8, label="predicted = observed")
    if 0 < _MIN_LOG_AXIS_RATIO * min(cells["lower"].min(), limits[0]) < limits[1]:
        for axis in "xy":
            figures.set_log_scale(panel, axis)
    panel.set(xlabel="observed", ylabel="predicted")


def _draw_residuals(panel: Axes, cells: pd.DataFrame, x_column: str) -> None:
    style = figures.get_scatter_style(len(cells))
    # Leaving out the censored cells would select on the outcome.
    values = cells["observed"].fillna(cells.get("imputed", cells["observed"]))
    cells = cells.assign(residual=values - cells["median"])
    lower, upper = (cells[limit] - cells["median"] for limit in ("lower", "upper"))
    panel.vlines(cells[x_column], lower, upper, "0.85", lw=1.5, zorder=0, label="interval")
    panel.axhline(0, color=figures.GUIDE_COLOR, lw=0.8, zorder=0)
    for is_covered, color, label in _COVERAGE_GROUPS:
        group = cells[cells["covered"] == is_covered]
        exact, censored = group[group["observed"].notna()], group[group["observed"].isna()]
        panel.scatter(exact[x_column], exact["residual"], color=color, label=label, **style)
        if len(censored):
            x, y = censored[x_column], censored["residual"]
            panel.scatter(x, y, color=color, marker="v", label=f"{label}, imputed", **style)
