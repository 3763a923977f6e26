"""Draws in a box against tmvtnorm, and box probabilities against SciPy and mvtnorm."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from scipy import stats

import jmvn
from scripts.benchmarks.timing import (
    Benchmark,
    Timing,
    Workload,
    build_correlation,
    build_correlation_in_r,
    time_call,
    time_in_r,
)

_LOWER, _UPPER = 1.0, 3.0
_RUNS = 16  # of each probability, to measure its real error
# For each dimension: the relative error to reach, and the budgets with which jmvn, SciPy and
# mvtnorm come close to it.
_ACCURACIES = {
    5: (1e-5, 2**15, 40_000, 200_000),
    20: (3e-4, 2**15, 20_000, 200_000),
    50: (1.5e-3, 2**15, 50_000, 100_000),
}


def list_benchmarks(workload: Workload) -> Iterator[Benchmark]:
    for dim, chains in itertools.product((3, 32, 256), (4, 256)):
        yield Benchmark(
            f"Box draws, d={dim}, {chains} chains",
            "ESS",
            3,
            functools.partial(time_jmvn_draws, workload, dim, chains),
            {"tmvtnorm": functools.partial(time_tmvtnorm_draws, workload, dim)},
        )
    for dim, (error, in_jmvn, in_scipy, in_r) in _ACCURACIES.items():
        orthant = Orthant(dim, error)
        yield Benchmark(
            f"Box probability, d={dim}, relative error {error:g}",
            "estimates",
            3,
            functools.partial(orthant.time_jmvn, workload.scale_count(in_jmvn), workload.dtype),
            {
                "SciPy": functools.partial(orthant.time_scipy, workload.scale_count(in_scipy)),
                "mvtnorm": functools.partial(orthant.time_mvtnorm, workload.scale_count(in_r)),
            },
        )


def compute_min_ess(draws: Any) -> float:
    """The smallest bulk ESS of draws of shape (chains, draws, d), which must lie in the box."""
    draws = np.asarray(draws)
    assert draws.min() >= _LOWER and draws.max() <= _UPPER
    return float(np.min(jmvn.diagnose(draws).ess_bulk))


def time_jmvn_draws(workload: Workload, dim: int, chains: int) -> Timing:
    """Building the kernel and warming it up are timed too."""
    dist = jmvn.Gaussian(np.zeros(dim, workload.dtype), build_correlation(dim, workload.dtype))
    draws = workload.scale_count(max(2e6 / (dim * chains), 200 if chains > 4 else 4000))

    def run_sampler() -> Any:
        kernel = jmvn.gibbs(dist, lower=_LOWER, upper=_UPPER)
        return jmvn.run_chains(jax.random.key(0), kernel, draws=draws, chains=chains).draws

    return time_call(run_sampler, compute_min_ess)


@functools.cache  # it runs one chain, so jmvn's chain count makes no difference
def time_tmvtnorm_draws(workload: Workload, dim: int) -> Timing | None:
    """Given the precision, its faster form, and no burn-in."""
    draws = workload.scale_count(max(1e6 / dim, 6000))
    return time_in_r(
        "tmvtnorm",
        f"{build_correlation_in_r(dim)}; H <- solve(sigma); H <- (H + t(H)) / 2",
        f"rtmvnorm({draws}, rep(0, d), H=H, lower=rep({_LOWER}, d), upper=rep({_UPPER}, d), "
        "algorithm='gibbs')",
        lambda flat: compute_min_ess(flat.reshape(dim, draws).T[None]),
    )


@dataclasses.dataclass(frozen=True)
class Orthant:
    """The negative orthant with all correlations ½, whose probability is 1 / (d + 1).

    An estimate counts as the target error over the real, root-mean-square error. A lattice rule's
    error falls about as fast as its cost grows, so this corrects for budgets that are a little off.
    """

    dim: int
    error: float

    @property
    def cov(self) -> np.ndarray:
        return (np.eye(self.dim) + 1) / 2

    def score_accuracy(self, probabilities: Any) -> float:
        errors = np.asarray(probabilities, float) * (self.dim + 1) - 1
        return self.error / float(np.sqrt(np.mean(errors**2)))

    def time_estimates(self, estimate: Callable[[int], Any]) -> Timing:
        return time_call(
            lambda: estimate(0), lambda _: self.score_accuracy([estimate(i) for i in range(_RUNS)])
        )

    def time_jmvn(self, points: int, dtype: Any) -> Timing:
        dist = jmvn.Gaussian(np.zeros(self.dim, dtype), self.cov.astype(dtype))
        keys = [jax.random.key(seed) for seed in range(_RUNS)]
        return self.time_estimates(
            lambda seed: np.exp(
                jmvn.box_log_prob(keys[seed], dist, -np.inf, 0.0, points=points).value
            )
        )

    def time_scipy(self, points: int) -> Timing:
        return self.time_estimates(
            lambda seed: stats.multivariate_normal.cdf(
                np.zeros(self.dim), cov=self.cov, maxpts=points, abseps=0, releps=0, rng=seed
            )
        )

    def time_mvtnorm(self, points: int) -> Timing | None:
        estimate = f"pmvnorm(upper=rep(0, {self.dim}), corr=corr, maxpts={points}, abseps=0)"
        setup = f"corr <- (diag({self.dim}) + 1) / 2; set.seed(0); "
        setup += f"runs <- replicate({_RUNS}, {estimate})"
        return time_in_r("mvtnorm", setup, f"{{{estimate}; runs}}", self.score_accuracy)
