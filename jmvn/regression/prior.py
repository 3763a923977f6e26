"""The prior on a surface's hyperparameters, and their layout in one vector."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jmvn.foundations.arguments import Numbers, promote_to_float
from jmvn.foundations.errors import InputError
from jmvn.foundations.pytree import pytree
from jmvn.foundations.runtime_checks import mask_with_nan, require


@pytree
class SurfacePrior:
    """Gaussian priors, each a mean and a standard deviation, on a surface's log-hyperparameters.

    Variances are relative to that of the Matérn term. The overall scale has Jeffreys's prior.

    Attributes:
        length_scale: of each input, in units of its range times the root of the input count. Each
            of the two entries is a number, or has one value for each input.
        linear, quadratic: the variances of the polynomial terms.
        noise: the noise variance.

    Example:
        >>> import jmvn
        >>> jmvn.SurfacePrior(noise=(-6.0, 1.0)).linear
        (-1.0, 2.0)
    """

    length_scale: tuple[Numbers, Numbers] = (-0.7, 1.0)
    linear: tuple[Numbers, Numbers] = (-1.0, 2.0)
    quadratic: tuple[Numbers, Numbers] = (-2.0, 2.0)
    noise: tuple[Numbers, Numbers] = (-3.0, 2.5)


class Hyperparameters(NamedTuple):
    """The parts of a particle, in their order. Saved models store this layout."""

    log_length_scales: Array  # (m,)
    log_slope_variances: Array  # (m,), relative to `log_linear`
    log_linear: Array
    log_quadratic: Array
    log_curvature: Array
    log_noise: Array
    log_warp_offset: Array
    polynomial_score: Array  # where it is positive, the Matérn term is absent

    @staticmethod
    def from_vector(vector: Array) -> "Hyperparameters":
        input_count = (len(vector) - _SCALAR_COUNT) // 2
        scalars = (vector[index] for index in range(2 * input_count, len(vector)))
        return Hyperparameters(
            vector[:input_count], vector[input_count : 2 * input_count], *scalars
        )


_SCALAR_COUNT = len(Hyperparameters._fields) - 2
_SLOPE_PRIOR = (0.0, 1.0)
_CURVATURE_PRIOR = (-4.0, 2.0)
_WARP_PRIOR = (0.0, 2.5)
_POLYNOMIAL_PRIOR = (-0.43, 1.0)  # a third of the mass is on the pure polynomial


def count_hyperparameters(input_count: int) -> int:
    return 2 * input_count + _SCALAR_COUNT


def flatten_prior(prior: SurfacePrior, input_count: int, dtype: jnp.dtype) -> tuple[Array, Array]:
    """The mean and the standard deviation of each entry of a particle."""

    def broadcast_moments(name: str, moments: Numbers, size: int = 1) -> Array:
        if isinstance(moments, tuple | list) or jnp.ndim(moments):
            arrays = [promote_to_float(dtype, **{name: each})[0] for each in moments]
            if len(arrays) == 2 and all(array.shape in ((), (size,)) for array in arrays):
                return jnp.stack([jnp.broadcast_to(array, size) for array in arrays])
        raise InputError(f"prior.{name} must be a mean and a standard deviation, such as (0, 1).")

    mean, sd = jnp.hstack(
        Hyperparameters(
            broadcast_moments("length_scale", prior.length_scale, input_count),
            broadcast_moments("slope", _SLOPE_PRIOR, input_count),
            broadcast_moments("linear", prior.linear),
            broadcast_moments("quadratic", prior.quadratic),
            broadcast_moments("curvature", _CURVATURE_PRIOR),
            broadcast_moments("noise", prior.noise),
            broadcast_moments("warp", _WARP_PRIOR),
            broadcast_moments("polynomial", _POLYNOMIAL_PRIOR),
        )
    )
    is_valid = require(
        (jnp.isfinite(mean + sd) & (sd > 0)).all(),
        "prior must have finite means, and standard deviations that are positive and finite.",
    )
    return mask_with_nan((mean, sd), is_valid)
