"""Curves that describe a mixture: a column's density, and the contour of a pair of columns.

Each function takes an unbatched mixture with NumPy leaves. None compiles once for each column.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import stdtrit

from jmvn.distributions.conditioning import select_columns
from jmvn.distributions.mixture import Mixture

_CONTOUR_POINT_COUNT = 200


@jax.jit
def compute_column_density(dist: Mixture, column: int, points: np.ndarray) -> Array:
    """The marginal density of `column` at `points`, of shape (n,)."""
    return jnp.exp(select_columns(dist, jnp.array([column])).log_prob(points[:, None]))


def average_central_intervals(dist: Mixture, column: int, tail: float) -> np.ndarray:
    """The weighted average of the components' `tail` and `1 - tail` quantiles of `column`."""
    weights, df, loc, factors = _get_parameters(dist, [column])
    half_widths = -stdtrit(df, tail) * np.linalg.norm(factors[:, 0], axis=-1)
    return np.average([loc[:, 0] - half_widths, loc[:, 0] + half_widths], 1, weights)


def compute_contour(dist: Mixture, pair: list[int], level: float) -> np.ndarray:
    """Points (n, 2) on the ellipse with probability `level`, for a mixture of similar Student-ts.

    It is exact for one component. Several are replaced by one with their average df and location,
    and a scale matrix that includes the scatter of their locations.
    """
    weights, df, loc, factors = _get_parameters(dist, pair)
    df, center = np.average(df, 0, weights), np.average(loc, 0, weights)
    factors = np.dstack([factors, loc - center])
    cholesky_factor = np.linalg.cholesky(np.average(factors @ factors.mT, 0, weights))
    # In two dimensions, P(radius > r) = (1 + r² / df)^(−df / 2).
    radius = np.sqrt(df * np.expm1(-2 * np.log1p(-level) / df))
    angles = np.linspace(0, 2 * np.pi, _CONTOUR_POINT_COUNT)
    return center + radius * (cholesky_factor @ np.stack([np.cos(angles), np.sin(angles)])).T


def _get_parameters(dist: Mixture, columns: list[int]) -> tuple[np.ndarray, ...]:
    """Each component's weight, df, and the location and factor rows of `columns`."""
    components = dist.components
    return (
        np.exp(dist.log_weights),
        np.asarray(getattr(components, "df", np.inf)),
        np.asarray(components.loc)[:, columns],
        np.asarray(components.lower)[:, columns],
    )
