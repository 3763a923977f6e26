"""Gradients against their own forward pass, and a Jacobian against finite differences."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jmvn
from scripts.benchmarks.mixtures import simulate_clusters
from scripts.benchmarks.timing import (
    Benchmark,
    Timing,
    Workload,
    build_correlation,
    restrict_to_cpu,
    time_call,
)


def compute_evidence(x: Any, cov: Any) -> Any:
    return jmvn.log_evidence(x, jmvn.NormalInverseWishart(cov[0], 1, len(cov) + 2, cov))


def compute_default_quantile(x: Any, cov: Any) -> Any:
    new_row = jmvn.conditional(jmvn.predictive(jmvn.posterior(x)), [0, 1], cov[0, :2])
    return jmvn.quantile(new_row, 0.95).sum()


def run_gibbs_chain(x: Any, cov: Any) -> Any:
    kernel = jmvn.gibbs(jmvn.Gaussian(x[0], cov))
    return jnp.square(
        jmvn.run_chains(jax.random.key(0), kernel, draws=len(x), chains=16).draws
    ).mean()


def fit_by_em(x: Any, cov: Any) -> Any:
    return jmvn.mixture_em(
        jax.random.key(0), x, 3, restarts=1, steps=20, tolerance=0
    ).components.mean.sum()


def list_benchmarks(workload: Workload) -> Iterator[Benchmark]:
    for name, function, dim in (
        ("the evidence", compute_evidence, 50),
        ("a quantile under the default prior", compute_default_quantile, 10),
        ("a Gibbs chain", run_gibbs_chain, 32),
        ("EM", fit_by_em, 6),
    ):

        def time_function(function: Any, dim: int = dim) -> Timing:
            arguments = (
                simulate_clusters(workload.scale_count(5000), dim, 3, workload.dtype),
                build_correlation(dim, workload.dtype),
            )
            return time_call(
                functools.partial(jax.jit(function), *map(jnp.asarray, arguments)), check_finite
            )

        gradient, forward = (
            functools.partial(time_function, f) for f in (jax.grad(function, (0, 1)), function)
        )
        yield Benchmark(
            f"Gradient of {name}, d={dim}", "calls", 0.25, gradient, {"forward pass": forward}
        )
    yield build_jacobian_benchmark(workload, 50)


def check_finite(result: Any) -> int:
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))
    return 1


def build_jacobian_benchmark(workload: Workload, dim: int) -> Benchmark:
    x, cov = simulate_clusters(200, dim, 1, workload.dtype), build_correlation(dim, workload.dtype)
    mean, precision, sample_mean = cov[0], 200 * np.linalg.inv(np.cov(x.T)), x.mean(0)

    def prepare_jacobian() -> Any:
        data = jmvn.summarize(x)
        posterior_mean = lambda *prior: jmvn.mean_posterior(data, jmvn.Gaussian(*prior)).mean  # noqa: E731
        return functools.partial(
            jax.jit(jax.jacrev(posterior_mean, (0, 1))), jnp.asarray(mean), jnp.asarray(cov)
        )

    noise = np.linalg.inv(precision)

    def compute_differences() -> Any:
        """One-sided, over the mean and one triangle, with a single solve for each."""

        def posterior_mean(mean: np.ndarray, cov: np.ndarray) -> np.ndarray:
            return mean + cov @ np.linalg.solve(cov + noise, sample_mean - mean)

        base, step = posterior_mean(mean, cov), 1e-7
        perturbed_means = [posterior_mean(mean + step * unit, cov) for unit in np.eye(dim)]
        for i, j in zip(*np.tril_indices(dim), strict=True):
            perturbed = cov.astype(float)
            perturbed[i, j] = perturbed[j, i] = perturbed[i, j] + step
            perturbed_means.append(posterior_mean(mean, perturbed))
        return (np.array(perturbed_means) - base) / step

    def check_agreement(result: Any) -> int:
        np.testing.assert_allclose(result[:dim].T, prepare_jacobian()()[0], atol=1e-3)
        return 1

    peers = {
        "NumPy differences": restrict_to_cpu(
            lambda: time_call(compute_differences, check_agreement)
        )
    }
    return Benchmark(
        f"Jacobian of the posterior mean, d={dim}",
        "calls",
        20,
        lambda: time_call(prepare_jacobian(), check_finite),
        peers,
    )
