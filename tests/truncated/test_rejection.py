import jax
import numpy as np
import pytest

import jmvn
from jmvn.truncated import rejection
from tests.truncated import box_problems as problems
from tests.truncated.box_problems import INF, assert_same_deciles, pad_problem

KEY = jax.random.key(0)
DRAW_COUNT = 10_000


def sample_within_bounds(dist, lower, upper):
    draws = np.asarray(jmvn.sample_box(KEY, dist, lower, upper, DRAW_COUNT))
    assert ((lower <= draws) & (draws <= upper)).all()
    return draws


def assert_mean_close(terms, expected):
    assert (abs(terms.mean(0) - expected) < 4 * terms.std(0) / len(terms) ** 0.5).all()


def test_published_moments():
    mean = np.array([-0.1516343, -0.3881151])
    offsets = sample_within_bounds(*problems.build_skewed_pair())[:, :2] - mean
    assert_mean_close(offsets, 0)
    cov = [[0.1630439, 0.1613371], [0.1613371, 0.6062505]]
    assert_mean_close(offsets[:, :, None] * offsets[:, None], cov)


@pytest.mark.parametrize(
    "problem",
    [
        lambda: problems.build_botev_problem(50),
        lambda: pad_problem(0, problems.build_autoregressive_cov(32, 0.9), 1, 3),
    ],
    ids=["Botev", "autoregressive"],
)
def test_mean_matches_the_log_probability_gradient(problem):
    dist, lower, upper = problem()
    # Moving the mean along Σ·1 changes the log-probability at the rate E[Σx], less the mean's.
    step = 1e-3 * dist.cov.sum(0)
    forward, backward = (
        jmvn.box_log_prob(KEY, dist, lower - shift, upper - shift).value for shift in (step, -step)
    )
    assert_mean_close(sample_within_bounds(dist, lower, upper).sum(-1), (forward - backward) / 2e-3)


def test_draws_match_gibbs_draws_within_a_tolerance():
    mean, cov = problems.get_mean_posterior()
    chains = jmvn.run_chains(KEY, jmvn.gibbs(jmvn.Gaussian(mean, cov)), draws=25_000, thin=40)
    selection = jmvn.within(chains.draws, [0], [78.0], 0.3)
    assert abs(selection.rate - 0.3161) < 4 * (0.3161 * 0.6839 / 100_000) ** 0.5
    draws = sample_within_bounds(*pad_problem(mean, cov, [77.7, -INF, -INF], [78.3, INF, INF]))
    assert_same_deciles(draws[:, :3], np.asarray(selection.accepted))


def test_batch_of_student_mixtures_matches_naive_rejection():
    dist, lower, upper = problems.build_separated_mixture()
    lowers = np.stack([lower, lower - 1])
    draws = jmvn.sample_box(KEY, dist, lowers, upper, (2, 2 * DRAW_COUNT))
    assert draws.shape == (2, 2 * DRAW_COUNT, 2, 5)
    for index, lower in enumerate(lowers):
        assert_same_deciles(
            draws[:, :, index], problems.sample_by_naive_rejection(dist, lower, upper)
        )


def test_too_many_rejections_raise_convergence_error(monkeypatch):
    # Reaching the default limit takes hundreds of columns.
    monkeypatch.setattr(rejection, "_MAX_PROPOSALS_PER_DRAW", 1)
    with pytest.raises(jmvn.ConvergenceError, match="gibbs"):
        jmvn.sample_box(
            KEY, *pad_problem(0, problems.build_autoregressive_cov(32, 0.9), 1, 3), 1000
        )


def test_reversed_bounds_raise():
    with pytest.raises(jmvn.InputError, match="lower is above upper at index 0"):
        sample_within_bounds(*pad_problem(0, np.eye(2), [1, 0], [0, 1]))


def test_gradient_through_rejection_raises():
    dist, lower, upper = problems.build_skewed_pair()
    with pytest.raises(jmvn.InputError, match="rejection sampling would be biased"):
        jax.grad(lambda lower: jmvn.sample_box(KEY, dist, lower, upper, DRAW_COUNT).sum())(lower)
