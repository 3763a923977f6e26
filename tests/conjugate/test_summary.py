import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import jmvn


def simulate_rows(row_count, dim, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((row_count, dim)) @ rng.standard_normal((dim, dim))


@settings(max_examples=20)
@given(seed=st.integers(0, 10**6))
def test_merge_is_order_independent_and_ignores_zero_weight_rows(seed):
    rng = np.random.default_rng(seed)
    x, batch = 1e6 + simulate_rows(12, 3, seed), rng.integers(0, 3, 12)
    a, b, c, empty = (
        jmvn.summarize(np.where(batch[:, None] == k, x, np.nan), batch == k) for k in range(4)
    )
    for merged in (
        jmvn.merge(jmvn.merge(a, empty), jmvn.merge(b, c)),
        jmvn.merge(jmvn.merge(jmvn.merge(empty, c), a), b),
    ):
        np.testing.assert_allclose(merged.mean, x.mean(0), rtol=1e-14)
        np.testing.assert_allclose(merged.scatter, 11 * np.cov(x.T), atol=1e-7)


def test_weights_are_frequencies_across_blocks():
    x, weights = simulate_rows(100_003, 3), np.arange(100_003) % 3
    np.testing.assert_allclose(
        jmvn.summarize(x, weights).scatter / (weights.sum() - 1), np.cov(x.T, fweights=weights)
    )


def test_large_offsets_lose_no_precision_in_float32():
    with jax.enable_x64(False):
        assert jmvn.summarize(np.float32([[9999], [10000], [10001]])).scatter == 2
        assert jmvn.summarize(1e8 + np.array([[1.0], [2.0], [3.0]])).scatter == 2
