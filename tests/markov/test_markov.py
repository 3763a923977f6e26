import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import chisquare

from jmvn import InputError, markov

ERGODIC = np.array([[0.9, 0.075, 0.025], [0.15, 0.8, 0.05], [0.25, 0.25, 0.5]])
CYCLIC = np.roll(np.eye(3), 1, axis=1)
TRANSIENT = np.array([[0.5, 0.5, 0.0], [0.0, 0.0, 1.0], [0.0, 1.0, 0.0]])
TWO_CLOSED_CLASSES = np.array([[1.0, 0.0, 0.0], [0.5, 0.0, 0.5], [0.0, 0.0, 1.0]])
KEY = jax.random.key(0)


def test_evolve_matches_matrix_powers():
    np.testing.assert_allclose(markov.evolve([0, 1, 0], ERGODIC, 1), [0.15, 0.8, 0.05])
    steps = np.arange(12)
    expected = [np.linalg.matrix_power(ERGODIC, k)[1] for k in steps]
    np.testing.assert_allclose(markov.evolve([0, 1, 0], ERGODIC, steps), expected, atol=1e-14)
    traced = jax.jit(lambda steps: markov.evolve([0, 1, 0], ERGODIC, steps))
    np.testing.assert_allclose(traced(steps), expected, atol=1e-14)


def test_evolve_does_not_drift_in_float32():
    with jax.enable_x64(False):
        actual = markov.evolve([0, 1, 0], ERGODIC, 10**15)
    np.testing.assert_allclose(actual, [0.625, 0.3125, 0.0625], rtol=1e-5)


@pytest.mark.parametrize(
    "P, expected, irreducible, period, reversible",
    [
        (ERGODIC, [0.625, 0.3125, 0.0625], True, 1, True),
        (CYCLIC, [1 / 3] * 3, True, 3, False),
        ((CYCLIC + np.eye(3)) / 2, [1 / 3] * 3, True, 1, False),
        (TRANSIENT, [0, 0.5, 0.5], False, 2, True),
    ],
)
def test_stationary_distribution_and_structure(P, expected, irreducible, period, reversible):
    np.testing.assert_allclose(markov.stationary(P), expected, atol=1e-15)
    assert markov.is_irreducible(P) == irreducible
    assert markov.period(P) == period
    assert markov.is_reversible(P) == reversible
    second = np.sort(abs(np.linalg.eigvals(P)))[-2]
    np.testing.assert_allclose(markov.spectral_gap(P), 1 - second, atol=1e-12)


@pytest.mark.parametrize("short_length, long_length", [(4, 6), (3, 7), (5, 5), (2, 8)])
def test_period_of_two_cycles_is_their_gcd(short_length, long_length):
    P = np.zeros((9, 9))
    for loop in ([0, *range(1, short_length)], [0, *range(short_length, 9)]):
        P[loop, np.roll(loop, -1)] = 1
    assert markov.period(P / P.sum(1, keepdims=True)) == np.gcd(short_length, long_length)


def test_tiny_probabilities_keep_relative_precision():
    up, down = 0.5, 5e-7
    P = np.diag(np.full(59, up), 1) + np.diag(np.full(59, down), -1)
    expected = (down / up) ** np.arange(59.0, -1, -1)  # spans more than float64 can
    actual = markov.stationary(P + np.diag(1 - P.sum(1)))
    np.testing.assert_allclose(actual, expected / expected.sum(), rtol=1e-12, atol=1e-300)


def test_stationary_gradient_is_exact_for_a_periodic_chain():
    def compute_first_probability(self_transition):
        return markov.stationary(
            CYCLIC + self_transition * np.array([[1, -1, 0], [0, 0, 0], [0, 0, 0]])
        )[0]

    # The first state's probability is 1 / (3 − 2·self_transition).
    np.testing.assert_allclose(jax.jit(jax.grad(compute_first_probability))(0.0), 2 / 9)


def test_several_stationary_distributions_are_reported():
    for query in (markov.stationary, markov.period, markov.is_reversible):
        with pytest.raises(InputError, match="several stationary"):
            query(TWO_CLOSED_CLASSES)
    assert not markov.is_irreducible(TWO_CLOSED_CLASSES)
    assert markov.spectral_gap(TWO_CLOSED_CLASSES) < 1e-14
    assert markov.is_reversible(TWO_CLOSED_CLASSES, [0.3, 0.0, 0.7])
    actual = jax.vmap(markov.stationary)(jnp.stack([TWO_CLOSED_CLASSES, ERGODIC, 2 * ERGODIC]))
    np.testing.assert_array_equal(np.isnan(actual).all(1), [True, False, True])


def test_simulated_transitions_match_the_matrix():
    P = np.array([[0.2, 0.8, 0.0], [0.0, 0.3, 0.7], [0.5, 0.0, 0.5]])
    paths = np.asarray(markov.simulate(KEY, P, [0, 2], 70_001))
    assert paths.shape == (2, 70_002) and paths[:, 0].tolist() == [0, 2]
    counts = np.zeros((3, 3))
    np.add.at(counts, (paths[:, :-1], paths[:, 1:]), 1)
    assert not counts[P == 0].any()
    expected = counts.sum(1, keepdims=True) * P
    assert chisquare(counts[P > 0], expected[P > 0], ddof=2).pvalue > 1e-3


@pytest.mark.parametrize("target", [[1.0, 5.0, 2.0], [0.0, 5.0, 2.0]])
def test_metropolis_balances_its_target_under_an_asymmetric_proposal(target):
    proposal = np.array([[0.1, 0.7, 0.2], [0.1, 0.1, 0.8], [0.6, 0.3, 0.1]])
    P, target = markov.metropolis(target, proposal), np.array(target) / sum(target)
    np.testing.assert_allclose(target @ P, target, atol=1e-15)
    np.testing.assert_allclose(P[1, 2], 0.8 * min(1, 2 * 0.3 / (5 * 0.8)))
    assert markov.is_reversible(P, target)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: markov.stationary(ERGODIC.T), "Row 0 of P does not sum to 1"),
        (lambda: markov.stationary(2 * CYCLIC - ERGODIC), "negative"),
        (lambda: markov.is_irreducible(ERGODIC * np.nan), "NaN"),
        (lambda: markov.stationary(ERGODIC[:2]), "square"),
        (lambda: markov.evolve([0, 2, 0], ERGODIC, 1), "p0"),
        (lambda: markov.evolve([0, 1], ERGODIC, 1), "p0"),
        (lambda: markov.evolve([0, 1, 0], ERGODIC, -1), "negative"),
        (lambda: markov.evolve([0, 1, 0], ERGODIC, 1.5), "must be integers"),
        (lambda: markov.simulate(KEY, ERGODIC, 3, 5), "from 0 to 2"),
        (lambda: markov.simulate(KEY, ERGODIC, [0.5, 0.5, 0.0], 5), "evolve"),
        (lambda: markov.metropolis([0.0, 0.0, 0.0], ERGODIC), "not all zero"),
        (lambda: jax.grad(lambda P: 1.0 * markov.simulate(KEY, P, 0, 5)[-1])(ERGODIC), "biased"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(InputError, match=message):
        call()
