"""Whether a column with censored cells determines a variance, as the default prior requires."""

import numpy as np

from jmvn.foundations.errors import InputError
from jmvn.io.column_names import quote_text

CONSISTENT_WITH_CONSTANT = "censored data that are consistent with a constant"
UNBOUNDED_VARIANCE = "one-sided limits that leave its variance unbounded"
SINGLE_MEASUREMENT = "one measurement, with only limits on one side of it"
CENSORING_REASONS = CONSISTENT_WITH_CONSTANT, UNBOUNDED_VARIANCE, SINGLE_MEASUREMENT


def explain_unidentified(values: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> str | None:
    """Why a column's cells do not determine its variance, or None if they do.

    Args:
        values: shape (n,); NaN where a cell is missing or censored.
        lower, upper: the bounds of the censored cells, and infinite elsewhere.
    """
    lower, upper = np.fmax(values, lower), np.fmin(values, upper)
    if lower.max() <= upper.min():
        return CONSISTENT_WITH_CONSTANT  # the likelihood is greatest at a variance of zero
    has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
    if (has_lower & has_upper).any():
        # A single measurement is the only source of scale, and cannot also determine the slopes.
        return SINGLE_MEASUREMENT if min(has_lower.sum(), has_upper.sum()) == 1 else None
    # One-sided limits are a probit regression on the limit, whose slope 1 / sd must be positive.
    return None if upper[has_upper].mean() > lower[has_lower].mean() else UNBOUNDED_VARIANCE


def build_unusable_error(name: str, reason: str) -> InputError:
    description = f"is {reason}" if reason in ("empty", "constant") else f"holds {reason}"
    return InputError(
        f"Column {quote_text(name)} {description}, but it needs numbers that vary. Leave it out."
    )
