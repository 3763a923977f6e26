"""The standard normal on an interval: its mass, moments and quantiles, with their derivatives.

Every function takes the `width` separately from the bounds, since a shift can round it to zero.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jmvn.foundations.chunking import prevent_fusion
from jmvn.foundations.elementary import evaluate_polynomial, fast_log
from jmvn.foundations.pytree import pytree
from jmvn.foundations.special import LOG_2PI
from jmvn.foundations.tracing import allow_rank_promotion
from jmvn.truncated.normal_tail import compute_mills_ratio, compute_tail_quantile

_SQRT_2PI = math.sqrt(2 * math.pi)
_MAX_LOWER_TAIL = 40.0  # the mass beyond this underflows in every float type
_MAX_WIDTH = 100.0  # likewise, measured from -_MAX_LOWER_TAIL
_EXP_SERIES = (1, 1, 1 / 2, 1 / 6, 1 / 24)
_MAX_MODE = 1e18  # its square is finite in float32


@pytree
class Interval:
    """An interval, mirrored if necessary so that its midpoint is not negative.

    Masses and densities are in units of the density at the `mode`, so they never underflow.
    """

    sign: Array  # -1 where mirrored
    start: Array  # the lower end after mirroring, which is the nearer to zero
    width: Array

    @staticmethod
    def from_bounds(lower: Array, upper: Array, width: Array) -> "Interval":
        is_mirrored = upper < -lower
        start = jnp.where(is_mirrored, -upper, lower)
        # With no infinities left, derivatives stay finite.
        start = jnp.where(start < -_MAX_LOWER_TAIL, -_MAX_LOWER_TAIL, start)
        width = jnp.where(width > _MAX_WIDTH, _MAX_WIDTH, width)
        return Interval(jnp.where(is_mirrored, -1, 1).astype(start.dtype), start, width)

    @property
    def mode(self) -> Array:
        return jnp.where(self.start < 0, 0, self.start)

    @property
    def midpoint(self) -> Array:
        return self.start + self.width / 2

    @property
    def is_narrow(self) -> Array:
        """Where series about the midpoint are more accurate than a difference of tails."""
        limit = 2e-3 if self.start.dtype == jnp.float64 else 0.1
        return self.width * (1 + self.midpoint) < limit

    def compute_log_density(self, offset: Array | float) -> Array:
        """The relative log-density at `start + offset`."""
        from_mode = self.start - self.mode + offset
        return -from_mode * (self.mode + from_mode / 2)

    def compute_density(self, offset: Array | float) -> Array:
        return jnp.exp(self.compute_log_density(offset))

    def compute_masses(self) -> tuple[Array, Array, Array]:
        """The mass below `start` (where that is negative), inside the interval, and above it."""
        start, width = self.start, self.width
        below = prevent_fusion(lambda: compute_mills_ratio(abs(start)) * self.compute_density(0.0))
        above = prevent_fusion(
            lambda: compute_mills_ratio(start + width) * self.compute_density(width)
        )
        curvature = (jnp.square(self.midpoint * width) - width * width) / 24
        midpoint_density = evaluate_polynomial(_EXP_SERIES, self.compute_log_density(width / 2))
        series = width * (1 + curvature) * midpoint_density
        closed_form = jnp.where(self.start < 0, _SQRT_2PI - below, below) - above
        return below, jnp.where(self.is_narrow, series, closed_form), above

    def compute_log_probability(self, mass: Array) -> Array:
        logarithm = jnp.where(mass > 0, fast_log(mass), jnp.where(mass == 0, -jnp.inf, jnp.nan))
        return logarithm - (self.mode * self.mode + LOG_2PI) / 2

    def compute_mean(self, mass: Array) -> Array:
        closed_form = (self.compute_density(0.0) - self.compute_density(self.width)) / mass
        return jnp.where(
            self.is_narrow, self.midpoint * (1 - self.width * self.width / 12), closed_form
        )

    def compute_moments(self) -> tuple[Array, Array, Array, Array]:
        """The mass, the mean, one minus the variance, and the density at the end over the mass."""
        mass = self.compute_masses()[1]

        def compute_from_mass() -> tuple[Array, Array, Array]:
            mean, hazard = self.compute_mean(mass), self.compute_density(self.width) / mass
            shrinkage = jnp.clip(mean * (mean - self.start) + self.width * hazard, 0, 1)
            # A tiny variance is lost in that difference, but then it is close to this bound.
            bound = jnp.minimum(self.width * self.width / 12, 1 / (self.mode * self.mode))
            is_tiny = bound < jnp.finfo(mass.dtype).eps ** 0.5
            return mean, jnp.where(is_tiny, 1 - bound, shrinkage), hazard

        return mass, *prevent_fusion(compute_from_mass)

    def compute_quantile(
        self, masses: tuple[Array, Array, Array], fraction: Array, complement: Array
    ) -> Array:
        """The point with `fraction` of the mass below it, and `complement` above it."""
        below, mass, above = masses
        left, right = below + fraction * mass, above + complement * mass
        is_negative = (self.start < 0) & (left < right)

        def compute_radius() -> Array:
            tail = jnp.maximum(jnp.where(is_negative, left, right), jnp.finfo(mass.dtype).tiny)
            mode = jnp.minimum(self.mode, _MAX_MODE)
            return jnp.sqrt(mode * mode + LOG_2PI - 2 * fast_log(tail))

        radii = prevent_fusion(compute_radius)
        distance = prevent_fusion(lambda: compute_tail_quantile(radii))
        slope, centered = self.midpoint * self.width, fraction - complement
        correction = slope / 2 + centered * (slope * slope + self.width * self.width / 2) / 6
        series = self.start + self.width * fraction * (1 - complement * correction)
        point = jnp.where(self.is_narrow, series, jnp.where(is_negative, -distance, distance))
        return jnp.clip(point, self.start, self.start + self.width)

    def split_uniform(self, uniform: Array) -> tuple[Array, Array]:
        """`uniform` and its complement, swapped where mirrored: 1 − (1 − u) is inexact."""
        is_mirrored = self.sign < 0
        fraction = jnp.where(is_mirrored, 1 - uniform, uniform)
        return fraction, jnp.where(is_mirrored, uniform, 1 - uniform)


@jax.custom_jvp
def compute_quantile_and_log_mass(
    lower: Array, upper: Array, width: Array, uniform: Array
) -> tuple[Array, Array]:
    """The quantile at `uniform`, and the log of the interval's probability."""
    interval = Interval.from_bounds(lower, upper, width)
    masses = interval.compute_masses()
    point = interval.compute_quantile(masses, *interval.split_uniform(uniform))
    return interval.sign * point, interval.compute_log_probability(masses[1])


