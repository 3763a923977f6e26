"""The value of a further run: its expected improvement, or the information that it gains."""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array

from jmvn.foundations.linalg import cholesky, embed_diagonal, invert_lower, matmul
from jmvn.regression.process import Process
from jmvn.regression.surface import Surface, convert_to_output_warp, map_processes
from jmvn.truncated.interval import compute_interval_moments

# A planned run counts as more precise than it will be, so that a batch does not merely replicate.
_PLANNED_NOISE_FRACTION = 0.1
_MIN_STANDARD_SCORE = -1e4  # below this, the expected excess is lost to rounding


class PlannedRuns(NamedTuple):
    """Runs that are chosen but not yet made. Each is assumed to give its predicted outputs.

    Attributes:
        points: shape (b, m).
        is_present: shape (b,); false for padding.
    """

    points: chex.Array
    is_present: chex.Array


def compute_log_information(surface: Surface, x: Array, planned: PlannedRuns) -> Array:
    """The log of the mutual information between a run at each of `x` and the functions."""
    _, variances = _condition_on_planned(surface, x, planned)
    gains = jnp.log1p(variances / surface.processes.noise_variance[..., None]) / 2
    return jnp.log(gains.mean(1).sum(0))


def compute_log_improvement(
    surface: Surface, x: Array, planned: PlannedRuns, direction: Array, incumbent: Array
) -> Array:
    """The log of the expected excess of a warped, noise-free output over `incumbent`.

    `direction` (q,) is 1 or -1 at that output, and 0 elsewhere. The particles count as one
    Gaussian: otherwise the few that extrapolate most would choose every run.
    """
    loc, variances = _condition_on_planned(surface, x, planned)
    loc, scale = convert_to_output_warp(surface, loc, jnp.sqrt(variances))
    loc, scale = ((each * direction[:, None, None]).sum(0) for each in (loc, scale))
    sd = jnp.sqrt((scale**2).mean(0) + loc.var(0))
    scores = jnp.maximum((loc.mean(0) - incumbent) / sd, _MIN_STANDARD_SCORE)
    infinity = jnp.full_like(scores, jnp.inf)
    log_masses, means, _ = compute_interval_moments(-scores, infinity, infinity)
    return log_masses + jnp.log(sd * (means + scores))


def _condition_on_planned(surface: Surface, x: Array, planned: PlannedRuns) -> tuple[Array, Array]:
    """The noise-free locations and squared scales (q, particles, n), after the planned runs."""
    x, points = (
        surface.input_scale.scale_inputs(x),
        surface.input_scale.scale_inputs(jnp.asarray(planned.points)),
    )
    is_present = jnp.asarray(planned.is_present)

    def compute_moments(process: Process, anchors: Array) -> tuple[Array, Array]:
        loc, variances = process.compute_moments(anchors, x)
        both = process.compute_covariance(anchors, points, jnp.vstack([points, x]))
        own, cross = jnp.split(both * is_present[:, None], [len(points)], 1)
        noise = jnp.where(is_present, _PLANNED_NOISE_FRACTION * process.noise_variance, 1)
        whitened = matmul(invert_lower(cholesky(own * is_present + embed_diagonal(noise))), cross)
        # A factorization that fails to rounding shows that nothing is left to learn.
        floor = jnp.finfo(x.dtype).eps * process.noise_variance
        return loc, jnp.fmax(variances - (whitened**2).sum(0), floor)

    return map_processes(surface, compute_moments)
