"""Random-walk Metropolis on a correlated Gaussian, beside BlackJAX.

Everyone gets the same plain log-density and starts from exact draws. For draws per second, all
take the same isotropic Gaussian steps. For ESS per second, jmvn runs at its defaults and pays for
its warm-up; the peer, whose walk does not adapt, is handed the best isotropic step for free.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jmvn
from scripts.benchmarks.timing import (
    Benchmark,
    Timing,
    Workload,
    build_correlation,
    is_installed,
    time_call,
)

# unit, target, dimension, chains, draws, thinning
ROWS = [
    ("draws", 2, 3, 4, 200_000, 1),
    ("draws", 2, 32, 256, 1000, 1),
    ("ESS", 10, 3, 4, 100_000, 1),
    ("ESS", 10, 32, 256, 100, 40),
]


class _WalkState(NamedTuple):
    x: Any
    log_density: Any
    key: Any


class GaussianTarget:
    def __init__(self, dim: int, chains: int, draws: int, thin: int, dtype: Any) -> None:
        self.chains, self.draws, self.thin = chains, draws, thin
        cholesky_factor = np.linalg.cholesky(build_correlation(dim, np.float64))
        whitener = jnp.asarray(np.linalg.inv(cholesky_factor), dtype)
        normals = np.random.default_rng(0).standard_normal((chains, dim))
        self.init = jnp.asarray(normals @ cholesky_factor.T, dtype)
        self.log_prob = lambda x: (
            -jnp.square(jnp.matmul(whitener, x, precision="highest")).sum() / 2
        )
        # The step of greatest diffusion speed (Roberts and Rosenthal 2001).
        self.step = float(2.38 / np.linalg.norm(whitener))

    def check_and_count(self, draws: Any) -> float:
        """The number of draws, once they are seen to move and to follow the target."""
        assert draws.shape == (self.chains, self.draws, self.init.shape[1])
        assert (jnp.diff(draws[..., 0]) != 0).mean() > 0.1
        energy = jax.vmap(jax.vmap(self.log_prob))(draws[:, :: max(self.draws // 1000, 1)])
        assert abs(-2 * energy.mean() / draws.shape[2] - 1) < 0.25
        return self.chains * self.draws

    def compute_ess(self, draws: Any) -> float:
        self.check_and_count(draws)
        return float(jmvn.diagnose(draws).ess_bulk.min())


def time_jmvn(gaussian: GaussianTarget, work: Callable[[Any], float], adapt: bool) -> Timing:
    step = jnp.asarray(gaussian.step, gaussian.init.dtype)
    kernel = jmvn.metropolis(
        gaussian.log_prob, None if adapt else jmvn.Proposal.random_walk(step**2)
    )
    run = functools.partial(
        jmvn.run_chains,
        jax.random.key(0),
        kernel,
        draws=gaussian.draws,
        chains=gaussian.chains,
        warmup=None if adapt else 0,
        thin=gaussian.thin,
        init=gaussian.init,
        progress=False,
    )
    return time_call(lambda: run().draws, work)


def time_blackjax(
    gaussian: GaussianTarget, work: Callable[[Any], float], impl: str
) -> Timing | None:
    """The faster of a plain and an unrolled scan."""
    if not is_installed("blackjax"):
        return None
    import blackjax

    walk = blackjax.normal_random_walk(
        gaussian.log_prob, jnp.full_like(gaussian.init[0], gaussian.step)
    )

    def advance(state: Any, keys: Any) -> tuple[Any, Any]:
        state, _ = jax.vmap(walk.step)(keys, state)
        return state, state.position

    @functools.partial(jax.jit, static_argnums=2)
    def run(key: Any, init: Any, unroll: int) -> Any:
        def advance_thinned(state: Any, keys: Any) -> tuple[Any, Any]:
            state, _ = jax.lax.scan(advance, state, keys, unroll=unroll)
            return state, state.position

        state = jax.vmap(walk.init)(init)
        keys = jax.random.split(key, (gaussian.draws, gaussian.thin, gaussian.chains))
        if gaussian.thin > 1:
            return jax.lax.scan(advance_thinned, state, keys)[1]
        return jax.lax.scan(advance, state, keys[:, 0], unroll=unroll)[1]

    def check_by_chain(draws: Any) -> float:
        return work(draws.swapaxes(0, 1))  # after the clock has stopped

    start = functools.partial(run, jax.random.key(0, impl=impl), gaussian.init)
    timings = [time_call(functools.partial(start, unroll), check_by_chain) for unroll in (1, 4)]
    return max(timings, key=lambda timing: timing.rate)


def time_numpyro(gaussian: GaussianTarget, work: Callable[[Any], float]) -> Timing | None:
    """NumPyro ships no random walk, so this is one in its driver, for where BlackJAX is absent."""
    if is_installed("blackjax") or not is_installed("numpyro"):
        return None
    from numpyro.infer import MCMC
    from numpyro.infer.mcmc import MCMCKernel

    def step(state: _WalkState) -> _WalkState:
        key, for_move, for_test = jax.random.split(state.key, 3)
        x = state.x + gaussian.step * jax.random.normal(for_move, state.x.shape, state.x.dtype)
        log_density = gaussian.log_prob(x)
        accept = jnp.log(jax.random.uniform(for_test)) < log_density - state.log_density
        return _WalkState(
            jnp.where(accept, x, state.x), jnp.where(accept, log_density, state.log_density), key
        )

    class RandomWalk(MCMCKernel):
        sample_field = "x"

        def init(self, keys: Any, warmup: int, init: Any, **_: Any) -> _WalkState:
            return _WalkState(init, jax.vmap(gaussian.log_prob)(init), keys)

        def sample(self, state: _WalkState, *_: Any, **__: Any) -> _WalkState:
            return jax.vmap(step)(state)

    @jax.jit
    def run(key: Any, init: Any) -> Any:
        sampler = MCMC(
            RandomWalk(),
            num_warmup=0,
            num_samples=gaussian.draws * gaussian.thin,
            num_chains=gaussian.chains,
            thinning=gaussian.thin,
            chain_method="vectorized",
            progress_bar=False,
        )
        sampler.run(key, init_params=init)
        return sampler.get_samples(group_by_chain=True)

    return time_call(functools.partial(run, jax.random.key(0), gaussian.init), work)


def list_benchmarks(workload: Workload) -> Iterator[Benchmark]:
    # A philox key is BlackJAX's fastest on a CPU; elsewhere the default key is timed too.
    keys = ["philox4x32"] + ["threefry2x32"] * (jax.default_backend() != "cpu")
    for unit, target, dim, chains, draws, thin in ROWS:
        chains, draws = (
            chains * workload.chain_multiplier,
            max(workload.scale_count(draws / workload.chain_multiplier), 100),
        )
        gaussian = GaussianTarget(dim, chains, draws, thin, workload.dtype)
        work = gaussian.check_and_count if unit == "draws" else gaussian.compute_ess
        peers = {
            f"BlackJAX ({impl})": functools.partial(time_blackjax, gaussian, work, impl)
            for impl in keys
        }
        yield Benchmark(
            f"Metropolis {unit}, d={dim}, {chains} chains",
            unit,
            target,
            functools.partial(time_jmvn, gaussian, work, adapt=unit == "ESS"),
            peers | {"NumPyro": functools.partial(time_numpyro, gaussian, work)},
        )
