"""How the posterior mean moves with the prior, from one gradient and no refit."""

import jax
import jax.numpy as jnp
from sklearn.datasets import load_linnerud

import jmvn

data = jmvn.summarize(load_linnerud().target)  # weight, waist, pulse (Tenenhaus 1998)
prior_mean, prior_sd = jnp.array([170.0, 34.0, 60.0]), jnp.array([10.0, 1.0, 3.0])


def compute_posterior(prior_mean: jax.Array, prior_sd: jax.Array) -> jmvn.Gaussian:
    return jmvn.mean_posterior(data, jmvn.Gaussian(prior_mean, jnp.diag(prior_sd**2)))


by_mean, by_sd = jax.jacobian(lambda *prior: compute_posterior(*prior).mean, (0, 1))(
    prior_mean, prior_sd
)
print(f"d(posterior mean) / d(prior mean):\n{by_mean.round(3)}")
print(f"d(posterior mean) / d(prior sd):\n{by_sd.round(3)}")
assert jnp.allclose(by_mean, compute_posterior(prior_mean, prior_sd).cov / prior_sd**2, atol=1e-4)
