import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import norm

from jmvn import InputError, draw_sensitivity

# Two means, each with a normal prior and one observation of unit variance.
OBSERVED = np.array([1.0, -2.0])
PRIOR = {"mean": np.array([0.5, 0.0]), "sd": 1.5}


def log_prior(prior, draw):
    return -jnp.square((draw - prior["mean"]) / prior["sd"]).sum() / 2


def compute_posterior(mean, sd):
    var = 1 / (1 + sd**-2)
    return var * (OBSERVED + mean / sd**2), np.sqrt(var)


def simulate_correlated_draws(*shape):
    noise = np.random.default_rng(0).standard_normal((*shape, 2))
    noise[..., 1:, :] *= 0.6
    mean, sd = compute_posterior(**PRIOR)
    return mean + sd * lfilter([1], [1, -0.8], noise, axis=-2)


def compute_exact_statistics(mean, sd):
    posterior_mean, posterior_sd = compute_posterior(mean, sd)
    return np.append(posterior_mean, norm.sf(0, posterior_mean[0], posterior_sd))


def test_matches_differences_of_the_exact_posterior():
    actual = draw_sensitivity(
        simulate_correlated_draws(4, 20_000), lambda x: (x, x[0] > 0), log_prior, PRIOR
    )
    assert actual.value[0]["mean"].shape == (2, 2) and actual.error[1]["sd"].shape == ()
    value, error = (
        np.vstack([np.column_stack([of_x["mean"], of_x["sd"]]), [*of_sign["mean"], of_sign["sd"]]])
        for of_x, of_sign in (actual.value, actual.error)
    )
    mean, sd = PRIOR.values()
    expected = np.column_stack(
        [
            (
                compute_exact_statistics(mean + step[:2], sd + step[2])
                - compute_exact_statistics(mean - step[:2], sd - step[2])
            )
            / 2e-6
            for step in 1e-6 * np.eye(3)
        ]
    )
    assert (abs(value - expected) < 4 * error).all()
    assert (error < 0.01).all()


def test_errors_account_for_autocorrelation():
    replication_count = 300
    actual = jax.jit(jax.vmap(lambda draws: draw_sensitivity(draws, None, log_prior, PRIOR)))(
        simulate_correlated_draws(replication_count, 4, 1000)
    )
    expected = 1 / (1 + PRIOR["sd"] ** 2)
    scores = (actual.value["mean"][:, 0, 0] - expected) / actual.error["mean"][:, 0, 0]
    assert abs(np.sqrt(np.square(scores).mean()) - 1) < 4 / np.sqrt(2 * replication_count)


def test_stuck_draws_have_an_infinite_error():
    actual = draw_sensitivity(np.ones((4, 20)), None, lambda rate, x: -rate * x, 1)
    assert actual.error == np.inf


def test_invalid_input_raises():
    draws = np.linspace(-1, 1, 80).reshape(4, 20)
    with pytest.raises(InputError, match="log_prior is NaN"):
        draw_sensitivity(draws, None, lambda rate, x: jnp.log(x) - rate * x, 1)
    with pytest.raises(InputError, match="function of the draws"):
        draw_sensitivity(draws, jnp.log, lambda rate, x: -rate * x, 1)
    with pytest.raises(InputError, match="one number"):
        draw_sensitivity(draws, None, lambda rates, x: -rates * x, [1.0, 2.0])
