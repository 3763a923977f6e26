"""Reading tied values as rounded or clipped, so that a mixture cannot gain by fitting the ties."""

from dataclasses import replace

import numpy as np

from jmvn.table.observations import Observations

_COMMON_FRACTION = 0.95  # of the cells; rarer values do not set the rounding step
_COARSE_FRACTION = 0.2  # a value this frequent has an interval too wide for uniform noise


def dequantize(rows: Observations, rng: np.random.Generator) -> tuple[Observations, np.ndarray]:
    """Replace each tied value by the interval of numbers that round to it.

    A tied minimum or maximum may be a clipping limit, so its interval is open on that side. It
    becomes a censored cell, as does a very frequent value. Other ties get uniform noise.

    Returns:
        The new rows, and their values with a starting point in each newly censored cell.
    """
    values = rows.values.copy()
    lower_bounds, upper_bounds = (bounds.copy() for bounds in rows.bounds)
    is_censored = np.zeros(values.shape, bool)
    for column, cells in enumerate(rows.values.T):
        (observed,) = np.nonzero(~np.isnan(cells) & (rows.counts > 0))
        levels, level_indices = np.unique(cells[observed], return_inverse=True)
        if len(levels) < 2:
            continue
        counts = np.bincount(level_indices)
        radii = np.where(counts > 1, _compute_level_spacings(levels, counts) / 2, 0)
        low, high = levels - radii, levels + radii
        low[0], high[-1] = -np.inf, np.inf
        is_coarse = np.isinf(high - low) | (counts > _COARSE_FRACTION * len(observed))
        selected = (is_coarse & (low < levels) & (radii > 0))[level_indices]
        values[observed, column] += radii[level_indices] * rng.uniform(-1, 1, len(observed))
        is_censored[observed[selected], column] = True
        lower_bounds[observed[selected], column] = low[level_indices[selected]]
        upper_bounds[observed[selected], column] = high[level_indices[selected]]
    if not is_censored.any():
        return replace(rows, values=values), values
    censored = np.where(is_censored, np.nan, values)
    return replace(
        rows, values=censored, lower_bounds=lower_bounds, upper_bounds=upper_bounds
    ), values


def _compute_level_spacings(levels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The distance from each of the sorted `levels` to the nearest other common one."""
    order = np.argsort(-counts, kind="stable")
    common_count = np.searchsorted(np.cumsum(counts[order]), _COMMON_FRACTION * counts.sum()) + 1
    common = np.r_[-np.inf, np.sort(levels[order[: max(common_count, 2)]]), np.inf]
    below = common[np.searchsorted(common, levels, "left") - 1]
    above = common[np.searchsorted(common, levels, "right")]
    return np.minimum(levels - below, above - levels)
