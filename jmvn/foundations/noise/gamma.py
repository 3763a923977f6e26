"""Vectorized, differentiable log-Gamma variates, by Marsaglia and Tsang's (2000) method."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jmvn.foundations import control_flow
from jmvn.foundations.elementary import fast_log
from jmvn.foundations.noise.requests import Normal, Uniform
from jmvn.foundations.noise.stream import RandomStream
from jmvn.foundations.tracing import allow_rank_promotion

# The acceptance rate is above 95%, so all attempts fail with probability below 1e-10.
_MAX_ATTEMPTS = 8


def sample_log_gamma(stream: RandomStream, concentration: Array, step: Array | int = 0) -> Array:
    """The logs of Gamma(concentration, 1) draws, with only as many attempts as are needed."""
    shape, dtype = concentration.shape, concentration.dtype
    boosted = lax.stop_gradient(concentration) + 1

    def redraw_rejected(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        attempt_count, draws = carry
        noise = stream.fold_in(attempt_count).draw(
            (Normal(shape, dtype), Uniform(shape, dtype)), step
        )
        return attempt_count + 1, jnp.where(draws > 0, draws, _propose_gamma(boosted, *noise))

    def should_continue(carry: tuple[Array, Array]) -> Array:
        return (carry[0] < _MAX_ATTEMPTS) & (carry[1] == 0).any()

    _, draws = control_flow.while_loop(
        should_continue, redraw_rejected, (jnp.uint32(0), jnp.zeros(shape, dtype))
    )
    return _remove_boost(concentration, draws, stream.draw(Uniform(shape, dtype), step))


def request_gamma_noise(shape: tuple[int, ...], dtype: DTypeLike) -> tuple[Normal, Uniform]:
    """The noise for `transform_to_log_gamma`, which does not depend on the concentration."""
    return Normal((_MAX_ATTEMPTS, *shape), dtype), Uniform((_MAX_ATTEMPTS + 1, *shape), dtype)


def transform_to_log_gamma(noise: tuple[Array, Array], concentration: Array) -> Array:
    """The logs of Gamma(concentration, 1) draws, from noise drawn ahead."""
    normals, uniforms = noise
    candidates = _propose_gamma(lax.stop_gradient(concentration) + 1, normals, uniforms[1:])
    draws = candidates[0]
    for candidate in candidates[1:]:
        draws = jnp.where(draws > 0, draws, candidate)
    return _remove_boost(concentration, draws, uniforms[0])


def _propose_gamma(concentration: Array, normal: Array, uniform: Array) -> Array:
    """A Gamma draw for a concentration of at least 1, or 0 where it is rejected."""
    mode = concentration - 1 / 3
    y = normal * lax.rsqrt(9 * mode)
    # The usual acceptance bound, with its large terms canceled analytically for float32.
    log_ratio = 3 * mode * (jnp.log1p(y) - y * (1 - y * (1 / 2 - y / 3)))
    return jnp.where(uniform < jnp.exp(log_ratio), mode * (1 + y) ** 3, 0)


def _remove_boost(concentration: Array, draws: Array, uniform: Array) -> Array:
    """Convert a Gamma(a + 1) draw to the log of a Gamma(a) draw, which may be far below -700."""
    boosted = concentration + 1
    draw = _attach_implicit_gradient(
        boosted, lax.stop_gradient(jnp.where(draws > 0, draws, boosted))
    )
    return fast_log(draw) + fast_log(uniform) / concentration


@jax.custom_jvp
def _attach_implicit_gradient(concentration: Array, draw: Array) -> Array:
    return draw


@_attach_implicit_gradient.defjvp
@allow_rank_promotion
def _implicit_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    concentration, draw = jnp.broadcast_arrays(*primals)
    return draw, lax.random_gamma_grad(concentration, draw) * tangents[0]
