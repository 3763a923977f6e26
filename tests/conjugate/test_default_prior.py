import jax
import numpy as np
import pytest
from scipy import optimize, stats
from scipy.linalg import hadamard

import jmvn
from scripts.simulated_tables import SCREENING_DESIGN, simulate_related_rows, simulate_response


def compute_objective(point, scatter, row_count):
    """The objective as the manual states it."""
    log_ridges, dim = point[:-1], len(scatter)
    ridged = scatter + np.diag(np.exp(log_ridges))
    evidence = (2 * dim - 1) * log_ridges - np.linalg.slogdet(ridged)[1]
    evidence += (dim + row_count - 2) * np.log(np.diag(np.linalg.inv(ridged)))
    penalty = 5 * np.log1p((log_ridges - point[-1]) ** 2 / 20) + np.log1p(np.exp(-3 - log_ridges))
    return (evidence - penalty).sum() / 2


def compute_slopes(rows):
    cov = np.asarray(jmvn.posterior(rows).scale, float)
    return np.linalg.solve(cov[:-1, :-1], cov[:-1, -1])


@pytest.mark.parametrize("shape", [(25, 3), (12, 8), (6, 10)])
def test_ridges_maximize_the_documented_objective(shape):
    (row_count, dim), x = shape, simulate_related_rows(np.random.default_rng(0), *shape)
    scatter = (row_count - 1) * np.corrcoef(x.T)
    searches = [
        optimize.minimize(
            lambda point: -compute_objective(point, scatter, row_count),
            np.full(dim + 1, start),
            jac="3-point",
        )
        for start in (-3.0, 0.0, 3.0)
    ]
    posterior = jmvn.posterior(x)
    ridges = np.diag(posterior.scale) / x.var(0, ddof=1) - (row_count - 1)
    best = min(searches, key=lambda search: search.fun)
    np.testing.assert_allclose(np.log(ridges), best.x[:-1], atol=1e-3)
    assert posterior.df == dim + row_count - 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("design", [SCREENING_DESIGN, hadamard(16)[:, 1:8]], ids=["12", "16"])
def test_orthogonal_design_slopes_match_least_squares(design, dtype):
    rows = simulate_response(np.random.default_rng(0), design)
    expected = np.linalg.lstsq(design, rows[:, -1])[0]
    np.testing.assert_allclose(compute_slopes(rows.astype(dtype))[:3], expected[:3], rtol=0.1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exactly_collinear_columns_keep_their_relation_and_their_scale(dtype):
    x = simulate_related_rows(np.random.default_rng(0), 25, 3).astype(dtype)
    x[:, 2] = x[:, 0] + 2 * x[:, 1]
    predictive = jmvn.predictive(jmvn.posterior(x))
    conditional = jmvn.conditional(predictive, [0, 1], [0.3, 0.2])
    assert conditional.mean[0] == pytest.approx(0.7, abs=1e-3)
    assert conditional.cov[0, 0] < 1e-4 * x[:, 2].var()
    # The classical interval for one column alone.
    expected = x.mean(0) + stats.t.ppf(0.95, 24) * x.std(0, ddof=1) * np.sqrt(1 + 1 / 25)
    np.testing.assert_allclose(jmvn.quantile(predictive, 0.95), expected, rtol=0.03)


def test_a_duplicated_column_leaves_the_other_ridges_near_their_values():
    x = simulate_related_rows(np.random.default_rng(1), 12, 7)
    duplicated = np.column_stack([x, 1.8 * x[:, 0] + 32])
    before, after = (
        np.diag(jmvn.posterior(rows).scale)[1:7] / x[:, 1:].var(0, ddof=1) - 11
        for rows in (x, duplicated)
    )
    assert abs(np.log(after / before)).max() < 1


def test_float32_agrees_with_float64_on_a_long_table():
    correlation = 0.9 ** abs(np.arange(3)[:, None] - np.arange(3))

    def compute_scale(dtype):
        summary = jmvn.Summary(dtype(1e6), np.zeros(3, dtype), (1e6 * correlation).astype(dtype))
        return jmvn.posterior(summary).scale

    np.testing.assert_allclose(compute_scale(np.float32), compute_scale(np.float64), rtol=1e-4)


def test_hessian_matches_finite_differences_at_repeated_eigenvalues():
    direction = np.diag([1.0, -2.0, 0.5]) + 0.3

    def compute_variance(step):
        scatter = 19 * (0.4 * np.eye(3) + 0.6) + step * direction
        return jmvn.predictive(jmvn.posterior(jmvn.Summary(20.0, np.zeros(3), scatter))).cov[0, 0]

    values = np.array([compute_variance(0.02 * step) for step in range(-2, 3)])
    difference = values @ [-1, 16, -30, 16, -1] / (12 * 0.02**2)
    assert jax.jit(jax.hessian(compute_variance))(0.0) == pytest.approx(float(difference), rel=1e-5)


def test_gradient_is_exact_with_ridges_on_their_bound():
    x = simulate_related_rows(np.random.default_rng(0), 25, 3)
    x[:, 1] = 2 * x[:, 0]

    def compute_variance(weight):
        summary = jmvn.summarize(x, 1 + weight * (np.arange(25) % 3))
        return jmvn.posterior(summary).scale[2, 2]

    difference = (compute_variance(0.101) - compute_variance(0.099)) / 0.002
    assert jax.grad(compute_variance)(0.1) == pytest.approx(float(difference), rel=1e-4)
