"""`Surface`: the posterior of a response surface, and its predictive distribution."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jmvn.distributions.mixture import Mixture, construct_mixture
from jmvn.distributions.student_t import StudentT
from jmvn.foundations.arguments import (
    Numbers,
    broadcast_batch_shapes,
    check_trailing_shape,
    promote_to_float,
)
from jmvn.foundations.chunking import fill_blocks, get_block_length, get_rows, map_row_blocks
from jmvn.foundations.pytree import construct_unchecked, pytree
from jmvn.foundations.runtime_checks import jit_with_checks, mask_with_nan, require_finite
from jmvn.regression.data import InputScale
from jmvn.regression.process import Process
from jmvn.regression.warp import Warp


@pytree
class Surface:
    """q outputs as functions of m inputs: the result of `surface_posterior`.

    It is a pytree, so it passes through `jit`, `vmap` and `grad`. Its fields are not public.

    Example:
        >>> import jax
        >>> import jmvn
        >>> x = jax.numpy.linspace(-1, 1, 9)[:, None]
        >>> surface = jmvn.surface_posterior(jax.random.key(0), x, 1 - x**2)
        >>> print(f"{surface.predict([0.1]).mean[0]:.2f}")
        0.99
    """

    input_scale: InputScale
    anchors: Array  # (q, M, m)
    processes: Process  # leaves (q, particles, ...)
    scale_factors: Array  # (q, particles), for outputs that have fewer rows than others
    log_weights: Array  # (particles,); equal, but with the gradients of the posterior's density
    df: Array
    correlation_factor: Array
    output_warp: Warp  # leaves (q,): the one scale on which all particles predict

    @jit_with_checks(noise=lambda value, _: bool(value))
    def predict(self, x: Numbers, noise: bool = True) -> Mixture:
        """Give the distribution of the outputs in a new run.

        Args:
            x: inputs of shape (..., m).
            noise: if false, the distribution is that of the noise-free function. It is static.

        Returns:
            A `Mixture` of `StudentT`s over the q outputs, with batch shape `x.shape[:-1]`. For a
            warped output it is the distribution of `warp_outputs(y)`.

        Raises:
            InputError: if `x` has the wrong shape, or is not finite.

        Example:
            >>> import jax
            >>> import jmvn
            >>> x = jax.numpy.linspace(-1, 1, 9)[:, None]
            >>> surface = jmvn.surface_posterior(jax.random.key(0), x, 1 - x**2)
            >>> slope = jax.grad(lambda x: surface.predict(x).mean[0])(jax.numpy.array([0.5]))
            >>> print(f"{slope[0]:.1f}")
            -1.0
        """
        (x,) = promote_to_float(self.df.dtype, x=x)
        check_trailing_shape("x", x, self.anchors.shape[-1])
        is_valid = require_finite("x", x)

        def compute_block(rows: Array) -> tuple[Array, Array]:
            moments = compute_locations_and_scales(self, rows.reshape(-1, 1, x.shape[-1]), noise)
            return jax.tree.map(
                lambda leaf: leaf.reshape(rows.shape[:-1] + leaf.shape[1:]), moments
            )

        moments = map_row_blocks(compute_block, x, 0, self.processes.coefficients.size // 4)
        return build_predictive(self, *mask_with_nan(moments, is_valid))

    @jit_with_checks()
    def log_prob(self, x: Numbers, y: Numbers) -> Array:
        """Evaluate the predictive log-density of outputs in their own units, warped or not.

        Args:
            x: inputs of shape (..., m).
            y: outputs of shape (..., q), whose leading axes broadcast against those of `x`.

        Returns:
            The log-density of each row.

        Raises:
            InputError: if a shape is wrong, or a value is not finite.

        Example:
            >>> import jax
            >>> import jmvn
            >>> x = jax.numpy.linspace(-1, 1, 9)[:, None]
            >>> surface = jmvn.surface_posterior(jax.random.key(0), x, 1 - x**2)
            >>> print(surface.log_prob([0.0], [1.0]) > surface.log_prob([0.0], [0.9]))
            True
        """
        x, y = promote_to_float(self.df.dtype, x=x, y=y)
        broadcast_batch_shapes(x=x.shape[:-1], y=y.shape[:-1])
        warped = mask_with_nan(self.warp_outputs(y), require_finite("y", y))
        return self.predict(x).log_prob(warped) + jnp.log(self.output_warp.compute_slope(y)).sum(-1)

    @jit_with_checks()
    def warp_outputs(self, y: Numbers) -> Array:
        """Map outputs, or bounds on them, to the scale of `predict`. The map is increasing.

        Args:
            y: shape (..., q). An output that is not warped stays as it is.

        Returns:
            The warped values.

        Raises:
            InputError: if `y` has the wrong shape.

        Example:
            >>> import jax
            >>> import jmvn
            >>> x = jax.numpy.linspace(-1, 1, 9)[:, None]
            >>> print(jmvn.surface_posterior(jax.random.key(0), x, 1 - x**2).warp_outputs([3.0]))
            [3.]
        """
        return self.output_warp.warp_values(self._check_outputs("y", y))

    @jit_with_checks()
    def unwarp_outputs(self, z: Numbers) -> Array:
        """Map draws or quantiles of `predict` to the outputs' own units.

        Args:
            z: shape (..., q).

        Returns:
            The inverse of `warp_outputs`.

        Raises:
            InputError: if `z` has the wrong shape.

        Example:
            >>> import jax
            >>> import jmvn
            >>> x = jax.numpy.linspace(-1, 1, 9)[:, None]
            >>> print(jmvn.surface_posterior(jax.random.key(0), x, 1 - x**2).unwarp_outputs([3.0]))
            [3.]
        """
        return self.output_warp.unwarp_values(self._check_outputs("z", z))

    def _check_outputs(self, name: str, values: Numbers) -> Array:
        (values,) = promote_to_float(self.df.dtype, **{name: values})
        check_trailing_shape(name, values, len(self.anchors))
        return values


def map_processes[T](
    surface: Surface, function: Callable[..., T], *per_particle: Any, width: int = 1
) -> T:
    """`function(process, anchors, *per_particle)`, with leading axes (q, particles).

    `width` is the size of its largest matrix. Particles are taken in blocks that stay in the cache.
    """

    def map_particles(processes: Process, anchors: Array) -> T:
        # With one mask for all particles, they share the products of the inputs.
        def call_function(process: Process, *args: Any) -> T:
            return function(process.share_mask(surface.input_scale.is_categorical), anchors, *args)

        return fill_blocks(
            lambda *block: jax.vmap(call_function)(*get_rows((processes, *per_particle), *block)),
            len(processes.intercept),
            get_block_length(width * len(surface.anchors), 2),
        )

    return jax.vmap(map_particles)(surface.processes, surface.anchors)


def compute_locations_and_scales(surface: Surface, x: Array, noise: bool) -> tuple[Array, Array]:
    """The components of n predictions, on the scale of `surface.output_warp`: (n, components, q).

    `x` has shape (n, s, m). If s is 1, each particle gives one component. Otherwise the prediction
    averages over s points, a multiple of the particle count, which are divided among the particles.
    """
    (row_count, point_count, input_count), count = x.shape, surface.log_weights.shape[0]
    x = surface.input_scale.scale_inputs(x)
    width = surface.anchors.shape[1] * row_count * max(point_count // count, 1)
    if point_count == 1:
        loc, variance = map_processes(
            surface, lambda process, anchors: process.compute_moments(anchors, x[:, 0]), width=width
        )
    else:
        x = x.reshape(row_count, count, -1, input_count).swapaxes(0, 1)
        x = x.reshape(count, -1, input_count)
        loc, variance = map_processes(surface, Process.compute_moments, x, width=width)
    floor = surface.processes.noise_variance * (1 if noise else jnp.finfo(x.dtype).eps)
    moments = convert_to_output_warp(surface, loc, jnp.sqrt(variance + floor[..., None]))
    loc, scale = (
        array.reshape(len(loc), count, row_count, -1).transpose(2, 1, 3, 0) for array in moments
    )
    return loc.reshape(row_count, -1, loc.shape[-1]), scale.reshape(row_count, -1, loc.shape[-1])


def convert_to_output_warp(surface: Surface, loc: Array, scale: Array) -> tuple[Array, Array]:
    """Move Student-ts (q, particles, n) from each particle's own warp, by the tangent at `loc`."""
    own = jax.tree.map(lambda leaf: leaf[..., None], surface.processes.warp)
    common = jax.tree.map(lambda leaf: leaf[:, None, None], surface.output_warp)
    y = own.unwarp_values(loc)
    factor = surface.scale_factors[..., None] * common.compute_slope(y) / own.compute_slope(y)
    return common.warp_values(y), factor * scale


def build_predictive(
    surface: Surface, loc: Array, scale: Array, log_point_weights: Array | None = None
) -> Mixture:
    """The mixture with components (..., K, q). `log_point_weights` have shape (..., K or 1)."""
    repeats = loc.shape[-2] // surface.log_weights.shape[0]
    log_weights = jnp.repeat(surface.log_weights, repeats)
    if log_point_weights is not None:
        log_weights = jax.nn.log_softmax(log_weights + log_point_weights)
    leading = (1,) * (loc.ndim - 2)
    components = construct_unchecked(
        StudentT,
        df=jnp.broadcast_to(surface.df, (*leading, loc.shape[-2])),
        loc=loc,
        lower=scale[..., None] * surface.correlation_factor,
    )
    return construct_mixture(jax.lax.broadcast_to_rank(log_weights, loc.ndim - 1), components)
