import io
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

from jmvn import Gaussian, InputError, Kernel, gibbs, metropolis, run_chains
from jmvn.foundations.noise.requests import Normal
from jmvn.foundations.pytree import pytree
from jmvn.mcmc.driver import run as driver
from jmvn.mcmc.driver.running_moments import add_draws, create_accumulators, get_moments

KEY = jax.random.key(0)


@pytree
class StepCounter(Kernel):
    """Counts its steps in one coordinate, and records each step's noise in the other."""

    increment: float = 1.0

    def start(self, key, position):
        if position is not None and position.shape != (2,):
            raise InputError("init must have shape (2,).")
        return jnp.zeros(2) if position is None else position.astype(float)

    def noise(self, state):
        return Normal((), state.dtype)

    def step(self, state, noise):
        return jnp.stack([state[0] + self.increment, noise])


def run_kernel(key=KEY, kernel=StepCounter(), **options):  # noqa: B008
    return run_chains(key, kernel, **{"warmup": 0} | options)


@pytest.fixture(scope="module")
def reference_draws():
    """A prime number of steps, over several blocks."""
    return np.asarray(run_kernel(draws=10_007).draws)


def test_each_step_of_each_chain_is_recorded_with_its_own_noise(reference_draws):
    np.testing.assert_array_equal(reference_draws[..., 0], np.tile(np.arange(1, 10_008), (4, 1)))
    noise = reference_draws[..., 1]
    assert len(np.unique(noise)) == noise.size
    assert abs(np.corrcoef(noise) - np.eye(4)).max() < 4 / np.sqrt(noise.shape[1])


@pytest.mark.parametrize("warmup, thin, draws", [(None, 7, 11), (3, 4999, 2)])
def test_warm_up_and_thinning_skip_steps_of_the_same_chain(reference_draws, warmup, thin, draws):
    actual = run_kernel(draws=draws, warmup=warmup, thin=thin)
    skipped = 1000 if warmup is None else warmup
    np.testing.assert_allclose(
        actual.draws, reference_draws[:, skipped + thin - 1 :: thin][:, :draws]
    )
    assert actual.steps == skipped + thin * draws


def test_resuming_equals_one_longer_run(reference_draws):
    second = run_kernel(draws=10, init=run_kernel(draws=10))
    np.testing.assert_allclose(second.draws, reference_draws[:, 10:20])
    with pytest.raises(InputError, match="chains=4"):
        run_kernel(draws=10, init=second, chains=2)
    with pytest.raises(InputError, match="another kind of kernel"):
        run_kernel(kernel=metropolis(jnp.sum), draws=10, init=second)
    near_limit = type(second)(**vars(second) | {"steps": jnp.uint32(2**32 - 5)})
    with pytest.raises(InputError, match="at most"):
        run_kernel(draws=10, init=near_limit)


def test_init_is_one_point_or_one_for_each_chain():
    np.testing.assert_array_equal(run_kernel(draws=10, init=[5, 0]).draws[:, 0, 0], 6)
    starts = np.arange(8.0).reshape(4, 2)
    np.testing.assert_array_equal(
        run_kernel(draws=10, init=starts).draws[:, 0, 0], starts[:, 0] + 1
    )
    np.testing.assert_array_equal(run_kernel(draws=10, init=[5, 0], chains=2).draws[:, 0, 0], 6)


@pytest.mark.parametrize("progress", [False, True])
def test_moments_of_a_kept_function(reference_draws, progress):
    def compute_statistics(draw):
        return {"square": draw**2, "positive": draw[1] > 0}

    actual = run_kernel(draws=10_007, keep=compute_statistics, moments=True, progress=progress)
    assert actual.draws is None
    for name, values in {
        "square": reference_draws**2,
        "positive": reference_draws[..., 1] > 0,
    }.items():
        np.testing.assert_allclose(actual.moments.mean[name], values.mean(1), rtol=1e-12)
        np.testing.assert_allclose(actual.moments.var[name], values.var(1), rtol=1e-12)


def test_float32_moments_keep_updating_late_in_a_run():
    draws = (1e4 + np.random.default_rng(0).standard_normal(200_000)).astype(np.float32)
    draws[100_000:] += 0.5

    def add_draw(accumulator, index):
        return add_draws(accumulator, jnp.asarray(draws)[index][None], index), None

    actual = get_moments(
        jax.lax.scan(add_draw, create_accumulators(draws[0]), jnp.arange(len(draws)))[0]
    )
    np.testing.assert_allclose(actual.mean, draws.mean(dtype=float), atol=1e-3, rtol=0)
    np.testing.assert_allclose(actual.var, draws.var(dtype=float), rtol=1e-5)


