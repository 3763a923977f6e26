import jax
import numpy as np

from jmvn.foundations.runtime_checks import mask_with_nan_in_place


def test_only_invalid_rows_and_their_derivatives_become_nan():
    for is_valid in np.array([[True, True], [True, False]]):
        value, tangent = jax.jvp(
            lambda x, is_valid=is_valid: mask_with_nan_in_place(2 * x, is_valid),
            [np.ones(2)],
            [np.ones(2)],
        )
        np.testing.assert_array_equal([value, tangent], [np.where(is_valid, 2, np.nan)] * 2)
