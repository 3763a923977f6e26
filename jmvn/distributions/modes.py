"""Modes of univariate mixtures, from their densities or from draws."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jmvn.distributions.mixture import Mixture

_POINTS_PER_COMPONENT = 8  # grid points from one component's center to the next
# Two modes are distinct if the density between them falls below this fraction of the lower one.
_MAX_ANTIMODE_RATIO = 0.8
_MIN_MODE_PROBABILITY = 0.05
_BIN_COUNT = 32


def find_modes(mixtures: Mixture, component_count: int) -> Array:
    """The modes of n univariate mixtures, ascending, padded with NaN to (n, component_count).

    Each mixture has `component_count` components for each posterior draw, ordered by draw.
    """
    shape = len(mixtures.log_weights), -1, component_count
    log_weights, locs = mixtures.log_weights.reshape(shape), mixtures.components.loc.reshape(shape)
    weights = jnp.exp(log_weights).sum(1)
    centers = (jax.nn.softmax(jnp.maximum(log_weights, -1e300), 1) * locs).sum(1)
    centers, weights = lax.sort((centers, weights), dimension=1, num_keys=1)
    fractions = jnp.arange(_POINTS_PER_COMPONENT) / _POINTS_PER_COMPONENT
    spacings = jnp.diff(centers, axis=1, append=centers[:, -1:])
    points = (centers[..., None] + spacings[..., None] * fractions).reshape(len(centers), -1)
    densities = jnp.exp(mixtures.log_prob(points.T[..., None])).T
    masses = (weights[..., None] * (fractions == 0)).reshape(points.shape)
    return _find_grid_modes(points, densities, masses, component_count)


def find_modes_of_draws(draws: np.ndarray, max_modes: int) -> Array | float:
    """`find_modes` for draws of shape (draws, n), through bins of equal probability.

    The result is NaN if `max_modes` is 1.
    """
    if max_modes == 1 or not draws.size:
        return np.nan
    edges = np.quantile(draws, np.linspace(0, 1, _BIN_COUNT + 1), 0).T
    points, densities = (edges[:, 1:] + edges[:, :-1]) / 2, 1 / np.diff(edges)
    return _find_grid_modes(points, densities, np.full(points.shape, 1 / _BIN_COUNT), max_modes)


@functools.partial(jax.jit, static_argnames="max_modes")
def _find_grid_modes(points: Array, densities: Array, masses: chex.Array, max_modes: int) -> Array:
    """The densest of the sorted `points` in each segment between antimodes with enough mass."""
    chex.assert_equal_shape([points, densities, masses])
    envelope = jnp.minimum(lax.cummax(densities, 1), lax.cummax(densities, 1, reverse=True))
    is_antimode = densities < _MAX_ANTIMODE_RATIO * envelope
    segments = jnp.cumsum(is_antimode & ~jnp.roll(is_antimode, 1, 1), 1)
    in_segment = segments[:, None] == jnp.arange(max_modes)[:, None]
    indices = jnp.argmax(jnp.where(in_segment, densities[:, None], -1), -1)
    has_mass = (in_segment * masses[:, None]).sum(-1) >= _MIN_MODE_PROBABILITY
    return jnp.where(has_mass, jnp.take_along_axis(points, indices, 1), jnp.nan)
