from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jmvn import InputError, Proposal, expectation, gibbs_cycle, metropolis, run_chains

KEY = jax.random.key(0)
DATA = np.array([4.1, 5.3, 3.2, 6.8, 5.0, 4.4, 5.9, 3.7, 4.6, 6.1])


class NormalParameters(NamedTuple):
    mean: float
    log_sd: float


def compute_log_posterior(state):
    return jax.scipy.stats.norm.logpdf(DATA, state.mean, jnp.exp(state.log_sd)).sum()


def draw_mean(key, state):
    error = jnp.exp(state.log_sd) / np.sqrt(len(DATA))
    return state._replace(mean=DATA.mean() + error * jax.random.normal(key))


def assert_means(draws, expected):
    estimate = expectation(np.stack(draws, -1))
    assert (abs(estimate.value - np.array(expected)) < 4 * estimate.error).all()
    assert (estimate.error < 0.02).all()


def test_a_conditional_and_a_metropolis_step_recover_a_known_posterior_and_resume():
    kernel = gibbs_cycle([draw_mean, metropolis(compute_log_posterior, only="log_sd")])
    first = run_chains(KEY, kernel, draws=10_000, init=NormalParameters(0.0, 3.0))
    mean, log_sd = first.draws
    count, scatter = len(DATA), len(DATA) * DATA.var()
    variance = stats.invgamma((count - 1) / 2, scale=scatter / 2).mean()
    assert_means(
        [mean, (mean - DATA.mean()) ** 2, np.exp(2 * log_sd)],
        [DATA.mean(), variance / count, variance],
    )
    assert first.acceptance_rate.shape == (4, 1)
    assert abs(first.acceptance_rate - 0.44).max() < 0.05

    second = run_chains(KEY, kernel, draws=10, init=first)
    longer = run_chains(KEY, kernel, draws=10_010, init=NormalParameters(0.0, 3.0))
    np.testing.assert_allclose(second.draws.log_sd, longer.draws.log_sd[:, 10_000:], atol=1e-9)


def test_steps_on_coordinates_of_an_array_share_their_updates():
    precision = np.linalg.inv([[1.0, 0.8, 0.3], [0.8, 1.0, 0.5], [0.3, 0.5, 1.0]])
    steps = [
        metropolis(lambda x: -x @ precision @ x / 2, Proposal.random_walk(1.0), only=only)
        for only in (1, [2, 0])
    ]
    x = run_chains(KEY, gibbs_cycle(steps), draws=30_000, warmup=0, init=np.zeros(3)).draws.T
    assert_means([(x[0] * x[1]).T, (x[1] * x[1]).T, (x[0] * x[2]).T], [0.8, 1, 0.3])


def test_updates_get_independent_keys_and_may_assign_to_a_dict():
    def build_update(name):
        def draw_entry(key, state):
            state[name] = jax.random.normal(key) > 0
            return state

        return draw_entry

    kernel = gibbs_cycle([build_update("a"), build_update("b")])
    draws = run_chains(KEY, kernel, draws=10_000, warmup=0, init={"a": False, "b": False}).draws
    assert_means([draws["a"], draws["b"], draws["a"] & draws["b"]], [0.5, 0.5, 0.25])


def test_a_nan_that_is_later_overwritten_is_still_reported():
    kernel = gibbs_cycle([lambda key, x: jnp.where(x == 1, jnp.nan, 2.0)])
    with pytest.raises(InputError, match="NaN"):
        run_chains(KEY, kernel, draws=5, warmup=0, init=1.0)


def test_a_gradient_through_a_discrete_state_raises():
    def compute_mean(shift):
        def draw_label(key, state):
            return state[0], jax.random.bernoulli(key, jax.nn.sigmoid(state[0]))

        def draw_value(key, state):
            return shift + state[1] + jax.random.normal(key), state[1]

        kernel = gibbs_cycle([draw_label, draw_value])
        return run_chains(KEY, kernel, draws=5, warmup=0, init=(0.0, False)).draws[0].mean()

    with pytest.raises(InputError, match="draw_sensitivity"):
        jax.eval_shape(jax.grad(compute_mean), 1.0)


@pytest.mark.parametrize(
    "updates, init, message",
    [
        ([], 0.0, "not empty"),
        (draw_mean, 0.0, "list"),
        ([draw_mean, 3], 0.0, r"updates\[1\] must be a function"),
        ([draw_mean], None, "needs init"),
        ([draw_mean], NormalParameters(0, 0.0), "as floats"),
        (
            [draw_mean, lambda key, state: state.mean],
            NormalParameters(0.0, 0.0),
            r"updates\[1\] must return",
        ),
    ],
)
def test_invalid_input_raises(updates, init, message):
    with pytest.raises(InputError, match=message):
        run_chains(KEY, gibbs_cycle(updates), draws=10, init=init)
