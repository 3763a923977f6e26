"""The Threefry-2x32 hash of `jax.random`, unrolled, which is many times faster on a CPU."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


@jax.jit
def hash_threefry(key: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """Hash two words of counter under two words of key (Salmon et al. 2011)."""
    schedule = [key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA)]
    left, right = jnp.broadcast_arrays(left + schedule[0], right + schedule[1])
    for group in range(1, 6):
        for shift in _ROTATIONS[(group - 1) % 2]:
            left = lax.add(left, right)
            high = lax.shift_left(right, np.uint32(shift))
            low = lax.shift_right_logical(right, np.uint32(32 - shift))
            right = lax.bitwise_xor(lax.bitwise_or(high, low), left)
        left = left + schedule[group % 3]
        right = right + (schedule[(group + 1) % 3] + np.uint32(group))
    return left, right
