import jax
import jax.numpy as jnp
import numpy as np

from jmvn.foundations.chunking import fill_blocks


def test_overlapping_row_has_the_derivative_of_the_later_block():
    def fill_rows(scale):
        return fill_blocks(lambda start, size: jnp.full(size, scale**2 * (start + 1)), 10, 4)

    block_offsets = np.array([1, 1, 1, 1, 5, 5, 7, 7, 7, 7])
    np.testing.assert_array_equal(fill_rows(3.0), 9 * block_offsets)
    np.testing.assert_array_equal(jax.jacrev(fill_rows)(3.0), 6 * block_offsets)
    np.testing.assert_array_equal(jax.hessian(fill_rows)(3.0), 2 * block_offsets)
