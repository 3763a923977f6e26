"""A counter-based stream of random numbers.

A number depends only on the key and on its (step, chain index, element index). So noise can be
generated in blocks of any size, on any device, and a chain's numbers do not depend on the blocks.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jmvn.foundations.chunking import prevent_fusion
from jmvn.foundations.errors import InputError
from jmvn.foundations.noise.requests import Keys, Normal, Uniform
from jmvn.foundations.noise.threefry import hash_threefry
from jmvn.foundations.pytree import pytree

# Arbitrary words (digits of π) that separate these streams from the key's use in `jax.random`.
_SALT = np.array([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], np.uint32)
_VECTOR_LENGTH = 32  # XLA vectorizes a loop only if it divides equally among the threads

_Range = tuple[Array | int, int]  # (start, length)


@pytree
class RandomStream:
    """A source of random numbers, addressed by step and chain index."""

    words: Array

    @staticmethod
    def from_key(key: Array) -> "RandomStream":
        """The stream of any one JAX key, typed or raw."""
        # A raw key need not be of the default implementation, as `key_data` would require.
        is_raw = getattr(key, "shape", None) in ((2,), (4,)) and key.dtype == np.uint32
        try:
            data = key if is_raw else jax.random.key_data(key)
        except (TypeError, ValueError):
            data = None
        if data is None or data.ndim != 1:
            raise InputError(
                "key must be one JAX key, such as jax.random.key(0). Use vmap for many."
            )
        words = jnp.pad(data, (0, 4 - data.size)) ^ _SALT
        return RandomStream(jnp.stack(hash_threefry(words[:2], words[2], words[3])))

    def fold_in(self, label: Array | int) -> "RandomStream":
        """An independent stream for each integer label."""
        return RandomStream(jnp.stack(hash_threefry(self.words, _as_uint32(label), _as_uint32(0))))

    def draw(self, requests: Any, step: Array | int = 0) -> Any:
        """Fill a pytree of requests. Each `step` gives independent numbers."""
        return jax.tree.map(lambda leaf: leaf[0, 0], self.draw_grid(requests, (step, 1), (0, 1)))

    def draw_grid(self, requests: Any, steps: _Range, chains: _Range) -> Any:
        """Fill requests with two leading axes, for the ranges `steps` and `chains`."""
        leaves, structure = jax.tree.flatten(requests)
        # Request i uses a related key; Threefry is designed for that.
        keys = [self.words + np.array([0, i + 1], np.uint32) for i in range(len(leaves))]
        return jax.tree.unflatten(
            structure,
            [_fill_request(*pair, steps, chains) for pair in zip(keys, leaves, strict=True)],
        )


def _fill_request(
    key: Array, request: Normal | Uniform | Keys, steps: _Range, chains: _Range
) -> Array:
    size = math.prod(request.shape)
    pair_count = size if isinstance(request, Keys) else (size + 1) // 2
    pairs_per_step = chains[1] * pair_count
    counter_count = steps[1] * pairs_per_step
    shape = (steps[1], chains[1], *request.shape)
    run_unfused = prevent_fusion if counter_count > 256 else lambda compute: compute()

    def hash_counters() -> tuple[Array, Array]:
        index = lax.iota(jnp.uint32, counter_count + -counter_count % _VECTOR_LENGTH)
        step, offset = (
            divmod(index, np.uint32(max(pairs_per_step, 1))) if steps[1] > 1 else (0, index)
        )
        return hash_threefry(
            key, offset + _as_uint32(chains[0]) * pair_count, step + _as_uint32(steps[0])
        )

    bits = run_unfused(hash_counters)
    if isinstance(request, Keys):
        data = jnp.stack(bits, -1)[:counter_count].reshape(*shape, 2)
        return jax.random.wrap_key_data(data, impl="threefry2x32")
    pairs = run_unfused(lambda: request.transform_bits(*bits))[:, :counter_count]
    pairs = jnp.moveaxis(pairs.reshape(2, *shape[:2], pair_count), 0, 2)
    return pairs.reshape(*shape[:2], 2 * pair_count)[..., :size].reshape(shape)


def _as_uint32(value: Array | int) -> Array:
    return jnp.asarray(np.uint32(value) if isinstance(value, int) else value, jnp.uint32)
