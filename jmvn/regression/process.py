"""A Student-t process given its hyperparameters and its rows."""

import jax.numpy as jnp
from jax import Array

from jmvn.foundations.linalg import matmul
from jmvn.foundations.pytree import pytree, replace_fields
from jmvn.regression.kernels import SurfaceKernel
from jmvn.regression.warp import Warp


@pytree
class Process:
    """One particle's posterior for one output, on the scale of its `warp`.

    With k the covariances between a point and the anchor points, the location is `intercept` +
    `coefficients` · k. The scale matrix is `variance` times: the kernel, less the Gram matrix of
    `whitener` @ k, plus that of `projection` @ k − `projection_offset`.

    Attributes:
        noise_variance: the squared scale that the noise adds, in a row of weight 1.
    """

    kernel: SurfaceKernel
    warp: Warp
    intercept: Array
    coefficients: Array
    whitener: Array
    projection: Array
    projection_offset: Array
    variance: Array
    noise_variance: Array

    def share_mask(self, is_categorical: Array) -> "Process":
        return replace_fields(
            self, kernel=replace_fields(self.kernel, is_categorical=is_categorical)
        )

    def compute_moments(self, anchors: Array, x: Array) -> tuple[Array, Array]:
        """The location and the squared scale of the noise-free function, at points (n, m)."""
        loc, explained, added = self.compute_features(anchors, x)
        variance = self.kernel.compute_diagonal(x) - (explained**2).sum(0) + (added**2).sum(0)
        return loc, self.variance * jnp.maximum(variance, 0)

    def compute_covariance(self, anchors: Array, a: Array, b: Array) -> Array:
        """The noise-free function's scale matrix, between points (i, m) and (j, m)."""
        _, explained_a, added_a = self.compute_features(anchors, a)
        _, explained_b, added_b = self.compute_features(anchors, b)
        correction = matmul(added_a.T, added_b) - matmul(explained_a.T, explained_b)
        return self.variance * (self.kernel.compute_matrix(a, b) + correction)

    def compute_features(
        self, anchors: Array, x: Array, combinations: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """The location at points (n, m), and the two factors of the scale matrix: (·, n).

        With `combinations` (n, c), they are those of c weighted sums over the points.
        """
        cross, totals = self.kernel.compute_matrix(anchors, x), jnp.ones_like(x[:, 0])
        if combinations is not None:
            cross, totals = matmul(cross, combinations), combinations.sum(0)
        return (
            self.intercept * totals + (self.coefficients[:, None] * cross).sum(0),
            matmul(self.whitener, cross),
            matmul(self.projection, cross) - self.projection_offset[:, None] * totals,
        )
