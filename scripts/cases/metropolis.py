"""Metropolis-Hastings and cycles of updates."""

from typing import Any

import jax
import jax.numpy as jnp

import jmvn
from scripts import cases
from scripts.cases import FACTOR, MEAN, Case, compute_covariance


def run_adaptive_walk(mean: Any, factor: Any) -> Any:
    kernel = jmvn.metropolis(jmvn.Gaussian(mean, compute_covariance(factor)).log_prob)
    chains = jmvn.run_chains(cases.create_key(), kernel, draws=8, warmup=32)
    return chains.draws, chains.acceptance_rate


def run_given_proposals(mean: Any, factor: Any) -> Any:
    target = jmvn.Gaussian(mean, compute_covariance(factor))
    own = jmvn.Proposal(
        lambda key, x: x / 2 + jax.random.normal(key, x.shape, x.dtype),
        lambda proposed, x: -jnp.square(proposed - x / 2).sum() / 2,
    )
    proposals = jmvn.Proposal.random_walk(target.cov), jmvn.Gaussian(mean, 2 * target.cov), own
    kernels = (jmvn.metropolis(target.log_prob, proposal) for proposal in proposals)
    return [jmvn.run_chains(cases.create_key(), k, draws=8, warmup=0).draws for k in kernels]


def sample_autoregression(mean: Any, key: Any, x: Any) -> Any:
    return mean + jnp.tanh(x) / 2 + jax.random.normal(key, x.shape, jnp.float32)


def run_cycle(mean: Any) -> Any:
    kernel = jmvn.gibbs_cycle([jax.tree_util.Partial(sample_autoregression, mean)])
    return jmvn.run_chains(cases.create_key(), kernel, draws=8, warmup=0, init=mean).draws


CASES = [
    Case("metropolis", run_adaptive_walk, (MEAN, FACTOR), smooth=False, float32=None),
    Case("given proposals", run_given_proposals, (MEAN, FACTOR), smooth=False, float32=None),
    Case("gibbs_cycle", run_cycle, (MEAN,)),
]
