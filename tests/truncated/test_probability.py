import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jmvn
from jmvn.truncated.box import BoxComponent
from jmvn.truncated.tilting import find_minimax_tilt
from tests.truncated import box_problems as problems
from tests.truncated.box_problems import INF, build_equicorrelated_cov, pad_problem

KEY = jax.random.key(0)
GENZ = [[1, 3 / 5, 1 / 3], [3 / 5, 1, 11 / 15], [1 / 3, 11 / 15, 1]]


def build_orthant(dim):
    return pad_problem(0, build_equicorrelated_cov(dim), -INF, 0)


def build_mean_posterior_slab():
    return pad_problem(*problems.get_mean_posterior(), [77.7, -INF, -INF], [78.3, INF, INF])


# Each entry is (problem builder, probability, that probability's relative rounding error).
KNOWN_PROBABILITIES = {
    "orthant 3": (lambda: build_orthant(3), 1 / 4, 0),
    "orthant 50": (lambda: build_orthant(50), 1 / 51, 0),
    "Genz": (lambda: pad_problem(0, GENZ, -INF, [1, 4, 2]), 0.8279849, 1e-7),
    "Botev 2": (lambda: problems.build_botev_problem(2), 1.4896314e-2, 1e-7),
    "Botev 10": (lambda: problems.build_botev_problem(10), 8.5624897e-15, 1e-7),
    "Botev 50": (lambda: problems.build_botev_problem(50), 2.1373028e-153, 1e-7),
    "skewed pair": (problems.build_skewed_pair, 0.3984829, 2e-7),
    "unit square": (lambda: pad_problem(0, np.eye(2), 0, 1), 0.116516, 5e-6),
    "MVNBayesian": (build_mean_posterior_slab, 0.31610, 2e-5),
    "unbounded": (lambda: pad_problem(0, np.eye(1), -INF, INF), 1, 0),
    "narrow": (lambda: pad_problem(3, [[1]], 0, 1e-20), 1e-20 * stats.norm.pdf(3), 1e-12),
    "nearly singular": (
        lambda: pad_problem(0, build_equicorrelated_cov(2, -0.999999), 0, INF),
        1 / 4 + np.arcsin(-0.999999) / (2 * np.pi),
        1e-9,
    ),
}


@pytest.mark.parametrize("name", KNOWN_PROBABILITIES)
def test_known_probabilities(name):
    build_problem, expected, rounding = KNOWN_PROBABILITIES[name]
    estimate = jmvn.box_log_prob(KEY, *build_problem())
    assert abs(estimate.value - np.log(expected)) < 4 * estimate.error + rounding
    assert 4 * estimate.error < 0.01


@pytest.mark.parametrize("name", ["orthant 3", "orthant 50", "Botev 10"])
def test_reported_error_matches_the_empirical_error(name):
    build_problem, expected, _ = KNOWN_PROBABILITIES[name]
    args = build_problem()
    estimates = [jmvn.box_log_prob(key, *args) for key in jax.random.split(KEY, 50)]
    values, errors = np.array([(estimate.value, estimate.error) for estimate in estimates]).T
    # A root mean square of 50 terms has a relative standard error of 0.1.
    assert 0.7 < np.sqrt(np.mean((values - np.log(expected)) ** 2) / np.mean(errors**2)) < 1.3


@jax.jit
@jax.value_and_grad
def compute_value_and_gradient(parameters):
    weights, df, locs, factors, lower, upper = parameters
    components = jmvn.StudentT(df, locs, factors @ factors.mT)
    return jmvn.box_log_prob(KEY, jmvn.Mixture(weights, components), lower, upper).value


def build_mixture_parameters(weights, df, lower, upper):
    factors = np.linalg.cholesky([build_equicorrelated_cov(3), GENZ])
    locs = np.array([[0.0, 0, 0], [1, -1, 2]])
    return [np.array(x, float) for x in (weights, df, locs, factors, lower, upper)]


@pytest.mark.parametrize("df", [0.5, 2, 30, 1e6])
def test_student_closed_forms(df):
    def compute_log_prob(lower, upper):
        value, gradient = compute_value_and_gradient(
            build_mixture_parameters([1, 0], [df, 3], lower, upper)
        )
        assert all(np.isfinite(leaf).all() for leaf in gradient)
        return value

    np.testing.assert_allclose(compute_log_prob([-INF] * 3, [0] * 3), np.log(1 / 4), atol=2e-4)
    np.testing.assert_allclose(compute_log_prob([-INF] * 3, [INF] * 3), 0, atol=1e-9)
    tail_log_prob = compute_log_prob([-INF, 30, -INF], [INF] * 3)
    np.testing.assert_allclose(tail_log_prob, stats.t.logsf(30, df), atol=1e-4)