@compute_quantile_and_log_mass.defjvp
@allow_rank_promotion
def _quantile_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    interval, tangent = jax.jvp(Interval.from_bounds, primals[:3], tangents[:3])
    masses, (fraction, complement) = interval.compute_masses(), interval.split_uniform(primals[3])
    mass, start, width = masses[1], interval.start, interval.width
    point = interval.compute_quantile(masses, fraction, complement)

    def compute_endpoint_derivative(weight: Array, offset: Array | float) -> Array:
        """The derivative of the quantile with respect to the endpoint at `start + offset`."""
        distance = point - start - offset
        return jnp.where(
            weight > 0, jnp.minimum(weight * jnp.exp(distance * (point - distance / 2)), 1), 0
        )

    def compute_derivatives() -> tuple[Array, ...]:
        end_derivative = compute_endpoint_derivative(fraction, width)
        density = jnp.maximum(interval.compute_density(point - start), jnp.finfo(mass.dtype).tiny)
        hazard = interval.compute_density(width) / mass
        return (
            compute_endpoint_derivative(complement, 0.0) + end_derivative,
            end_derivative,
            mass / density,
            interval.compute_mean(mass),
            hazard,
        )

    start_derivative, width_derivative, uniform_derivative, mean, hazard = prevent_fusion(
        compute_derivatives
    )
    point_tangent = (
        interval.sign * (start_derivative * tangent.start + width_derivative * tangent.width)
        + uniform_derivative * tangents[3]
    )
    return (
        (interval.sign * point, interval.compute_log_probability(mass)),
        (point_tangent, hazard * tangent.width - mean * tangent.start),
    )


def compute_log_mass(lower: Array, upper: Array, width: Array) -> Array:
    """The log of the interval's probability."""
    return compute_quantile_and_log_mass(lower, upper, width, jnp.array(0.5, lower.dtype))[1]


@jax.custom_jvp
def compute_interval_moments(
    lower: Array, upper: Array, width: Array
) -> tuple[Array, Array, Array]:
    """The log of the probability, the mean, and one minus the variance."""
    interval = Interval.from_bounds(lower, upper, width)
    mass, mean, shrinkage, _ = interval.compute_moments()
    return interval.compute_log_probability(mass), interval.sign * mean, shrinkage


@compute_interval_moments.defjvp
@allow_rank_promotion
def _moments_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[tuple[Array, Array, Array], tuple[Array, Array, Array]]:
    interval, tangent = jax.jvp(Interval.from_bounds, primals, tangents)
    mass, mean, shrinkage, hazard = interval.compute_moments()
    width, variance, to_start = interval.width, 1 - shrinkage, mean - interval.start
    to_end = width - to_start
    skew = shrinkage * to_start - mean * variance - width * hazard * to_end
    variance_derivative = jnp.where(
        interval.is_narrow, width / 6, hazard * (to_end * to_end - variance)
    )
    return (interval.compute_log_probability(mass), interval.sign * mean, shrinkage), (
        hazard * tangent.width - mean * tangent.start,
        interval.sign * (shrinkage * tangent.start + hazard * to_end * tangent.width),
        jnp.where(interval.is_narrow, 0, skew) * tangent.start
        - variance_derivative * tangent.width,
    )
