"""A random walk that adapts to the target's shape and scale during warm-up.

After each short window, the chains' positions update the shape matrix towards Tyler's (1987)
estimate, which uses only directions from the center, and so is robust to heavy tails and a distant
start. The acceptance rate alone sets the scale. In the search phase the learning rate is constant,
so the initial state is forgotten; then it decays, and the noise averages out.
"""

import math
from typing import Any

import chex
import jax
import jax.numpy as jnp
from chex import ArrayTree
from jax import Array
from jax.flatten_util import ravel_pytree

from jmvn.foundations.linalg import (
    cholesky,
    compute_gram,
    embed_diagonal,
    get_diagonal,
    invert_lower,
    matmul,
    matvec,
)
from jmvn.foundations.pytree import pytree
from jmvn.mcmc.kernels.proposals import RandomWalk

_SEARCH_FRACTION = 0.6  # of warm-up
_SEARCH_TIME_CONSTANTS = 30  # in the search phase; each can correct the shape by a factor of e
_MIN_WINDOW_LENGTH = 8
_MAX_TUNING_STEPS = 1_000_000
# A random walk in d dimensions decorrelates in about d steps. These constants, in steps summed
# over chains, are multiplied by d for the variances, and by d² for the d² correlations.
_VARIANCE_TIME_CONSTANT = 30
_CORRELATION_TIME_CONSTANT = 4
_TUNING_STEPS_PER_ENTRY = 400
# In units of the spacing between floats. One such step in five survives rounding.
_MIN_STEP_SIZE = 0.4


@pytree
class RandomWalkTuning:
    """Steps are `factor` times standard normals. `center` is a moving average of the chains."""

    factor: Array
    center: Array


@pytree
class WindowStatistics:
    """Each chain's point, validity and accepted proposals, after `step_count` steps."""

    points: Any
    is_valid: Array
    accepted_count: Array
    step_count: Array


@pytree
class AdaptiveRandomWalk(RandomWalk):
    def initialize_tuning(self, point: ArrayTree) -> RandomWalkTuning:
        super().initialize_tuning(point)
        request = self.request_noise(point)
        (dim,), dtype = request.shape, request.dtype
        # The optimal scale for a standard normal target (Roberts, Gelman and Gilks 1997).
        factor = jnp.eye(dim, dtype=dtype) * (2.38 / math.sqrt(dim))
        return RandomWalkTuning(factor, jnp.zeros(dim, dtype))

    def prepare_noise(self, tuning: RandomWalkTuning, noise: Array) -> Array:
        return matvec(tuning.factor, noise)


def get_tuning_step_count(dim: int, chains: int) -> int:
    step_count = 100 * dim + _TUNING_STEPS_PER_ENTRY * dim * (dim + 3) // chains
    return 1000 * math.ceil(min(step_count, _MAX_TUNING_STEPS) / 1000)


def get_window_count(warmup: int) -> int:
    """A long warm-up implies a large state, whose tuning costs more, so its windows are long."""
    length = max(round(math.sqrt(warmup) / 8), _MIN_WINDOW_LENGTH)
    # A length that divides the warm-up saves compiling a loop for the remainder.
    length = next((size for size in range(length, 2 * length) if warmup % size == 0), length)
    return warmup // length


def update_tuning(
    tuning: RandomWalkTuning, statistics: WindowStatistics, window_index: Array, window_count: int
) -> RandomWalkTuning:
    """Adapt to one window. Invalid chains are excluded, so that they do not affect the others."""
    rows = _flatten_points(statistics.points)
    (chains, dim), dtype = rows.shape, rows.dtype
    chex.assert_shape([statistics.is_valid, statistics.accepted_count], (chains,))
    step_count, is_valid = statistics.step_count.astype(dtype), statistics.is_valid[:, None]
    search_windows = _SEARCH_FRACTION * window_count
    decay_windows = jnp.maximum(window_index.astype(dtype) - search_windows, 0)

    def compute_learning_rate(time_constant: int) -> Array:
        # A warm-up too short for `time_constant` trades some precision for speed.
        preferred = time_constant / (chains * step_count)
        actual = jnp.clip(search_windows / _SEARCH_TIME_CONSTANTS, preferred / 3, preferred)
        return 1 / (2 + actual + decay_windows)

    variance_rate = compute_learning_rate(_VARIANCE_TIME_CONSTANT * dim)
    correlation_rate = compute_learning_rate(
        _VARIANCE_TIME_CONSTANT * dim + _CORRELATION_TIME_CONSTANT * dim**2
    )
    center = jnp.where(window_index == 0, rows.mean(0, where=is_valid), tuning.center)
    offsets = jnp.where(is_valid, rows - center, 0)
    anisotropy = _compute_anisotropy(matvec(invert_lower(tuning.factor), offsets))
    update = correlation_rate * anisotropy
    update += (variance_rate - correlation_rate) * embed_diagonal(get_diagonal(anisotropy))
    factor = matmul(tuning.factor, cholesky(jnp.eye(dim, dtype=dtype) + update))

    target_acceptance = 0.234 + 0.206 / dim  # 0.44 in one dimension
    accepted_count = statistics.accepted_count.astype(dtype).mean(where=statistics.is_valid)
    acceptance_error = accepted_count / step_count - target_acceptance
    gain = jnp.minimum(jnp.sqrt(chains * step_count) / 8, 2) / (1 + decay_windows / 8) ** 0.75
    factor = _apply_step_floor(factor * jnp.exp(gain * acceptance_error), statistics)
    return RandomWalkTuning(factor, center + variance_rate * offsets.mean(0))


def _flatten_points(points: ArrayTree) -> Array:
    """Each chain's point as a row: shape (chains, d)."""
    return jax.vmap(lambda point: ravel_pytree(point)[0])(points)


def _apply_step_floor(factor: Array, statistics: WindowStatistics) -> Array:
    """Keep each coordinate's step large enough to survive rounding.

    A coordinate whose steps all round to zero shows no variance, so its step would shrink further.
    """
    spacings = _flatten_points(jax.tree.map(lambda leaf: jnp.spacing(abs(leaf)), statistics.points))
    floor = _MIN_STEP_SIZE * spacings.min(0, where=statistics.is_valid[:, None], initial=jnp.inf)
    return factor + embed_diagonal(jnp.maximum(floor - get_diagonal(factor), 0))


def _compute_anisotropy(whitened: Array) -> Array:
    """The traceless part of the scatter of the directions of `whitened`, of shape (chains, d)."""
    chains, dim = whitened.shape
    largest = abs(whitened).max(1, keepdims=True)
    scaled = whitened / jnp.where(largest > 0, largest, 1)  # squares could overflow
    directions = scaled / jnp.sqrt(jnp.maximum(jnp.square(scaled).sum(1, keepdims=True), 1))
    scatter = compute_gram(directions.T) * (dim / chains)
    return scatter - jnp.eye(dim, dtype=scatter.dtype) * get_diagonal(scatter).mean()
