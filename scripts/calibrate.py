"""Simulation-based calibration (Talts et al. 2018) of every sampler.

A truth drawn from the prior must be uniformly ranked among draws from its posterior.

python scripts/calibrate.py --replications 20000
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import jmvn

DRAWS = 9
SCALE = np.array([[1.0, 0.7], [0.7, 1.0]])
# A simulation draws truths with NumPy and SciPy alone, and returns them with their posterior draws.
Simulation = Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray]]


def run_thinned_chain(key: Any, kernel: Any, thin: int, warmup: int = 100, **options: Any) -> Any:
    chains = jmvn.run_chains(
        key, kernel, draws=DRAWS, chains=1, warmup=warmup, thin=thin, **options
    )
    return jax.tree.map(lambda leaf: leaf[0], chains.draws)


def map_replications(
    sample_posterior: Callable[..., Any], rng: np.random.Generator, *data: Any
) -> np.ndarray:
    keys = jax.random.split(jax.random.key(rng.integers(2**31)), len(data[0]))
    return np.asarray(
        jax.jit(lambda *xs: jax.lax.map(lambda x: sample_posterior(*x), xs, batch_size=250))(
            keys, *data
        )
    )


def sample_rows(rng: np.random.Generator, means: np.ndarray, covs: np.ndarray) -> np.ndarray:
    return means + (np.linalg.cholesky(covs) @ rng.standard_normal((*means.shape, 1)))[..., 0]


def flatten_parameters(mean: Any, cov: Any) -> Any:
    return jnp.concatenate([mean, cov[..., 0, :], cov[..., 1, 1:]], -1)


def build_mean_simulation(sampler: Callable[[Any, Any], Any], bound: float = -np.inf) -> Simulation:
    """A mean with a standard normal prior above `bound`, and three rows of covariance SCALE."""

    def simulate(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        means = stats.truncnorm.rvs(bound, np.inf, size=(count, 2), random_state=rng)
        x = sample_rows(rng, means[:, None].repeat(3, 1), SCALE)
        prior = jmvn.Gaussian(np.zeros(2), np.eye(2))
        return means, map_replications(
            lambda key, x: sampler(key, jmvn.mean_posterior(x, prior, SCALE)), rng, x
        )

    return simulate


def simulate_conjugate(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    covs = stats.invwishart(4, SCALE).rvs(count, rng)
    means = sample_rows(rng, np.zeros((count, 2)), covs / 2)

    def sample_posterior(key: Any, x: Any) -> Any:
        draws = jmvn.posterior(x, jmvn.NormalInverseWishart(np.zeros(2), 2, 4, SCALE)).sample(
            key, DRAWS
        )
        return flatten_parameters(draws.mean, draws.cov)

    return flatten_parameters(means, covs), map_replications(
        sample_posterior, rng, sample_rows(rng, means[:, None].repeat(3, 1), covs[:, None])
    )


def mask_and_censor(rng: np.random.Generator, x: np.ndarray) -> tuple[np.ndarray, ...]:
    """Hide a quarter of the cells at random, and censor those below -1."""
    missing = rng.random(x.shape) < 0.25
    missing[:, 0] = False
    censored = ~missing & (x < -1)
    return (
        np.where(missing | censored, np.nan, x),
        ~(missing | censored),
        np.where(censored, -1, np.inf),
    )


def simulate_semiconjugate(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    means, covs = rng.standard_normal((count, 2)), stats.invwishart(5, 2 * SCALE).rvs(count, rng)

    def sample_posterior(key: Any, x: Any, observed: Any, upper: Any) -> Any:
        prior = jmvn.Gaussian(np.zeros(2), np.eye(2))
        kernel = jmvn.semiconjugate_gibbs(x, prior, 5, 2 * SCALE, observed=observed, upper=upper)
        return flatten_parameters(*run_thinned_chain(key, kernel, 20))

    x = sample_rows(rng, means[:, None].repeat(6, 1), covs[:, None])
    return flatten_parameters(means, covs), map_replications(
        sample_posterior, rng, *mask_and_censor(rng, x)
    )


def simulate_mixture(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    weights = rng.dirichlet([1, 1], count)
    covs = stats.invwishart(4, 2 * SCALE).rvs(2 * count, rng).reshape(count, 2, 2, 2)
    means = sample_rows(rng, np.zeros((count, 2, 2)), covs)
    chosen = np.arange(count)[:, None], (rng.random((count, 6)) < weights[:, 1:]).astype(int)

    def compute_invariants(weights: Any, means: Any, covs: Any) -> Any:
        averages = (weights[..., None] * flatten_parameters(means, covs)).sum(-2)
        log_dets = jnp.log(covs[..., 0, 0] * covs[..., 1, 1] - covs[..., 0, 1] ** 2)
        return jnp.concatenate([averages, jnp.stack([weights.max(-1), log_dets.sum(-1)], -1)], -1)

    def sample_posterior(key: Any, x: Any, observed: Any, upper: Any) -> Any:
        prior = jmvn.NormalInverseWishart(np.zeros(2), 1, 4, 2 * SCALE)
        kernel = jmvn.mixture_gibbs(x, 2, prior, observed=observed, upper=upper)
        return compute_invariants(*run_thinned_chain(key, kernel, 25)[:3])

    x = sample_rows(rng, means[chosen], covs[chosen])
    return compute_invariants(weights, means, covs), map_replications(
        sample_posterior, rng, *mask_and_censor(rng, x)
    )


def run_cycle(key: Any, dist: jmvn.Gaussian) -> Any:
    def update_first(key: Any, x: Any) -> Any:
        given = jmvn.full_conditionals(dist, x)
        return x.at[0].set(given.mean[0] + jnp.sqrt(given.var[0]) * jax.random.normal(key))

    kernel = jmvn.gibbs_cycle([update_first, jmvn.metropolis(dist.log_prob)])
    return run_thinned_chain(key, kernel, 40, 1000, init=jnp.zeros(2))


SIMULATIONS: dict[str, Simulation] = {
    "NormalInverseWishart.sample": simulate_conjugate,
    "gibbs": build_mean_simulation(
        lambda key, dist: run_thinned_chain(key, jmvn.gibbs(dist), 8, init=jnp.ones(2))
    ),
    "gibbs in a box": build_mean_simulation(
        lambda key, dist: run_thinned_chain(key, jmvn.gibbs(dist, lower=0.5), 8), 0.5
    ),
    "sample_box": build_mean_simulation(
        lambda key, dist: jmvn.sample_box(key, dist, 0.5, np.inf, DRAWS), 0.5
    ),
    "metropolis": build_mean_simulation(
        lambda key, dist: run_thinned_chain(
            key, jmvn.metropolis(dist.log_prob), 40, 1000, init=jnp.zeros(2)
        )
    ),
    "gibbs_cycle": build_mean_simulation(run_cycle),
    "semiconjugate_gibbs with missing values": simulate_semiconjugate,
    "mixture_gibbs with missing values": simulate_mixture,
}


def compute_uniformity_p_value(simulate: Simulation, replications: int, seed: int = 0) -> float:
    """The p-value that every quantity's ranks are uniform, with Bonferroni's correction."""
    truths, draws = simulate(np.random.default_rng(seed), replications)
    if not np.isfinite(draws).all():
        return 0.0
    ranks = (draws < np.asarray(truths)[:, None]).sum(1).T
    smallest = min(stats.chisquare(np.bincount(r, minlength=DRAWS + 1)).pvalue for r in ranks)
    return min(smallest * len(ranks), 1.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replications", type=int, default=20_000)
    replications = parser.parse_args().replications
    jax.config.update("jax_enable_x64", True)
    print("| Sampler | p-value |\n| --- | --- |")
    min_p_value = 1.0
    for name, simulate in SIMULATIONS.items():
        min_p_value = min(
            min_p_value, p_value := compute_uniformity_p_value(simulate, replications)
        )
        print(f"| {name} | {p_value:.2f} |", flush=True)
    sys.exit(int(min_p_value < 1e-3))


if __name__ == "__main__":
    main()
