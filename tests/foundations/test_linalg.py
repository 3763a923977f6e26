import jax
import numpy as np
import pytest

from jmvn.foundations.linalg import invert_lower, triangularize


@pytest.mark.parametrize("dim", [1, 2, 5, 37])
def test_inverse_and_triangularization(dim):
    factor = np.random.default_rng(dim).standard_normal((2, dim, dim + 3))
    cholesky_factor = np.linalg.cholesky(factor @ factor.mT)
    np.testing.assert_allclose(jax.jit(triangularize)(factor), cholesky_factor, atol=1e-10)
    np.testing.assert_allclose(
        jax.jit(invert_lower)(cholesky_factor), np.linalg.inv(cholesky_factor), atol=1e-10
    )
