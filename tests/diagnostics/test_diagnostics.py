import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import lfilter

from jmvn import InputError, autocorrelation, diagnose, draw_sensitivity, expectation, nested_rhat

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    import arviz

SHAPE = (4, 501, 8)  # an odd length, so that splitting drops a draw


def simulate_autoregression(correlation, shape=SHAPE, seed=0):
    """Stationary chains of unit variance."""
    noise = np.random.default_rng(seed).standard_normal(shape)
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], noise, axis=1)


def simulate_varied_draws():
    draws = simulate_autoregression(0.7)
    draws[..., 1] = simulate_autoregression(-0.6)[..., 1]
    draws[..., 2] = draws[..., 2].round()
    draws[..., 3] = np.exp(3 * draws[..., 3])
    draws[0, :, 4] += 1
    draws[0, :, 5] *= 4
    draws[..., 6] += np.linspace(0, 3, SHAPE[1])
    draws[..., 7] = draws[..., 7] > 0.5
    return draws


def test_diagnose_agrees_with_arviz():
    draws = simulate_varied_draws()
    actual, data = diagnose(draws), arviz.convert_to_dataset(draws)
    tail = arviz.ess(data, method="tail", prob=(0.05, 0.95))
    np.testing.assert_allclose(actual.rhat, arviz.rhat(data).x, rtol=1e-9)
    np.testing.assert_allclose(actual.ess_bulk, arviz.ess(data).x, rtol=1e-9)
    np.testing.assert_allclose(actual.ess_tail, tail.x, rtol=1e-9)
    np.testing.assert_allclose(actual.mcse, arviz.mcse(data).x, rtol=1e-9)
    assert (actual.rhat[4:7] > 1.05).all()


def test_a_stuck_chain_never_looks_converged():
    draws = simulate_autoregression(0.0)
    draws[0, :, 0] = np.median(draws[..., 0])
    draws[..., 1] = 3.0
    draws[..., 2] = draws[:, :1, 2]
    draws[2, 250:, 3] = 0.0
    actual = diagnose(draws)
    assert np.isposinf([actual.rhat[:4], actual.mcse[:4]]).all()
    assert not np.any([actual.ess_bulk[:4], actual.ess_tail[:4]])
    assert (actual.rhat[4:] < 1.01).all()
    assert (autocorrelation(draws, 20)[0, :, 0] == 1).all()
    assert np.isposinf(nested_rhat(draws, 2)[:3]).all()
    draws[0] = draws[0, 0]
    assert np.isposinf(expectation(draws).error).all()


def test_a_rare_indicator_is_not_stuck():
    draws = np.random.default_rng(1).random(SHAPE) < 0.002
    draws[0], draws[1, 100] = False, True
    draws = (draws ^ (np.arange(8) % 2 == 1)).astype(float)  # half of the columns are mostly 1
    result, dataset = diagnose(draws), arviz.convert_to_dataset(draws)
    np.testing.assert_allclose(result.rhat, arviz.rhat(dataset).x, rtol=1e-9)
    np.testing.assert_allclose(result.ess_bulk, arviz.ess(dataset).x, rtol=1e-9)
    assert (nested_rhat(draws, 2) < 1.01).all()
    draws[..., 7] = 1  # a fixed coordinate is no evidence either way
    expected = draws.std((0, 1)) / np.sqrt(4 * 501)
    np.testing.assert_allclose(expectation(draws).error, expected, rtol=0.1)
    sensitivity = draw_sensitivity(draws, None, lambda logit, x: logit * x[0], 0.0)
    np.testing.assert_allclose(sensitivity.value[0], draws[..., 0].var())
    assert np.isfinite(sensitivity.error).all()


def test_a_constant_chain_is_stuck_unless_its_value_is_recurrent_and_rarely_left():
    draws = simulate_autoregression(0.0)
    draws[..., 0] = draws[..., 0] > 0  # a fair coin
    draws[0, :, 0] = 0
    draws[:, :300, 1] = draws[0, :, 1] = 0  # a shared start, which no chain returns to
    draws[:, 200:, 2] = 0  # an absorbing state
    draws[0, 100:, 3] = 0
    assert np.isposinf(diagnose(draws).rhat[:4]).all()
    assert np.isposinf(nested_rhat(draws, 2)[:2]).all()
    assert np.isposinf(expectation(np.tile(draws[..., :1], 8)).error).all()


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_float64_draws_outside_the_range_of_float32(scale):
    draws = simulate_autoregression(0.7, (4, 500, 2)) + 3
    scales = np.array([scale, 1])
    with jax.enable_x64(False):
        result, expected = diagnose(draws * scales), diagnose(draws)
        mean = expectation(draws * scales)
        for function in (lambda x: autocorrelation(x, 5), lambda x: nested_rhat(x, 2)):
            np.testing.assert_allclose(function(draws * scales), function(draws), atol=1e-5)
        with pytest.raises(InputError, match="jax_enable_x64"):
            expectation(draws * scales, lambda x: x > 0)
    np.testing.assert_allclose(result.rhat, expected.rhat, rtol=1e-4)
    np.testing.assert_allclose(result.ess_bulk, expected.ess_bulk, rtol=1e-3)
    np.testing.assert_allclose(mean.value / scales, draws.mean((0, 1)), rtol=1e-5)
    for error in (result.mcse, mean.error):
        np.testing.assert_allclose(error / scales, expected.mcse, rtol=1e-3)


