"""The coordinates of a figure over two columns: a rectangle, or a blend's triangle."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jmvn.foundations.errors import InputError
from jmvn.io.column_names import format_list
from jmvn.plots import figures
from jmvn.plots.conditions import Slice
from jmvn.plots.model_data import to_model_scale, to_table_units
from jmvn.table.model import Model

_MARGIN = 0.04  # as a fraction of the data range, at each end
_MIN_PART_RANGE = 0.3  # of a triangle's side; the runs of a narrower part would fill a thin strip
_VERTICES = np.array([[0.5, 0.75**0.5], [0, 0], [1, 0]])

type Coordinates = dict[str, np.ndarray]  # by column, in the table's units


@dataclass(frozen=True)
class Rectangle:
    """Two columns, each evenly spaced on the model's scale."""

    model: Model
    limits: Coordinates

    def build_grid(self, count: int) -> Coordinates:
        """Arrays of shape (count, count), whose indices map smoothly to the plane."""
        model, axes = self.model, []
        for name, limits in self.limits.items():
            start, stop = to_model_scale(model, name, limits)
            axes.append(to_table_units(model, name, np.linspace(start, stop, count)))
        return dict(zip(self.limits, np.meshgrid(*axes), strict=True))

    def project_points(self, points: Coordinates) -> list[np.ndarray]:
        """The points' two coordinates in the panel."""
        return [points[name] for name in self.limits]

    def draw_axes(self, panel: Axes) -> None:
        for axis, (name, limits) in zip("xy", self.limits.items(), strict=True):
            if name in self.model.log_columns:
                figures.set_log_scale(panel, axis)
            panel.set(**{f"{axis}label": figures.format_label(name, 45), f"{axis}lim": limits})


@dataclass(frozen=True)
class Triangle:
    """Two parts of a blend, and its remainder. Each is at its minimum on the opposite side."""

    names: tuple[str, str, str]
    minima: np.ndarray
    side: float

    def build_grid(self, count: int) -> Coordinates:
        """As for `Rectangle`. The last row of the grid is the top vertex."""
        across, first = np.meshgrid(*[np.linspace(0, 1, count)] * 2)
        fractions = first, (1 - first) * across
        return {self.names[i]: self.minima[i] + self.side * fractions[i] for i in range(2)}

    def project_points(self, points: Coordinates) -> list[np.ndarray]:
        first, second = ((points[self.names[i]] - self.minima[i]) / self.side for i in range(2))
        return list(np.tensordot(_VERTICES.T, [first, second, 1 - first - second], 1))

    def draw_axes(self, panel: Axes) -> None:
        panel.set(aspect="equal", xlim=(-0.08, 1.08), ylim=(-0.14, 0.95))
        panel.set_axis_off()
        panel.fill(*_VERTICES.T, fill=False, color=figures.DATA_COLOR, lw=0.8, zorder=3)
        for index, (name, minimum) in enumerate(zip(self.names, self.minima, strict=True)):
            # A part's scale is on the side that ends at its vertex, with ticks along its isolines.
            end, opposite, start = np.roll(_VERTICES, -index, 0)
            outward = start - opposite
            for value in MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(
                minimum, minimum + self.side
            ):
                if 1e-9 < (fraction := (value - minimum) / self.side) <= 1 + 1e-9:
                    point = start + fraction * (end - start)
                    line = np.array([opposite + fraction * (end - opposite), point])
                    panel.plot(*line.T, color="white", alpha=0.35, lw=0.5)
                    tick = np.array([point, point + 0.015 * outward])
                    panel.plot(*tick.T, color=figures.DATA_COLOR, lw=0.8)
                    x, y = point + 0.055 * outward
                    panel.text(x, y, f"{value:g}", size="small", ha="center", va="center")
            middle = (start + end) / 2
            x, y = middle + 0.15 * (middle - opposite)
            label, angle = figures.format_label(name, 40, 1), (-60, 60, 0)[index]
            panel.text(x, y, label, rotation=angle, ha="center", va="center")


def has_narrow_remainder(model: Model, axes: tuple[str, str], given: dict[str, Any]) -> bool:
    """Whether `axes` are parts of a blend whose other free parts vary too little to separate."""
    ranges = model.data_range.diff().iloc[1]
    return any(
        ranges[[name for name in parts if name not in {*axes, *given}]].sum()
        < _MIN_PART_RANGE * ranges[list(axes)].min()
        for parts in model.blends
        if set(axes) <= set(parts)
    )


def build_plane(settings: Slice, x: str, y: str) -> Rectangle | Triangle:
    """A plane that covers the data's range in `x` and `y`."""
    model, extremes = settings.model, settings.model.data_range
    for remainder in settings.remainders:
        if len(remainder.axes) == 2:
            others = list(remainder.fractions)
            ranges = np.array([extremes[x], extremes[y], extremes[others].sum(axis=1)])
            side = remainder.total - ranges[:, 0].sum()
            if 0 < _MIN_PART_RANGE * side <= np.ptp(ranges, axis=1).min():
                return Triangle((x, y, " + ".join(others)), ranges[:, 0], side)
    if has_narrow_remainder(model, (x, y), settings.given):
        raise InputError(
            f"The rest of the blend varies much less than {format_list([x, y])}, so the runs lie "
            "along a line. Put another of its parts on one axis."
        )
    return Rectangle(model, {name: settings.compute_limits(name, _MARGIN) for name in (x, y)})
