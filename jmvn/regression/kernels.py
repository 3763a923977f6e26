"""The covariance function: Matérn-5/2 plus a quadratic polynomial, over mixed inputs.

A numeric input is scaled to [-1, 1]. A categorical one holds codes, which are only compared for
equality, so its cost does not depend on its number of levels.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jmvn.foundations.linalg import einsum
from jmvn.foundations.pytree import pytree
from jmvn.foundations.tracing import allow_rank_promotion
from jmvn.regression.prior import Hyperparameters

# Without the Matérn term, the polynomial must explain more of the variance, and the noise less.
_POLYNOMIAL_LOG_GAIN = 2.0
# A categorical input with a longer log length scale than this only adds an offset for each level.
_ADDITIVE_LOG_LENGTH = -0.7


@pytree
class SurfaceKernel:
    """One particle's covariance function, in units of the overall scale."""

    is_categorical: Array  # (m,)
    matern_variance: Array
    input_weights: Array  # (3, m): of the squared distance, the linear and the quadratic term
    curvature_variances: Array  # (m,)
    noise: Array

    @staticmethod
    def from_particle(particle: Array, is_categorical: Array) -> "SurfaceKernel":
        values, input_count = Hyperparameters.from_vector(particle), len(is_categorical)
        is_polynomial = values.polynomial_score > 0
        log_gain = _POLYNOMIAL_LOG_GAIN * is_polynomial.astype(particle.dtype)
        relative_lengths = values.log_length_scales - _ADDITIVE_LOG_LENGTH
        interacts = ~(is_categorical & (relative_lengths > 0))
        # An input with a short length scale tends to have a large slope.
        log_slopes = values.log_slope_variances - ~is_categorical * relative_lengths / 2
        input_weights = jnp.stack(
            [
                interacts * 1.25 * (1 + is_categorical) * jnp.exp(-2 * values.log_length_scales),
                jnp.exp(values.log_linear + log_slopes),
                interacts * jnp.exp((values.log_quadratic + log_gain) / 2),
            ],
            dtype=particle.dtype,
        )
        input_weights /= input_count
        curvatures = ~is_categorical * jnp.exp(values.log_curvature + log_gain) / input_count
        # Below this, the noise would be lost in the rounding error of the other terms.
        total = 1 + input_weights[1].sum() + input_weights[2].sum() ** 2 + curvatures.sum()
        min_noise = math.pow(jnp.finfo(particle.dtype).eps, 2 / 3) * total
        return SurfaceKernel(
            is_categorical,
            (~is_polynomial).astype(particle.dtype),
            input_weights,
            curvatures,
            jnp.exp(values.log_noise - log_gain) + min_noise,
        )

    def compute_matrix(self, a: Array, b: Array) -> Array:
        """The covariances of points (i, m) with points (j, m), without noise."""
        products = self._multiply_inputs(a.T[:, :, None], b.T[:, None, :])
        cross, linear, quadratic = (
            einsum("m,mij->ij", weights, products) for weights in self.input_weights
        )
        squared_distance = self._sum_squares(a)[0][:, None] + self._sum_squares(b)[0] - 2 * cross
        curvature = einsum(
            "im,jm->ij", _evaluate_chebyshev(a) * self.curvature_variances, _evaluate_chebyshev(b)
        )
        matern = self.matern_variance * _evaluate_matern(squared_distance)
        return matern + linear + quadratic**2 + curvature

    def compute_diagonal(self, x: Array) -> Array:
        """The variances at points (n, m), without noise."""
        _, linear, quadratic = self._sum_squares(x)
        curvature = (_evaluate_chebyshev(x) ** 2 * self.curvature_variances).sum(-1)
        return self.matern_variance + linear + quadratic**2 + curvature

    def _sum_squares(self, x: Array) -> Array:
        return einsum("km,mi->ki", self.input_weights, self._multiply_inputs(x.T, x.T))

    def _multiply_inputs(self, a: Array, b: Array) -> Array:
        """Each input's inner product, along the first axis. Levels are orthogonal vectors."""
        is_categorical = self.is_categorical.reshape(-1, *[1] * (a.ndim - 1))
        return jnp.where(is_categorical, 2 * (a == b).astype(a.dtype), a * b)


def _evaluate_chebyshev(x: Array) -> Array:
    """The Chebyshev polynomial of degree 2."""
    return 2 * x * x - 1


@jax.custom_jvp
def _evaluate_matern(squared_distance: Array) -> Array:
    distance = _compute_distance(squared_distance)
    return (1 + distance + squared_distance / 3) * jnp.exp(-distance)


@_evaluate_matern.defjvp
@allow_rank_promotion
def _matern_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # The function is smooth in the squared distance, whose root has no derivative at zero.
    distance = _compute_distance(primals[0])
    return _evaluate_matern(*primals), -(1 + distance) / 6 * jnp.exp(-distance) * tangents[0]


def _compute_distance(squared_distance: Array) -> Array:
    return jnp.sqrt(jnp.maximum(squared_distance, jnp.finfo(squared_distance.dtype).eps ** 2))
