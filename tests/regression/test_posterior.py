"""`surface_posterior`, against importance sampling and against simulated truth."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

import jmvn
from jmvn.foundations.noise.stream import RandomStream
from jmvn.regression.outputs import sample_scale_factors
from jmvn.regression.smc import sample_tempered
from tests.regression.dense_process import build_covariance, condition_on_rows, sample_prior

KEY = jax.random.key(0)
KEYS = jax.random.split(KEY, 24)


def assert_within_error(estimates, expected, expected_error=0.0):
    error = np.hypot(stats.sem(estimates), expected_error)
    assert (abs(np.mean(estimates, 0) - expected) < 4 * error).all()
    return error


def simulate_rows(count, seed, sd=0.2, correlation=0.9):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (count, 2))
    functions = np.stack([np.sin(2 * x[:, 0]) + x[:, 0] * x[:, 1], x[:, 0] ** 2 - x[:, 1]], 1)
    noise = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], count)
    return x, functions + sd * noise


def measure_coverage(surface, x, y):
    low, high = surface.unwarp_outputs(jmvn.quantile(surface.predict(x), [0.05, 0.95]))
    return ((low < y) & (y < high)).mean(0)


def test_tempering_reaches_a_gaussian_posterior_far_from_the_prior():
    center, precision = np.array([2.0, -1.0, 0.0]), np.array([400.0, 4.0, 0.0])

    def sample_points(key):
        def compute_log_likelihoods(points, _):
            return -(precision * (points - center) ** 2).sum(1) / 2

        return sample_tempered(RandomStream.from_key(key), compute_log_likelihoods, (64, 3), float)[
            0
        ]

    scores = (
        jax.jit(jax.vmap(sample_points))(KEYS) - center * precision / (1 + precision)
    ) * np.sqrt(1 + precision)
    assert_within_error(scores.mean(1), 0)
    assert (assert_within_error((scores**2).mean(1), 1) < 0.06).all()


def test_mean_and_its_gradient_in_the_prior_match_importance_sampling():
    x, y = np.linspace(-1, 1, 7), np.array([0.1, 0.9, 0.8, 2.0, 1.1, 1.0, 0.2])
    particles, points = sample_prior(np.random.default_rng(0), 1, 4000), np.append(x, 0.05)[:, None]
    results = [condition_on_rows(*build_covariance(each, points, [False]), y) for each in particles]
    weights = special.softmax([result[0] for result in results])
    means = np.array([result[1].item() for result in results])
    # The derivative of a posterior mean is its covariance with the prior's score.
    terms = np.stack([means, (means - weights @ means) * (particles[:, 5] + 3) / 2.5**2], 1)
    expected = weights @ terms

    def predict_mean(noise_mean, key):
        prior = jmvn.SurfacePrior(noise=(noise_mean, 2.5))
        return (
            jmvn.surface_posterior(key, x[:, None], y[:, None], prior).predict(points[-1]).mean[0]
        )

    estimates = jax.jit(jax.vmap(jax.value_and_grad(predict_mean), (None, 0)))(-3.0, KEYS)
    expected_error = np.sqrt(weights**2 @ (terms - expected) ** 2)
    error = assert_within_error(np.transpose(estimates), expected, expected_error)
    assert (error < abs(expected) / 10).all()


@pytest.fixture(scope="module")
def fit_two_outputs():
    x, y = simulate_rows(40, 0)
    return lambda y=y, **options: jmvn.surface_posterior(KEY, x, y, **options)


def test_outputs_keep_their_residual_correlation(fit_two_outputs):
    cov = fit_two_outputs().predict([0.0, 0.0]).cov
    z = np.arctanh(cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1]))
    assert abs(z - np.arctanh(0.9)) < 3 / np.sqrt(40 - 3)


def test_missing_cells_widen_only_their_own_output(fit_two_outputs):
    y = simulate_rows(40, 0)[1]
    y[6:, 1] = np.nan
    ratios = fit_two_outputs(y).predict([0.0, 0.0]).var / fit_two_outputs().predict([0.0, 0.0]).var
    assert ratios[0] == pytest.approx(1, abs=1e-9) and ratios[1] > 1.5


def test_scale_factors_give_the_smaller_degrees_of_freedom():
    factors = sample_scale_factors(RandomStream.from_key(KEY), jnp.array([4.0, 30.0]), 20_000)
    assert (factors[1] == 1).all()
    draws = factors[0] * np.random.default_rng(0).standard_t(30, 20_000)
    assert stats.kstest(draws, stats.t(4).cdf).pvalue > 1e-3


def test_warped_density_integrates_to_one_and_beats_the_linear_scale(fit_two_outputs):
    y = np.exp(2 * simulate_rows(40, 0)[1])
    new_x, new_y = simulate_rows(200, 1)
    warped, linear = (fit_two_outputs(y, warp=warp) for warp in (True, False))
    gains = warped.log_prob(new_x, np.exp(2 * new_y)) - linear.log_prob(new_x, np.exp(2 * new_y))
    assert gains.mean() > 4 * stats.sem(gains)
    axis = np.sinh(np.linspace(-3, 6, 300)) / 4
    densities = np.exp(warped.log_prob([0.0, 0.0], np.stack(np.meshgrid(axis, axis), -1)))
    assert integrate.trapezoid(integrate.trapezoid(densities, axis), axis) == pytest.approx(
        1, abs=0.01
    )


@pytest.mark.parametrize("row_count", [48, 600])
def test_censored_cells_do_not_bias_the_fit(row_count):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (row_count, 1))
    y = x + rng.standard_normal((row_count, 1))
    surface = jmvn.surface_posterior(
        KEY, x, np.where(y < 0, np.nan, y), upper=np.where(y < 0, 0, np.inf), particles=16
    )
    # Substituting the limit would give a mean of 0.47 and an sd of 0.6.
    dist, error = surface.predict([0.0]), 1.4 / np.sqrt(row_count)
    assert abs(dist.mean[0] - y.mean()) < 2 * error and abs(np.sqrt(dist.var[0]) - 1) < 2 * error


def test_finite_basis_uses_every_row_and_a_rare_level():
    (x, y), (new_x, new_y) = simulate_rows(3000, 0), simulate_rows(1000, 1)
    is_rare = np.arange(3000) % 1000 == 7
    surface = jmvn.surface_posterior(
        KEY,
        np.column_stack([x, is_rare]),
        y[:, :1] + 3 * is_rare[:, None],
        categorical=[False, False, True],
        particles=16,
    )
    points, truth = np.column_stack([new_x, np.zeros(1000)]), simulate_rows(1000, 1, sd=0)[1][:, :1]
    # About 20 effective parameters from 3,000 rows; 256 rows would give 0.056.
    assert np.sqrt(np.mean((surface.predict(points).mean - truth) ** 2)) < 0.03
    assert abs(measure_coverage(surface, points, new_y[:, :1]) - 0.9) < 4 * np.sqrt(0.09 / 1000)
    assert surface.predict([0.0, 0.0, 1.0]).mean[0] > 2


def test_exact_polynomial_is_recovered_in_float32():
    x = np.random.default_rng(0).uniform(-1, 1, (20, 2)).astype(np.float32)
    surface = jmvn.surface_posterior(KEY, x, 1e3 + x[:, :1] * x[:, 1:] - x[:, :1] ** 2)
    dist = surface.predict(np.float32([0.5, -0.5]))
    assert dist.dtype == np.float32 and abs(dist.mean[0] - 999.5) < 3 * np.sqrt(dist.var[0]) < 0.1


X, Y = simulate_rows(40, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": X[:, 0]}, "x must have shape"),
        ({"y": Y[:5]}, "x has 40 rows, but y has 5"),
        ({"x": np.where(X > 0.9, np.nan, X)}, "x must be finite"),
        ({"y": Y * [1, 0]}, "Column 1 of y must vary"),
        ({"categorical": [0, 1]}, "categorical must contain booleans"),
        ({"weights": np.ones(3)}, "weights has shape"),
        ({"prior": jmvn.SurfacePrior(noise=1.0)}, "prior.noise must be a mean and"),
        ({"particles": 4}, "particles"),
    ],
)
def test_invalid_argument_is_named(changes, message):
    with pytest.raises(jmvn.InputError, match=message):
        jmvn.surface_posterior(KEY, **{"x": X, "y": Y} | changes)
