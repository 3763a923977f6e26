import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy import stats

import jmvn
from jmvn import Gaussian, InputError, Proposal, diagnose, expectation, metropolis, run_chains

KEY = jax.random.key(0)
DRAWS = 20_000


def compute_z_scores(draws, expected):
    """How many standard errors each mean of the draws lies from its expected value."""
    estimate = expectation(np.asarray(draws, float))
    assert np.isfinite(estimate.error).all()
    return abs(estimate.value - expected) / estimate.error


def gaussian_log_prob(mean, whitener, x):
    return -jnp.square(whitener @ (x - mean)).sum() / 2


def normal_log_prob(x):
    return -jnp.square(x).sum() / 2


def beta_log_prob(p):
    return jnp.log(p) + jnp.log(1 - p)


def gamma_log_prob(x):
    return 2 * jnp.log(x) - x


@pytest.mark.parametrize("rotated", [False, True])
def test_the_default_recovers_scales_from_a_hundredth_to_a_hundred(rotated):
    axes = stats.ortho_group.rvs(10, random_state=0) if rotated else np.eye(10)
    mean, whitener = np.arange(10.0), np.linalg.inv(axes * np.logspace(-2, 2, 10))
    kernel = metropolis(Partial(gaussian_log_prob, mean, whitener))
    chains = run_chains(KEY, kernel, draws=DRAWS, init=np.zeros(10))
    whitened = (np.asarray(chains.draws) - mean) @ whitener.T
    assert diagnose(chains.draws).rhat.max() < 1.01
    assert diagnose(whitened).ess_bulk.min() > 1500  # an optimal walk gets 0.3 / d per draw: 2400
    assert compute_z_scores(whitened, 0).max() < 4 and compute_z_scores(whitened**2, 1).max() < 4
    assert abs(chains.acceptance_rate - 0.255).max() < 0.04


@pytest.mark.parametrize(
    "location, scale", [(1e9, 1e8), (-1e12, 1e11), (1e9, 1e4), (1e15, 1e13), (1e4, 0.02)]
)
def test_float32_moves_a_coordinate_whose_spacing_exceeds_the_initial_step(location, scale):
    mean, sd = np.float32([0, 0, location]), np.float32([1, 1, scale])
    with jax.enable_x64(False):
        kernel = metropolis(Partial(gaussian_log_prob, mean, np.diag(1 / sd)))
        draws = run_chains(KEY, kernel, draws=DRAWS, init=mean).draws
    whitened = (np.asarray(draws, float) - mean) / sd
    assert diagnose(whitened).ess_bulk.min() > 4000  # an optimal walk gets about 7500
    assert compute_z_scores(whitened, 0).max() < 4 and compute_z_scores(whitened**2, 1).max() < 4


def test_nan_outside_the_support_is_rejected_and_a_start_there_is_an_error():
    chains = run_chains(KEY, metropolis(beta_log_prob), draws=DRAWS, init=0.5)
    assert chains.draws.min() > 0 and chains.draws.max() < 1
    assert compute_z_scores(chains.draws, 0.5) < 4 and compute_z_scores(chains.draws**2, 0.3) < 4
    moved = (np.diff(chains.draws) != 0).mean(1)
    np.testing.assert_allclose(chains.acceptance_rate, moved, atol=1 / DRAWS)
    for start in (-0.1, 0.0, np.nan):
        with pytest.raises(InputError, match="support"):
            run_chains(KEY, metropolis(beta_log_prob), draws=DRAWS, init=start)


def test_a_traced_invalid_start_invalidates_only_its_own_chain():
    @jax.jit
    def run_tempered(power, starts):
        kernel = metropolis(lambda p: power * beta_log_prob(p))
        return run_chains(KEY, kernel, draws=400, warmup=800, init=starts)

    chains = run_tempered(1.0, jnp.array([0.5, jnp.nan, -0.01, 0.2]))
    assert chains.valid.tolist() == [True, False, False, True]
    assert np.isnan(chains.draws[1:3]).all()
    assert (abs(chains.acceptance_rate[chains.valid] - 0.44) < 0.15).all()


def test_the_hastings_correction_is_applied_and_needed():
    def propose_scaled(key, x):
        return x * jnp.exp(jax.random.normal(key))

    def proposal_log_prob(proposed, x):
        return -(jnp.log(proposed / x) ** 2) / 2 - jnp.log(proposed)

    def sample_draws(proposal):
        return run_chains(
            KEY, metropolis(gamma_log_prob, proposal), draws=DRAWS, warmup=0, init=3.0
        ).draws

    assert compute_z_scores(sample_draws(Proposal(propose_scaled, proposal_log_prob)), 3) < 4
    assert compute_z_scores(sample_draws(Proposal(propose_scaled, symmetric=True)), 3) > 20


def test_an_independence_proposal_is_corrected():
    mixture = jmvn.Mixture([0.7, 0.3], Gaussian([[1.0], [5.0]], [[9.0]]))
    draws = run_chains(
        KEY, metropolis(gamma_log_prob, mixture), draws=DRAWS, warmup=0, init=3.0
    ).draws
    assert compute_z_scores(draws, 3) < 4 and compute_z_scores(draws**2, 12) < 4


def test_a_discrete_state():
    def propose_neighbor(key, count):
        return count + 2 * jax.random.bernoulli(key) - 1

    kernel = metropolis(
        lambda count: jax.scipy.stats.poisson.logpmf(count, 2.0),
        Proposal(propose_neighbor, symmetric=True),
    )
    draws = run_chains(KEY, kernel, draws=DRAWS, warmup=0, init=2).draws
    assert draws.dtype.kind == "i" and draws.min() == 0
    assert compute_z_scores(draws, 2) < 4 and compute_z_scores(draws == 0, np.exp(-2)) < 4


