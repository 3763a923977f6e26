"""A jmvn density inside BlackJAX: the posterior of one study is the prior of the next.

The second study saw only whether each part passed, so its posterior has no closed form.
"""

from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr

import jmvn

# Two lengths were measured on 12 parts, with a known covariance.
cov = np.array([[1.0, 0.6], [0.6, 1.0]])
measured = np.random.default_rng(0).multivariate_normal([0.5, 0.0], cov, 12)
prior = jmvn.mean_posterior(measured, jmvn.Gaussian([0.0, 0.0], 100 * np.eye(2)), cov)


def log_likelihood(mean: jax.Array) -> jax.Array:
    """Of 40 more parts, 34 had a positive first length."""
    return 34 * log_ndtr(mean[..., 0]) + 6 * log_ndtr(-mean[..., 0])


hmc = blackjax.hmc(
    lambda mean: prior.log_prob(mean) + log_likelihood(mean),
    step_size=0.4,
    inverse_mass_matrix=jnp.diag(prior.cov),
    num_integration_steps=3,
)


def run_chain(key: jax.Array, start: jax.Array) -> jax.Array:
    def step(state: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        state, _ = hmc.step(key, state)
        return state, state.position

    return jax.lax.scan(step, hmc.init(start), jax.random.split(key, 2200))[1][200:]


for_prior, for_chains = jax.random.split(jax.random.key(0))
candidates = prior.sample(for_prior, 1_000_000)
draws = jax.jit(jax.vmap(run_chain))(jax.random.split(for_chains, 4), candidates[:4])
mean = jmvn.expectation(draws)
print("posterior mean", mean.value, "±", mean.error)

# The same mean by another road: draws from the prior, weighted by the likelihood.
weighted = jax.jit(lambda rows: jax.nn.softmax(log_likelihood(rows)) @ rows)(candidates)
print("by weighting  ", weighted)
assert (abs(mean.value - weighted) < 4 * mean.error).all()
