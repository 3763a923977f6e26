import jax
import numpy as np
import pytest

import jmvn
from tests.truncated import box_problems as problems
from tests.truncated.box_problems import (
    DIM,
    INF,
    assert_same_deciles,
    build_autoregressive_cov,
    pad_problem,
)

KEY = jax.random.key(0)


def sample_box(dist, lower, upper, init):
    kernel = jmvn.gibbs(dist, lower=lower, upper=upper)
    chains = jmvn.run_chains(KEY, kernel, draws=1500, warmup=0, init=np.full(DIM, init))
    draws = np.asarray(chains.draws)[:, 100:]
    assert ((lower <= draws) & (draws <= upper)).all()
    return draws


def compute_min_ess(draws):
    diagnostics = jmvn.diagnose(draws)
    return float(min(diagnostics.ess_bulk.min(), diagnostics.ess_tail.min()))


def test_draws_match_rejection_sampling_with_every_column_bounded():
    cov = build_autoregressive_cov(DIM, 0.97)
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(DIM), cov, 100_000)
    draws = sample_box(*pad_problem(0, cov, -0.5, 2), init=0.0)
    assert_same_deciles(draws, rows[((rows > -0.5) & (rows < 2)).all(-1)], compute_min_ess(draws))


@pytest.mark.parametrize(
    ("cov", "lower", "upper"),
    [
        (build_autoregressive_cov(DIM, 0.9), 1, 3),
        (build_autoregressive_cov(DIM, 0.9999), 1, 3),
        (problems.build_equicorrelated_cov(DIM, 0.999), 0, INF),
        (build_autoregressive_cov(DIM, 0.99), [2 - 1e-9, *[-INF] * 49], [2 + 1e-9, *[INF] * 49]),
    ],
    ids=["0.9", "0.9999", "orthant", "narrow interval"],
)
def test_strong_correlations_mix_well(cov, lower, upper):
    draws = sample_box(*pad_problem(0, cov, lower, upper), init=2.0)
    assert compute_min_ess(draws) > 0.1 * draws[..., 0].size


@pytest.mark.parametrize("init", [0.0, np.nan])
def test_an_init_outside_the_box_is_an_error(init):
    with pytest.raises(jmvn.InputError, match="init lies inside the box"):
        sample_box(*pad_problem(0, np.eye(DIM), 1, 3), init=init)


def test_reversed_bounds_are_an_error():
    with pytest.raises(jmvn.InputError, match="lower is above upper at index 1"):
        sample_box(*pad_problem(0, np.eye(2), [0, 1], [1, 0]), init=0.5)


@pytest.mark.parametrize("weights", [None, (1.0, 0.0, 0.0)], ids=["both", "one"])
def test_distant_student_t_components_are_visited_by_their_truncated_weights(weights):
    dist, lower, upper = problems.build_separated_mixture()
    dist = dist if weights is None else jmvn.Mixture(weights, dist.components)
    kernel = jmvn.gibbs(dist, lower=lower, upper=upper)
    draws = np.asarray(jmvn.run_chains(KEY, kernel, draws=10_000, warmup=0).draws)
    min_ess = compute_min_ess(draws)
    assert min_ess > 0.2 * draws[..., 0].size
    assert_same_deciles(draws, problems.sample_by_naive_rejection(dist, lower, upper), min_ess)