def test_a_fixed_walk_accepts_at_the_known_rate():
    chains = run_chains(
        KEY, metropolis(normal_log_prob, Proposal.random_walk(4.0)), draws=DRAWS, warmup=0, init=0.0
    )
    assert compute_z_scores(np.diff(chains.draws, prepend=0) != 0, 2 / np.pi * np.arctan(2 / 2)) < 4


def test_a_fixed_walk_steps_with_its_covariance_over_a_pytree():
    cov = np.array([[1.0, 0.8], [0.8, 2.0]])
    kernel = metropolis(lambda state: 0.0, Proposal.random_walk(cov))
    init = {"a": 0.0, "b": [np.zeros((1, 1))]}
    draws = run_chains(KEY, kernel, draws=DRAWS, warmup=0, init=init).draws
    a, b = (np.diff(x, prepend=0) for x in (draws["a"], draws["b"][0][..., 0, 0]))
    assert (
        max(compute_z_scores(a * a, 1), compute_z_scores(a * b, 0.8), compute_z_scores(b * b, 2))
        < 4
    )


def sum_many_terms(x):
    return -sum(jnp.square(x - shift).sum() for shift in range(50))


@pytest.mark.parametrize(
    "log_prob, expected",
    [
        (Partial(gaussian_log_prob, np.zeros(32), np.eye(32)), 4),
        (sum_many_terms, 1),
        (jax.jit(sum_many_terms), 1),
    ],
    ids=["short", "long", "long and jitted"],
)
def test_only_a_short_log_prob_is_unrolled(log_prob, expected):
    kernel = metropolis(log_prob)
    assert kernel.unroll(jax.eval_shape(kernel.start, KEY, jnp.zeros(32))) == expected


@pytest.fixture(scope="module")
def short_run():
    def run_gaussian(mean, **options):
        return run_chains(KEY, metropolis(Gaussian(mean, np.eye(2)).log_prob), **options)

    return run_gaussian, run_gaussian([0.0, 0.0], draws=200, warmup=200)


def test_resuming_or_running_in_stages_equals_one_run_and_tuning_is_frozen(short_run):
    run, full_run = short_run
    first = run([0.0, 0.0], draws=100, warmup=200, progress=True)
    second = run([0.0, 0.0], draws=100, init=first)
    np.testing.assert_allclose(np.hstack([first.draws, second.draws]), full_run.draws, atol=1e-9)
    np.testing.assert_allclose(second.acceptance_rate, full_run.acceptance_rate)
    np.testing.assert_array_equal(first.state.tuning.value.factor, second.state.tuning.value.factor)
    # A log-density cached from the old target would hold these chains where they are.
    assert (run([20.0, 0.0], draws=100, init=first).draws[:, -1, 0] > 10).all()


def test_a_distribution_with_new_values_is_not_compiled_again(short_run, caplog):
    with jax.log_compiles():
        chains = short_run[0]([50.0, 0.0], draws=200, warmup=200)
    assert not caplog.records
    assert abs(chains.draws[..., 0].mean() - 50) < 1


@pytest.mark.parametrize(
    "log_prob_and_init",
    [
        lambda a: (lambda x: normal_log_prob(x - a), 0.0),
        lambda a: (normal_log_prob, a),
        lambda a: (lambda x: 0.0, a),
        lambda a: (Gaussian(a[None], [[1.0]]).log_prob, [0.0]),
    ],
)
@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd])
def test_a_pathwise_gradient_raises(log_prob_and_init, derivative):
    def compute_mean(a):
        log_prob, init = log_prob_and_init(a)
        return run_chains(KEY, metropolis(log_prob), draws=5, warmup=0, init=init).draws.mean()

    with pytest.raises(InputError, match="draw_sensitivity"):
        jax.eval_shape(derivative(compute_mean), 1.0)


def build_symmetric(propose):
    return Proposal(propose, symmetric=True)


@pytest.mark.parametrize(
    "kernel, init, message",
    [
        (lambda: metropolis(normal_log_prob), None, "needs init"),
        (lambda: metropolis(normal_log_prob), [0, 0], "floats"),
        (lambda: metropolis(normal_log_prob), np.zeros(4), "could be one point"),
        (lambda: metropolis(jnp.square), np.zeros(3), "one number"),
        (lambda: metropolis(3.0), 0.0, "log_prob must be a function"),
        (lambda: metropolis(normal_log_prob, lambda key, x: x), 0.0, "Wrap a function"),
        (lambda: metropolis(normal_log_prob, Proposal(lambda key, x: x)), 0.0, "Hastings"),
        (lambda: metropolis(normal_log_prob, Proposal(max, max, symmetric=True)), 0.0, "not both"),
        (
            lambda: metropolis(normal_log_prob, build_symmetric(lambda key, x: x + 0.5)),
            0,
            "propose must",
        ),
        (
            lambda: metropolis(normal_log_prob, build_symmetric(lambda key, x: x[None])),
            0.0,
            "propose must",
        ),
        (lambda: metropolis(normal_log_prob, Proposal.random_walk(-1.0)), 0.0, "positive"),
        (
            lambda: metropolis(normal_log_prob, Proposal.random_walk(np.eye(2))),
            0.0,
            "2 coordinates",
        ),
        (
            lambda: metropolis(normal_log_prob, Gaussian([0.0, 0.0], np.eye(2))),
            0.0,
            "2 coordinates",
        ),
        (lambda: metropolis(normal_log_prob, only=2), np.zeros(2), "only holds 2"),
        (lambda: metropolis(normal_log_prob, only="b"), {"a": 0.0}, "entries are"),
    ],
)
def test_invalid_input_raises(kernel, init, message):
    with pytest.raises(InputError, match=message):
        run_chains(KEY, kernel(), draws=10, init=init)