def test_nan_raises_when_concrete_and_masks_only_its_column_when_traced():
    draws = simulate_autoregression(0.5)
    draws[1, 250, 5] = np.nan
    for function in (diagnose, expectation, lambda x: autocorrelation(x, 20)):
        with pytest.raises(InputError, match="column 5"):
            function(draws)
    for field in jax.tree.leaves(jax.jit(diagnose)(draws)):
        np.testing.assert_array_equal(np.isnan(field), np.arange(8) == 5)


def test_float32_keeps_its_digits_at_a_large_offset_or_scale():
    draws = simulate_autoregression(0.7, (4, 500, 2))
    rounded = (draws * [1, 1e25] + [1e5, 0]).astype(np.float32)
    data = arviz.convert_to_dataset(rounded.astype(float))
    with jax.enable_x64(False):
        actual, unrounded = diagnose(rounded), diagnose(draws + 1e9)
        mean = expectation(draws + 1e9)
    np.testing.assert_allclose(actual.ess_bulk, arviz.ess(data).x, rtol=1e-3)
    np.testing.assert_allclose(actual.mcse, arviz.mcse(data).x, rtol=1e-3)
    for error in (unrounded.mcse, mean.error):
        np.testing.assert_allclose(error, arviz.mcse(arviz.convert_to_dataset(draws)).x, rtol=1e-3)
    np.testing.assert_allclose(mean.value, 1e9, rtol=1e-6)


def test_pytrees_keep_their_structure_and_one_chain_is_enough():
    draws = simulate_autoregression(0.5, (1, 200, 7))
    actual = diagnose((draws[..., 0], {"matrix": draws[..., 1:].reshape(1, 200, 2, 3)}))
    expected = arviz.ess(arviz.convert_to_dataset(draws)).x.values
    np.testing.assert_allclose(actual.ess_bulk[0], expected[0])
    np.testing.assert_allclose(actual.ess_bulk[1]["matrix"], expected[1:].reshape(2, 3))


def test_autocorrelation_agrees_with_direct_sums():
    def correlate_directly(chain):
        sums = np.correlate(*[chain - chain.mean()] * 2, "full")[len(chain) - 1 :]
        return sums / sums[0]

    draws = simulate_varied_draws()
    expected = np.apply_along_axis(correlate_directly, 1, draws)
    np.testing.assert_allclose(autocorrelation(draws, 20), expected[:, :21], atol=1e-12)
    np.testing.assert_allclose(autocorrelation(draws), expected, atol=1e-12)


def test_nested_rhat_matches_a_manual_calculation():
    # Superchain means 2 and 8 (variance 18); chain means vary by 2, and draws by 2.
    draws = [[0.0, 2.0], [2.0, 4.0], [6.0, 8.0], [8.0, 10.0]]
    np.testing.assert_allclose(nested_rhat(draws, 2), np.sqrt(1 + 18 / 4))


def test_nested_rhat_detects_dependence_on_the_start_in_one_draw():
    noise = np.random.default_rng(0).standard_normal((2048, 1, 2))
    starts = np.repeat([-3.0, -1.0, 1.0, 3.0], 512)[:, None, None]
    mixed, unmixed = nested_rhat(noise + starts * [0, 0.2], 4)
    assert mixed < 1.005 < 1.05 < unmixed


@pytest.mark.parametrize("chains, draws", [(4, 1000), (200, 6)])
def test_expectation_errors_are_calibrated(chains, draws):
    # Each of 400 columns repeats the experiment, so the scores' scale is known to 1/√800.
    actual = expectation(
        simulate_autoregression(0.9, (chains, draws, 400)), lambda x: {"above": x > 0}
    )
    scores = (actual.value["above"] - 0.5) / actual.error["above"]
    assert abs(jnp.sqrt(jnp.square(scores).mean()) - 1) < 4 / np.sqrt(800)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: diagnose(np.zeros(100)), r"\(chains, draws"),
        (lambda: diagnose({"a": np.zeros((4, 50)), "b": np.zeros((4, 60))}), r"\(chains, draws"),
        (lambda: diagnose(None), r"\(chains, draws"),
        (lambda: diagnose(np.zeros((4, 5))), "at least 10"),
        (lambda: diagnose(np.zeros((4, 50), complex)), "dtype"),
        (lambda: autocorrelation(np.zeros((4, 50)), 50), "max_lag"),
        (lambda: nested_rhat(np.zeros((4, 50)), 3), "divide"),
        (lambda: nested_rhat(np.zeros((4, 1)), 4), "one draw"),
        (lambda: expectation(np.zeros((1, 3))), "at least 10"),
        (lambda: expectation(np.zeros((4, 50)), 3), "function"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(InputError, match=message):
        call()
