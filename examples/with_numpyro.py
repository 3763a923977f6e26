"""A jmvn density inside a NumPyro model: the prior of a regression's two coefficients."""

import jax
import numpy as np
import numpyro
from numpyro import distributions
from numpyro.infer import MCMC, NUTS

import jmvn

prior = jmvn.Gaussian([0.0, 1.0], [[1.0, -0.5], [-0.5, 1.0]])
design = np.column_stack([np.ones(10), np.linspace(-1, 2, 10)])
response = design @ [0.5, 2.0] + np.random.default_rng(0).standard_normal(10)


def model() -> None:
    # NumPyro gets a flat site, and jmvn supplies its density as a factor.
    flat = distributions.ImproperUniform(distributions.constraints.real_vector, (), (2,))
    coefficients = numpyro.sample("coefficients", flat)
    numpyro.factor("prior", prior.log_prob(coefficients))
    numpyro.sample("response", distributions.Normal(design @ coefficients), obs=response)


sampler = MCMC(NUTS(model), num_warmup=300, num_samples=4000, progress_bar=False)
sampler.run(jax.random.key(0))
mean = jmvn.expectation(sampler.get_samples(group_by_chain=True)["coefficients"])
print("posterior mean", mean.value, "±", mean.error)

precision = np.linalg.inv(prior.cov)
exact = np.linalg.solve(precision + design.T @ design, precision @ prior.mean + design.T @ response)
print("exactly       ", exact)
assert (abs(mean.value - exact) < 4 * mean.error).all()
