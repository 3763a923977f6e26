"""What the figures share: panels, colors, legends and safe labels."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Annotation
from matplotlib.ticker import LogFormatter, LogLocator

from jmvn.foundations.errors import InputError
from jmvn.foundations.notices import emit_warning
from jmvn.io.column_names import escape_controls, match_column

# Okabe and Ito's palette, which color-blind readers can distinguish.
_COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#333333")
MODEL_COLOR, ALERT_COLOR, DATA_COLOR, GUIDE_COLOR = _COLORS[0], _COLORS[5], "#444444", "#999999"
_MAX_PANELS = 12


def get_color(index: int) -> str:
    return _COLORS[index % len(_COLORS)]


def format_label(text: object, width: int = 30, max_lines: int | None = 3) -> str:
    """Wrap a user's text, and escape the dollar signs that would start a formula."""
    wrapped = textwrap.fill(escape_controls(str(text)), width, max_lines=max_lines)
    return wrapped.replace("$", r"\$")


def select_names(
    available: Sequence[str], requested: Sequence[str] | None, max_count: int = _MAX_PANELS
) -> list[str]:
    """Match `requested` to the `available` names. By default, take the first `max_count`."""
    if requested is None:
        if len(available) > max_count:
            emit_warning(
                f"The plot shows the first {max_count} of {len(available):,}. "
                "Name others to see them."
            )
        requested = available[:max_count]
    if not len(requested):
        raise InputError("There is nothing to plot. Name at least one column that is not given.")
    names = [requested] if isinstance(requested, str) else requested
    return list(dict.fromkeys(match_column(name, available) for name in names))


def create_grid(
    row_count: int, column_count: int, size: tuple[float, float], **options: Any
) -> tuple[Figure, Any]:
    """A figure and its rows of axes, each of about `size` inches."""
    inches = max(column_count * size[0], 5.5) + 0.5, max(row_count * size[1], 3.0) + 0.7
    figure, axes = plt.subplots(
        row_count, column_count, figsize=inches, layout="constrained", squeeze=False, **options
    )
    for panel in axes.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize="small", which="both")
        panel.locator_params(nbins=5)
    return figure, axes


def create_panels(
    count: int, size: tuple[float, float] = (3.6, 2.9), max_column_count: int = 4
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` axes, in rows."""
    column_count = min(count if count <= 3 else math.ceil(math.sqrt(count)), max_column_count)
    figure, axes = create_grid(math.ceil(count / column_count), column_count, size)
    for unused in axes.flat[count:]:
        unused.remove()
    return figure, list(axes.flat[:count])


def set_log_scale(panel: Axes, axis_name: str) -> None:
    """Put the "x" or "y" axis on a log scale, with its ticks as plain numbers."""
    panel.set(**{f"{axis_name}scale": "log"})
    axis = getattr(panel, f"{axis_name}axis")
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(LogLocator(subs=(2, 5)))
    axis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 2)))


def get_scatter_style(count: int) -> dict[str, Any]:
    """A style for scattered rows, whose size and opacity decrease with `count`."""
    density = math.sqrt(max(count, 50) / 50)
    return {
        "s": max(18 / density, 2),
        "alpha": max(0.85 / math.sqrt(density), 0.2),
        "linewidths": 0,
        "rasterized": count > 2000,
    }


def add_title_and_legend(figure: Figure, title: str, subtitle: str = "") -> Figure:
    """All the panels share one legend."""
    entries: dict[str, Any] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        figure.legend(
            list(entries.values()),
            list(entries),
            loc="outside lower center",
            ncols=min(len(entries), int(figure.get_figwidth() / 1.45)),
            frameon=False,
            fontsize="small",
        )
    width = figure.get_figwidth()
    title = format_label(title, int(10 * width))
    subtitle = format_label(subtitle, int(13 * width), None)
    # The layout reserves space only for the title, so the subtitle goes over its empty last lines.
    heading = figure.suptitle(title + "\n" * len(subtitle.splitlines()))
    if subtitle:
        style: dict[str, Any] = {
            "ha": "center",
            "va": "bottom",
            "size": "small",
            "color": DATA_COLOR,
        }
        figure.add_artist(Annotation(subtitle, (0.5, 0), xycoords=heading, **style))
    return figure
