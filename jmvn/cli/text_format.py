"""Human-readable output: aligned columns, with each number rounded by its uncertainty."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd
from rich.cells import cell_len

from jmvn.io.column_names import escape_controls

_SIGNIFICANT_DIGITS = 3  # of a scale
_ESTIMATE_COLUMNS = (
    "observed",
    "imputed",
    "mean",
    "mean_sd",
    "sd",
    "median",
    "lower",
    "upper",
    "modes",
)


def format_number(value: float, scale: float) -> str:
    """Format `value` with enough digits to resolve `scale`.

    >>> format_number(100000079.1876, 0.45), format_number(79187.6, 4500)
    ('100000079.188', '79188')
    >>> format_number(7.91876e-11, 4.5e-13)
    '7.9188e-11'
    """
    if not (math.isfinite(value) and 0 < scale < math.inf):
        return f"{value:.15g}"
    decimals = _SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(scale))
    if (abs(decimals) < 9 or 1e-3 < abs(value) < 1e9) and abs(value) < 1e16:
        return f"{value:z.{min(max(decimals, 0), 17)}f}"
    exponent = math.floor(math.log10(abs(value) or scale))
    return f"{value:.{min(max(exponent + decimals, 0), 16)}e}"


def format_estimates(frame: pd.DataFrame) -> Iterator[str]:
    """Rows that each hold an estimate and its scale: predictions, or a model's summary."""
    scales = frame["sd"]
    if "mean_sd" in frame:
        scales = np.fmin(scales, frame["mean_sd"])
    if "lower" in frame:  # a skewed prediction needs most digits at its lower end
        scales = np.fmin(scales, frame["median"] - frame["lower"])
    if "modes" in frame:
        multiple_modes = [modes if len(modes) > 1 else () for modes in frame["modes"]]
        frame = (
            frame.assign(modes=multiple_modes)
            if any(multiple_modes)
            else frame.drop(columns="modes")
        )
    return _format_table(
        _drop_unused_flag(frame), dict.fromkeys(_ESTIMATE_COLUMNS, scales) | {"weight": repeat(0.1)}
    )


def format_probabilities(frame: pd.DataFrame) -> Iterator[str]:
    """Probabilities, which never round to 0 or 1."""
    distance_to_limit = np.minimum(frame["probability"], 1 - frame["probability"])
    frame = frame.assign(error=[float(f"{error:.1g}") for error in frame["error"]])
    return _format_table(_drop_unused_flag(frame), {"probability": distance_to_limit})


def format_effects(frame: pd.DataFrame) -> Iterator[str]:
    """A result of `Model.estimate_effects`, with each target's most important effects first."""
    widths = frame["upper"] - frame["lower"]
    if "importance" in frame:
        widths = widths.groupby(frame["target"]).transform("min")
        frame = sort_effects(frame)
        frame = frame.assign(importance=100 * frame["importance"])
    scales = dict.fromkeys(["estimate", "lower", "upper"], widths[frame.index])
    return _format_table(
        frame.rename(columns={"importance": "importance %"}), scales | {"importance %": repeat(10)}
    )


def sort_effects(frame: pd.DataFrame) -> pd.DataFrame:
    """Order a surface's effects by importance, within each target."""
    return frame.iloc[np.lexsort((-frame["importance"], pd.factorize(frame["target"])[0]))]


def round_settings(settings: Mapping[str, Any], data_range: pd.DataFrame) -> dict[str, str]:
    """Each level as it is, and each number to a thousandth of its range, or of itself if less."""

    def format_setting(name: str, value: float) -> str:
        minimum, maximum = data_range[name]
        scale = min(maximum - minimum, value) if minimum > 0 else maximum - minimum
        return f"{float(format_number(value, scale / 10)):z.15g}"

    return {
        name: value if isinstance(value, str) else format_setting(name, value)
        for name, value in settings.items()
    }


def format_runs(frame: pd.DataFrame) -> Iterator[str]:
    """Settings, which are to be used exactly as they are."""
    return _format_table(frame, dict.fromkeys(frame, repeat(0.0)))


def format_rows(frame: pd.DataFrame) -> Iterator[str]:
    """Rows in the user's columns, each rounded by its dispersion."""
    return _join_columns(
        _format_column(
            column, repeat(_compute_dispersion(column) if column.dtype.kind == "f" else None)
        )
        for _, column in frame.items()
    )


def format_fractions(frame: pd.DataFrame) -> Iterator[str]:
    """Rows whose numbers are all of the order of one."""
    return _format_table(frame, dict.fromkeys(frame, repeat(0.1)))


def format_statistics(frame: pd.DataFrame) -> Iterator[str]:
    """Rows whose numbers have no known scale."""
    return _format_table(frame, {})


def _drop_unused_flag(frame: pd.DataFrame) -> pd.DataFrame:
    """Keep the column of extrapolations only if there is one, so that it stands out."""
    if "extrapolated" in frame and not frame["extrapolated"].any():
        return frame.drop(columns="extrapolated")
    return frame


def _compute_dispersion(column: pd.Series) -> float:
    """The typical distance from the median, which a long tail does not inflate."""
    if (column.dropna() % 1 == 0).all() and column.abs().max() < 1e15:
        return 0.0
    distances = (column - column.median()).abs()
    return distances[distances > 0].median()


def _format_table(frame: pd.DataFrame, scales: Mapping[str, Iterable[float]]) -> Iterator[str]:
    return _join_columns(
        _format_column(column, scales.get(name, repeat(None))) for name, column in frame.items()
    )


def _format_column(column: pd.Series, scales: Iterable[float | None]) -> list[str]:
    cells = list(map(_format_cell, column.tolist(), scales, strict=False))
    return _align_column(escape_controls(str(column.name)), cells, column.dtype.kind in "iuf")


def _join_columns(columns: Iterable[list[str]]) -> Iterator[str]:
    # Not rich's Table, which is over 30 times slower on the long output of `sample` and `impute`.
    return ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))


def _format_cell(value: Any, scale: float | None) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case tuple():
            return " or ".join(_format_cell(member, scale) for member in value)
        case float() if not math.isnan(value):
            return f"{value:.4g}" if scale is None else format_number(value, scale)
    return "" if pd.isna(value) else escape_controls(str(value))


def _align_column(header: str, cells: Sequence[str], is_right_aligned: bool) -> list[str]:
    width = max(map(cell_len, [header, *cells]))

    def pad_cell(cell: str) -> str:
        padding = " " * (width - cell_len(cell))
        return padding + cell if is_right_aligned else cell + padding

    return [pad_cell(header), "-" * width, *map(pad_cell, cells)]
