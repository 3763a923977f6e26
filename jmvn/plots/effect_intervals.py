"""A model's effects, with their intervals."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jmvn.plots import figures
from jmvn.plots.model_data import check_model, format_component_name
from jmvn.table.model import Model

_MAX_EFFECTS = 15  # in each panel
_MAX_TARGETS = 6
_COLOR_INDEX_BY_EFFECT = {"main": 0, "curvature": 1, "interaction": 2, "partial correlation": 0}


def effects(model: Model, *, targets: Sequence[str] | None = None, level: float = 0.95) -> Figure:
    """Plot the largest effects on each target, with their intervals.

    A response surface shows its main effects, curvatures and interactions, and a joint model its
    partial correlations. A marker is hollow if its interval includes zero.

    Args:
        model: from `jmvn.fit` or `jmvn.load`.
        targets: the outputs to show. By default, the first six.
        level: the probability within each interval.

    Returns:
        A figure with a panel of at most fifteen effects for each target.

    Raises:
        InputError: if `model` is not a `Model`, or as for `Model.estimate_effects`.

    Example:
        >>> import jmvn
        >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
        >>> len(jmvn.plots.effects(model).axes)
        2
    """
    check_model(model)
    available = model.outputs if targets is None else model.columns
    names = figures.select_names(available, targets, _MAX_TARGETS)
    table = model.estimate_effects(targets=names, level=level)
    table = table[table["effect"].isin(_COLOR_INDEX_BY_EFFECT)]
    table = table.assign(label=_build_labels(model, table))
    row_count = min(len(table) // len(names), _MAX_EFFECTS)
    size = 3.0 + 0.065 * min(table["label"].str.len().max(), 45), 0.9 + 0.26 * row_count
    figure, panels = figures.create_panels(len(names), size, max_column_count=2)
    for panel, (target, rows) in zip(panels, table.groupby("target", sort=False), strict=True):
        largest = rows.sort_values("estimate", key=abs, ascending=False, kind="stable")
        _draw_effects(panel, largest[:_MAX_EFFECTS])
        note = f": the largest {_MAX_EFFECTS} of {len(rows):,}" * (len(rows) > _MAX_EFFECTS)
        panel.set_title(figures.format_label(target) + note, fontsize="medium")
        if model.inputs:
            panel.set_xlabel(figures.format_label(f"change in {target}"))
        else:
            panel.set(xlabel="correlation, given the other columns", xlim=(-1.05, 1.05))
    if model.inputs:
        for effect in sorted(set(table["effect"]), key=_COLOR_INDEX_BY_EFFECT.__getitem__):
            color = figures.get_color(_COLOR_INDEX_BY_EFFECT[effect])
            panels[0].plot([], "o-", color=color, ms=5, label=effect)
    panels[0].plot([], "o", color=figures.DATA_COLOR, mfc="white", ms=5, label="may be zero")
    subject = "Effects" if model.inputs else "Partial correlations"
    return figures.add_title_and_legend(figure, f"{subject}, with {100 * level:g}% intervals")


def map_terms_to_inputs(model: Model) -> dict[str, tuple[str, ...]]:
    """The inputs behind each possible value in the `input` column of a surface's effects."""
    terms = (*itertools.permutations(model.inputs, 2), *zip(model.inputs))
    return {" × ".join(names): names for names in terms}


def _build_labels(model: Model, table: pd.DataFrame) -> list[str]:
    if "component" in table:
        components = table["component"].map(format_component_name).str.strip()
        return (table["input"] + " in " + components).tolist()
    if not model.inputs:
        return table["input"].tolist()
    inputs_by_term, labels = map_terms_to_inputs(model), []
    for term, effect, change in table[["input", "effect", "change"]].to_numpy():
        if effect == "curvature":
            labels.append(f"{term}, curvature")
        elif effect == "main":
            labels.append(f"{term} ({change})")
        else:
            # A numeric input's change is in its main effect's label, and precedes any level's.
            is_numeric = [name not in model.categories for name in inputs_by_term[term]]
            levels = change.split(" × ", sum(is_numeric))[-1]
            labels.append(term if all(is_numeric) else f"{term} ({levels})")
    return labels


def _draw_effects(panel: Axes, rows: pd.DataFrame) -> None:
    positions = np.arange(len(rows))
    colors = [figures.get_color(_COLOR_INDEX_BY_EFFECT[effect]) for effect in rows["effect"]]
    includes_zero = (rows["lower"] <= 0) & (rows["upper"] >= 0)
    face_colors = np.where(includes_zero, "#FFFFFF", colors)
    panel.hlines(positions, rows["lower"], rows["upper"], colors, lw=1.6)
    panel.scatter(rows["estimate"], positions, 28, face_colors, edgecolors=colors, zorder=3)
    panel.axvline(0, color=figures.GUIDE_COLOR, lw=0.8, zorder=0)
    panel.set_yticks(positions, [figures.format_label(label, 45, 2) for label in rows["label"]])
    panel.set_ylim(len(rows) - 0.4, -0.6)
    panel.tick_params("y", length=0)
    panel.spines["left"].set_visible(False)
    panel.grid(axis="y", color="0.94")
    panel.set_axisbelow(True)
