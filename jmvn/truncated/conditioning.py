"""Student-t components given that some columns lie in a box.

`components` has one batch axis, and a factor for each component. `columns` contains the traced
indices of the bounded columns, in the order of the bounds. Any other column may have zero scale.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jmvn.distributions.conditioning import select_columns
from jmvn.distributions.gaussian import Gaussian
from jmvn.distributions.student_t import StudentT
from jmvn.foundations.linalg import matvec
from jmvn.foundations.pytree import construct_unchecked
from jmvn.truncated.probability import box_log_prob

_TOTAL_POINTS = 2**14  # shared among the components


def compute_box_log_weights(
    key: Array,
    log_weights: Array,
    components: StudentT,
    columns: Array,
    bounds: tuple[Array, Array],
) -> Array:
    """The components' normalized log-weights, given the box."""
    chex.assert_rank([log_weights, columns], 1)
    log_masses = _compute_log_masses(key, select_columns(components, columns), bounds)
    return jax.nn.log_softmax(log_weights + log_masses)


def compute_box_lognormal_moments(
    key: Array,
    log_weights: Array,
    components: StudentT,
    columns: Array,
    bounds: tuple[Array, Array],
    target: Array,
) -> tuple[Array, Array]:
    """The mean and sd of exp(x[target]) given the box, with a Gaussian for each component.

    The exponential of a Student-t has no moments. A Student-t is a Gaussian whose covariance has a
    random multiplier, which is fixed here at its expectation given the box. As the box widens to
    the whole space or shrinks to a point, that gives the Gaussian with the mean and variance of the
    Student-t's marginal or conditional. Both results are infinite if a component has df ≤ 2.
    """
    chex.assert_rank([log_weights, columns], 1)
    marginal = select_columns(components, columns)
    df, loc, factor = (
        jnp.broadcast_to(marginal.df, marginal.batch_shape),
        marginal.loc,
        marginal.lower,
    )
    is_infinite = ((df <= 2) & (log_weights > -jnp.inf)).any()
    df = jnp.where(df > 2, df, 3)

    # Weighting by the multiplier gives a Student-t with two fewer degrees of freedom.
    inflation = df / (df - 2)
    pair = construct_unchecked(
        StudentT,
        df=jnp.stack([df, df - 2]),
        loc=jnp.stack([loc, loc]),
        lower=jnp.stack([factor, factor * jnp.sqrt(inflation)[:, None, None]]),
    )
    log_masses, weighted_log_masses = _compute_log_masses(key, pair, bounds)
    multiplier = inflation * jnp.exp(weighted_log_masses - log_masses)

    # Weighting a Gaussian by exp(power · x[target]) shifts it by power times their covariance.
    powers = jnp.arange(3, dtype=loc.dtype)[:, None]
    target_row = components.lower[:, target]
    covariance = multiplier[:, None] * matvec(components.lower[:, columns], target_row)
    variance = multiplier * jnp.square(target_row).sum(-1)
    shifted = construct_unchecked(
        Gaussian,
        mean=loc + powers[..., None] * covariance,
        lower=jnp.stack([factor * jnp.sqrt(multiplier)[:, None, None]] * 3),
    )
    log_terms = _compute_log_masses(key, shifted, bounds)
    log_terms += powers * components.loc[:, target] + powers**2 * variance / 2 - log_terms[0]
    _, log_first_moment, log_second_moment = jax.nn.logsumexp(
        log_terms + jax.nn.log_softmax(log_weights + log_masses), 1
    )
    mean = jnp.where(is_infinite, jnp.inf, jnp.exp(log_first_moment))
    return mean, mean * jnp.sqrt(jnp.expm1(log_second_moment - 2 * log_first_moment))


def _compute_log_masses(
    key: Array, dist: Gaussian | StudentT, bounds: tuple[Array, Array]
) -> Array:
    points = max(_TOTAL_POINTS // dist.batch_shape[-1], 1)
    return box_log_prob(key, dist, *bounds, points=points).value
