import jax.numpy as jnp
import numpy as np

from jmvn.foundations.elementary import compute_reduced_sine, fast_log


def test_elementary_functions_match_numpy():
    x = np.geomspace(1e-300, 1e300, 999)
    np.testing.assert_allclose(fast_log(jnp.asarray(x)), np.log(x), rtol=1e-14, atol=1e-15)
    angles = np.linspace(-np.pi / 2, np.pi / 2, 999)
    np.testing.assert_allclose(
        compute_reduced_sine(jnp.asarray(angles)), np.sin(angles), atol=1e-13
    )
