"""The monotone transformation of an output, between a linear and a logarithmic scale."""

import jax.numpy as jnp
from jax import Array

from jmvn.foundations.pytree import pytree


@pytree
class Warp:
    """log(1 + `rate` · y) / `rate` from 0 to `limit`, and its tangent lines beyond those ends.

    It maps the real line onto itself, and its inverse keeps a Student-t's moments finite. A `rate`
    of zero is the identity. Both attributes broadcast against the values.
    """

    rate: Array
    limit: Array

    def warp_values(self, y: Array) -> Array:
        inner = jnp.clip(y, 0, self.limit)
        curved = jnp.log1p(self._safe_rate * inner) / self._safe_rate
        return jnp.where(self.rate > 0, curved + (y - inner) * self.compute_slope(y), y)

    def unwarp_values(self, z: Array) -> Array:
        rate = self._safe_rate
        inner = jnp.clip(z, 0, jnp.log1p(rate * self.limit) / rate)
        growth = jnp.expm1(rate * inner)
        return jnp.where(self.rate > 0, growth / rate + (z - inner) * (1 + growth), z)

    def compute_slope(self, y: Array) -> Array:
        """The derivative of `warp_values`."""
        return 1 / (1 + self.rate * jnp.clip(y, 0, self.limit))

    @property
    def _safe_rate(self) -> Array:
        return jnp.where(self.rate > 0, self.rate, 1)