def test_the_bar_changes_no_draw(reference_draws, capsys):
    actual = run_kernel(draws=50, warmup=50, progress=True)
    np.testing.assert_allclose(actual.draws, reference_draws[:, 50:100])
    assert "100%" in capsys.readouterr().err


def test_by_default_only_long_interactive_runs_get_a_bar(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    class BarShown(Exception):
        pass

    def raise_bar_shown(*_):
        raise BarShown

    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(driver, "run_with_progress_bar", raise_bar_shown)
    assert run_kernel(draws=10).draws.shape == (4, 10, 2)
    rows = jnp.zeros(10**6)
    costly = metropolis(Partial(lambda rows, mean: -jnp.square(rows - mean).sum(), rows))
    for options in (
        {"warmup": 10**8},
        {"warmup": 10**4, "chains": 10**5},
        {"kernel": costly, "init": 0.0, "warmup": 3000},
    ):
        with pytest.raises(BarShown):
            run_kernel(draws=10, **options)
    jax.eval_shape(lambda: run_kernel(draws=10, progress=True))


def test_an_invalid_chain_raises_when_concrete_and_is_nan_when_traced():
    starts = np.array([[0.0, 0.0], [np.inf, 0.0], [0.0, 0.0], [0.0, 0.0]])
    with pytest.raises(InputError, match="NaN or an infinite"):
        run_kernel(draws=10, init=starts)
    actual = jax.jit(lambda starts: run_kernel(draws=10, init=starts))(starts)
    assert actual.valid.tolist() == [True, False, True, True]
    assert np.isnan(actual.draws[1]).all() and np.isfinite(actual.draws[actual.valid]).all()


def test_any_kind_of_key(reference_draws):
    np.testing.assert_allclose(
        run_kernel(jax.random.PRNGKey(0), draws=10).draws, reference_draws[:, :10]
    )
    for impl in ("philox4x32", "rbg"):
        keys = jax.random.split(jax.random.key(0, impl=impl))
        noise = jax.vmap(lambda key: run_kernel(key, draws=10).draws[..., 1])(keys)
        assert len(np.unique(noise)) == noise.size


def test_new_values_are_not_traced_again():
    chex.clear_trace_counter()
    keep = chex.assert_max_traces(lambda draw: draw, n=2)  # for its shape, and in the loop
    for seed in range(3):
        actual = run_kernel(
            jax.random.key(seed), StepCounter(1.0 + seed), draws=10, init=[seed, 0], keep=keep
        )
        assert actual.draws[0, -1, 0] == seed + 10 * (1 + seed)


def get_temp_bytes(function, *args):
    return jax.jit(function).lower(*args).compile().memory_analysis().temp_size_in_bytes


@pytest.fixture(scope="module")
def sweep_kernel():
    return jax.eval_shape(lambda: gibbs(Gaussian(jnp.zeros(32), jnp.eye(32)), relaxation=1.0))


@pytest.mark.parametrize(
    "options",
    [{"draws": 125_000, "moments": True}, {"draws": 2, "thin": 10**9, "warmup": 2 * 10**9}],
)
def test_a_billion_updates_need_little_memory(sweep_kernel, options):
    assert (
        get_temp_bytes(
            lambda kernel: run_kernel(kernel=kernel, chains=256, **options), sweep_kernel
        )
        < 2e7
    )


def test_reverse_mode_does_not_keep_every_step(sweep_kernel):
    # So many chains that a block of noise is a single step.
    chains, draws = 4096, 10_000

    def sum_variances(kernel):
        return run_kernel(kernel=kernel, chains=chains, draws=draws, moments=True).moments.var.sum()

    all_states_bytes = chains * draws * 32 * 8
    assert get_temp_bytes(jax.grad(sum_variances), sweep_kernel) < all_states_bytes / 10


@pytest.mark.parametrize(
    "options, message",
    [
        ({"draws": 0}, "draws must be at least 1"),
        ({"draws": 10.0}, "draws takes integers"),
        ({"thin": 0}, "thin"),
        ({"warmup": -1}, "warmup"),
        ({"thin": 10**9}, "at most"),
        ({"key": 0}, "key must be"),
        ({"kernel": jnp.sum}, "kernel must be"),
        ({"init": np.zeros((3, 2))}, "init must have shape"),
        ({"init": "origin"}, "init must be"),
        ({"keep": 3}, "keep must be"),
        ({"mesh": 4}, "mesh must be"),
    ],
)
def test_invalid_input_raises(options, message):
    with pytest.raises(InputError, match=message):
        run_kernel(**{"draws": 10} | options)
