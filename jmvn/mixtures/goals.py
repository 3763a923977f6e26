"""The terms that a search over settings compares: fast, and smooth in the settings."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmvn.distributions.conditioning import select_columns
from jmvn.distributions.mixture import Mixture
from jmvn.distributions.student_t import StudentT
from jmvn.foundations import control_flow
from jmvn.foundations.linalg import get_diagonal
from jmvn.mixtures.box_queries import Box
from jmvn.truncated.interval import compute_quantile_and_log_mass
from jmvn.truncated.probability import propose_scales

_POINT_COUNT = 512  # of the integration, over all components
_MIN_POINTS_PER_COMPONENT = 8


class Goal(NamedTuple):
    """A specification, an objective, or both.

    Attributes:
        columns: the indices of the b columns that have bounds. There may be none.
        box: those bounds, each of shape (b,).
        given_box: ranges that are known to hold, and that contain `box`; or None.
        direction: shape (d,). The objective is the location along it.
    """

    columns: chex.Array
    box: Box
    given_box: Box | None
    direction: chex.Array


def evaluate_goal(dist: Mixture, goal: Goal) -> tuple[Array, Array]:
    """The log-probability of the specification, and the objective, for a batch of shape (n,)."""
    locations = (dist.components.loc * goal.direction).sum(-1)
    objective = (jnp.exp(dist.log_weights) * locations).sum(-1)
    if not len(goal.columns):
        return jnp.zeros_like(objective), objective
    marginal = select_columns(dist, jnp.asarray(goal.columns))
    log_prob = approximate_box_log_prob(marginal, goal.box)
    if goal.given_box is not None:
        log_prob -= approximate_box_log_prob(marginal, goal.given_box)
    return log_prob, objective


def approximate_box_log_prob(dist: Mixture, box: Box) -> Array:
    """log P(box), exact for one column, and otherwise from a few fixed points.

    It is `box_log_prob` without the ordering and the tilting, which cost more than the integral at
    this size, and would make it jump as the settings change.
    """
    components = dist.components
    assert isinstance(components, StudentT)
    scales = get_diagonal(components.lower)
    lower, upper = ((bound[..., None, :] - components.loc) / scales for bound in box)
    if dist.dim == 1:
        log_masses = _compute_interval_log_mass(components, lower, upper)[..., 0]
    else:
        log_masses = _integrate_in_sequence(
            components.df, components.lower / scales[..., None], lower, upper
        )
    return jax.nn.logsumexp(dist.log_weights + log_masses, -1)


def _compute_interval_log_mass(dist: StudentT, lower: Array, upper: Array) -> Array:
    """Of standardized bounds, from the tail that is nearer to the interval."""
    ends = jnp.where(lower > -upper, jnp.stack([-lower, -upper]), jnp.stack([upper, lower]))
    log_cdfs = dist._compute_standard_log_cdf(jnp.where(jnp.isinf(ends), 0, ends))
    inner, outer = jnp.where(jnp.isinf(ends), jnp.minimum(ends, 0), log_cdfs)
    return inner + jnp.log(-jnp.expm1(outer - inner))


def _integrate_in_sequence(df: Array, unit_factor: Array, lower: Array, upper: Array) -> Array:
    """Genz's separation of variables, with the Student-t's scale as the first variable."""
    component_count, dim = lower.shape[-2:]
    count = max(_POINT_COUNT // component_count, _MIN_POINTS_PER_COMPONENT)
    uniforms = jnp.asarray(_build_latin_hypercubes(dim, component_count, count), lower.dtype)
    scales, log_ratios, _ = propose_scales(df[..., None], 0, uniforms[-1])

    def integrate_column(column: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        log_weights, shifts = carry
        low, high = (bound[..., column, None] * scales for bound in (lower, upper))
        shift = shifts[..., column, :]
        z, log_masses = compute_quantile_and_log_mass(
            low - shift, high - shift, high - low, uniforms[column]
        )
        return log_weights + log_masses, shifts + unit_factor[..., column, None] * z[..., None, :]

    log_weights = jnp.broadcast_to(jax.nn.log_softmax(log_ratios), (*lower.shape[:-1], count))
    shifts = jnp.zeros((*lower.shape, count), lower.dtype)
    log_weights, _ = control_flow.fori_loop(0, dim, integrate_column, (log_weights, shifts))
    return jax.nn.logsumexp(log_weights, -1)


def _build_latin_hypercubes(dim: int, component_count: int, count: int) -> np.ndarray:
    generator = np.random.default_rng(0)
    strata = generator.permuted(np.tile(np.arange(count), (dim, component_count, 1)), axis=-1)
    offsets = generator.permuted(np.tile(np.arange(component_count), (dim, 1)), axis=-1)
    return (strata + (offsets[..., None] + 0.5) / component_count) / count
