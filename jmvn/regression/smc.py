"""Tempered sequential Monte Carlo, from a standard normal prior to its posterior."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmvn.foundations import control_flow
from jmvn.foundations.noise.requests import Normal, Uniform
from jmvn.foundations.noise.stream import RandomStream
from jmvn.foundations.pytree import index_tree

_MIN_ESS_FRACTION = 0.75  # of the particle count, after each increase of the temperature
_TEMPERING_PERIOD = 2  # moves for each increase
_MAX_TEMPERING_MOVES = 300
_FINAL_MOVES = 30
_INCREMENT_FRACTIONS = np.append(2.0 ** (-np.arange(40) / 2), 0)
_TARGET_ACCEPTANCE = 0.35
_AUTOCORRELATION = 0.4  # of a coordinate that a proposal changes
_PROPOSAL_INFLATION = 1.3


class _State(NamedTuple):
    step: Array
    final_move_count: Array
    inverse_temperature: Array
    update_probability: Array  # of each coordinate, in a proposal
    points: Array
    latents: Any
    log_likelihoods: Array


def sample_tempered(
    stream: RandomStream,
    compute_log_likelihoods: Callable[[Array, Any], Array],
    shape: tuple[int, int],
    dtype: jnp.dtype,
    latents: Any = None,
    resample_latents: Callable[[Array, Any, Array], Any] | None = None,
) -> tuple[Array, Any]:
    """Equally weighted particles of shape (count, dim), and their latent variables.

    A move redraws a random subset of the coordinates, around the population's mean and at its
    scale. It needs no gradient, so the likelihood may have discrete switches.

    Args:
        stream: the source of noise.
        compute_log_likelihoods: of all points and their latents. NaN counts as zero likelihood.
        shape, dtype: of the points.
        latents: a pytree with a leading particle axis.
        resample_latents: a Gibbs update of all `latents`, given the points and the step number.
    """
    count, dim = shape
    requests = Normal(shape, dtype), Uniform((count, dim + 2), dtype)
    lowest = -math.sqrt(jnp.finfo(dtype).max)

    def evaluate_points(points: Array, latents: Any) -> Array:
        values = compute_log_likelihoods(points, latents)
        return jnp.where(jnp.isfinite(values), values, lowest)

    def advance_population(state: _State) -> _State:
        normals, uniforms = stream.draw(requests, state.step)
        inverse_temperature, ancestors = _advance_temperature(state, uniforms[0, -1])
        points, latents, current = index_tree(
            (state.points, state.latents, state.log_likelihoods), ancestors
        )
        if resample_latents is not None:
            latents = resample_latents(points, latents, state.step)
            current = evaluate_points(points, latents)

        # The first move draws from the prior, so that the likelihood is compiled only once.
        is_first = state.step == 0
        mean = points.mean(0)
        sd = jnp.minimum(_PROPOSAL_INFLATION * points.std(0) + 0.02, 1.1)
        before = (points - mean) / sd
        after = jnp.where(
            uniforms[:, :dim] < state.update_probability,
            _AUTOCORRELATION * before + math.sqrt(1 - _AUTOCORRELATION**2) * normals,
            before,
        )
        proposals = jnp.where(is_first, normals, mean + sd * after)
        proposed = evaluate_points(proposals, latents)
        log_ratios = inverse_temperature * (proposed - current)
        log_ratios += (points**2 - proposals**2 + after**2 - before**2).sum(1) / 2
        is_accepted = is_first | (jnp.log(uniforms[:, dim]) < log_ratios)
        adjustment = jnp.exp(2 * (is_accepted.mean(dtype=dtype) - _TARGET_ACCEPTANCE))
        return _State(
            state.step + 1,
            state.final_move_count + (inverse_temperature >= 1),
            inverse_temperature,
            jnp.clip(state.update_probability * adjustment, 1 / dim, 1),
            jnp.where(is_accepted[:, None], proposals, points),
            latents,
            jnp.where(is_accepted, proposed, current),
        )

    start = _State(
        jnp.int32(0),
        jnp.int32(0),
        jnp.zeros((), dtype),
        jnp.full((), 0.15, dtype),
        jnp.zeros(shape, dtype),
        latents,
        jnp.zeros(count, dtype),
    )
    end = control_flow.while_loop(
        lambda state: state.final_move_count < _FINAL_MOVES, advance_population, start
    )
    return end.points, end.latents


def _advance_temperature(state: _State, uniform: Array) -> tuple[Array, Array]:
    """The next inverse temperature, and each particle's ancestor by systematic resampling."""
    count, remaining = len(state.points), 1 - state.inverse_temperature
    increments = remaining * _INCREMENT_FRACTIONS.astype(remaining.dtype)
    weights = jax.nn.softmax(increments[:, None] * state.log_likelihoods)
    # The smallest positive increment is always allowed: it removes any points of zero likelihood.
    is_allowed = (weights**2).sum(1) * _MIN_ESS_FRACTION * count <= 1
    index = jnp.minimum(is_allowed.argmax(), len(increments) - 2)
    index = jnp.where(state.step > _MAX_TEMPERING_MOVES, 0, index)
    index = jnp.where(state.step % _TEMPERING_PERIOD == 1, index, len(increments) - 1)
    thresholds = (jnp.arange(count, dtype=uniform.dtype) + uniform) / count
    ancestors = (weights[index].cumsum()[:-1] < thresholds[:, None]).sum(1)
    return jnp.where(index == 0, 1, state.inverse_temperature + increments[index]), ancestors