MIXTURE_PARAMETERS = build_mixture_parameters([0.4, 0.6], [2, 7], [0.5, -INF, -1], [INF, 1, 2.5])


def test_mixture_matches_scipy():
    weights, df, locs, factors, lower, upper = MIXTURE_PARAMETERS
    masses = [
        stats.multivariate_t(loc, factor @ factor.T, nu, seed=0).cdf(
            upper, lower_limit=lower, maxpts=100_000
        )
        for nu, loc, factor in zip(df, locs, factors, strict=True)
    ]
    np.testing.assert_allclose(
        np.exp(compute_value_and_gradient(MIXTURE_PARAMETERS)[0]), weights @ masses, rtol=5e-4
    )


@pytest.mark.parametrize("index", range(6), ids=["weight", "df", "loc", "factor", "lower", "upper"])
def test_gradients_match_finite_differences_with_infinite_bounds(index):
    direction = np.random.default_rng(index).standard_normal(MIXTURE_PARAMETERS[index].shape)
    forward, backward = (
        compute_value_and_gradient(
            [
                *MIXTURE_PARAMETERS[:index],
                MIXTURE_PARAMETERS[index] + step * direction,
                *MIXTURE_PARAMETERS[index + 1 :],
            ]
        )[0]
        for step in (1e-6, -1e-6)
    )
    derivative = (compute_value_and_gradient(MIXTURE_PARAMETERS)[1][index] * direction).sum()
    np.testing.assert_allclose(derivative, (forward - backward) / 2e-6, rtol=1e-5)


def test_tilt_converges_for_ill_conditioned_student_t():
    rng, dim = np.random.default_rng(0), 10
    solve = jax.jit(find_minimax_tilt)
    for _ in range(150):
        rotation = np.linalg.qr(rng.standard_normal((dim, dim)))[0]
        factor = np.linalg.cholesky(rotation * np.geomspace(1e-4, 1, dim) @ rotation.T)
        lower = rng.standard_normal(dim) * 10 ** rng.uniform(-1, 1)
        upper = lower + 10 ** rng.uniform(-3, 1.5, dim)
        lower[rng.random(dim) < 0.3], upper[rng.random(dim) < 0.3] = -INF, INF
        df = np.array(10 ** rng.uniform(0, 5))
        tilted = jax.device_get(solve(BoxComponent(np.zeros(dim), factor, df), lower, upper))
        # At the saddle point, the truncated means equal the y that the mean offsets imply.
        unit = tilted.box.unit_factor
        np.testing.assert_allclose(
            unit @ unit.T @ tilted.mean_offset,
            tilted.center + tilted.mean_offset,
            rtol=1e-3,
            atol=1e-3,
        )


def test_traced_float32_batch_gives_nan_only_for_invalid_boxes():
    dist = jmvn.Gaussian(np.float32([[0, 0], [1, 0]]), np.eye(2, dtype=np.float32))
    lower = np.float32([[[20, -INF]], [[0, 40]], [[np.nan, 0]]])
    values = jax.jit(jmvn.box_log_prob)(KEY, dist, lower, jnp.float32(30)).value
    assert values.shape == (3, 2) and values.dtype == np.float32
    np.testing.assert_allclose(values[0], stats.norm.logsf([20, 19]), rtol=1e-6)
    assert np.isnan(values[1:]).all()


@pytest.mark.parametrize(
    ("lower", "upper", "message"),
    [
        ([1, 0], [0, 1], "lower is above upper at index 0"),
        ([0, np.nan], [1, 1], "lower holds NaN"),
        ([0, 0], [1, np.nan], "upper holds NaN"),
        ([0, 1], [1, 1], "lower equals upper at index 1"),
    ],
)
def test_invalid_bounds_raise_with_their_cause(lower, upper, message):
    with pytest.raises(jmvn.InputError, match=message):
        jmvn.box_log_prob(KEY, *pad_problem(0, np.eye(2), lower, upper))


def test_bounds_need_one_entry_for_each_column():
    with pytest.raises(jmvn.InputError, match=r"upper must have shape \(..., 50\)"):
        jmvn.box_log_prob(KEY, build_orthant(2)[0], 0.0, [1.0])
