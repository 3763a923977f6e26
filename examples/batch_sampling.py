"""Posteriors and Gibbs chains for 500 tables at once, in one compiled program."""

import jax
import jax.numpy as jnp

import jmvn

for_truths, for_rows, for_chains = jax.random.split(jax.random.key(0), 3)
cov = jnp.array([[1.0, 0.9], [0.9, 1.0]])
prior = jmvn.Gaussian(jnp.zeros(2), jnp.eye(2))
truths = prior.sample(for_truths, (500,))
tables = jmvn.Gaussian(truths, cov).sample(for_rows, (8,)).swapaxes(0, 1)


@jax.jit
@jax.vmap
def run_table_chains(key: jax.Array, table: jax.Array) -> jax.Array:
    kernel = jmvn.gibbs(jmvn.mean_posterior(table, prior, cov))
    return jmvn.run_chains(key, kernel, draws=250).draws


draws = run_table_chains(jax.random.split(for_chains, 500), tables)
lower, upper = jnp.quantile(draws, jnp.array([0.05, 0.95]), axis=(1, 2))
coverage = ((lower < truths) & (truths < upper)).mean()
print(f"Draws of shape {draws.shape}; 90% intervals cover {coverage:.0%} of the true means.")
assert 0.85 < coverage < 0.95
