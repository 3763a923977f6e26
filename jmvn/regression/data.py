"""One output's rows, in the form that fitting uses."""

import jax.numpy as jnp
from jax import Array

from jmvn.foundations.pytree import index_tree, pytree, replace_fields
from jmvn.regression.prior import Hyperparameters
from jmvn.regression.warp import Warp

_MIN_WARP_OFFSET = 0.02  # in standard deviations; it bounds the density at zero
# Over a smaller ratio of values, a logarithm is too nearly linear to be worth estimating.
_MIN_WARPED_RATIO = 2.0


@pytree
class InputScale:
    """The affine map of each numeric input's range to [-1, 1]. It leaves codes unchanged."""

    is_categorical: Array
    center: Array
    half_range: Array

    @staticmethod
    def from_rows(x: Array, is_categorical: Array, is_used: Array) -> "InputScale":
        low = jnp.where(is_used[:, None], x, jnp.inf).min(0)
        high = jnp.where(is_used[:, None], x, -jnp.inf).max(0)
        return InputScale(
            is_categorical,
            jnp.where(is_categorical, 0, (low + high) / 2),
            jnp.where(is_categorical | (low == high), 1, (high - low) / 2),
        )

    def scale_inputs(self, x: Array) -> Array:
        return (x - self.center) / self.half_range


@pytree
class OutputRows:
    """The per-row arrays of one output.

    Attributes:
        x: scaled inputs, of shape (n, m).
        y: a censored cell holds a value within its bounds.
        weights: each row's noise precision; zero where the output is missing.
        bounds: of the censored cells, and infinite elsewhere. None if there are no bounds at all.
    """

    x: Array
    y: Array
    weights: Array
    bounds: tuple[Array, Array] | None

    @property
    def is_observed(self) -> Array:
        return self.weights > 0

    @property
    def is_censored(self) -> Array:
        assert self.bounds is not None
        return self.is_observed & (jnp.isfinite(self.bounds[0]) | jnp.isfinite(self.bounds[1]))

    @property
    def df(self) -> Array:
        return self.is_observed.sum(dtype=self.y.dtype) - 1

    def compute_mean(self, values: Array) -> Array:
        """The weighted mean along the first axis."""
        weights = self.weights.reshape(-1, *[1] * (values.ndim - 1))
        return (weights * values).sum(0) / self.weights.sum()


@pytree
class OutputData:
    """One output's rows, and the constants that turn a particle into its `Warp`."""

    rows: OutputRows
    is_categorical: Array
    sd: Array
    warp_limit: Array  # the largest value, or zero if the output is not warped

    @staticmethod
    def from_column(
        x: Array,
        is_categorical: Array,
        weights: Array,
        y: Array,
        bounds: tuple[Array, Array] | None,
        may_warp: Array,
    ) -> "OutputData":
        if bounds is not None:
            bounds = (
                jnp.where(jnp.isnan(y), bounds[0], -jnp.inf),
                jnp.where(jnp.isnan(y), bounds[1], jnp.inf),
            )
            low, high = (jnp.where(jnp.isfinite(bound), bound, jnp.nan) for bound in bounds)
            y = jnp.where(jnp.isnan(y), (jnp.fmin(low, high) + jnp.fmax(low, high)) / 2, y)
        weights = jnp.where(jnp.isnan(y), 0, weights)
        rows = OutputRows(x, jnp.where(weights > 0, y, 0), weights, bounds)
        deviations = rows.y - rows.compute_mean(rows.y)
        largest = jnp.where(rows.is_observed, rows.y, -jnp.inf).max()
        smallest = jnp.where(rows.is_observed, rows.y, jnp.inf).min()
        is_warped = may_warp & (smallest >= 0) & (largest > _MIN_WARPED_RATIO * smallest)
        return OutputData(
            rows,
            is_categorical,
            jnp.where(largest > smallest, jnp.sqrt(rows.compute_mean(deviations**2)), 0),
            jnp.where(is_warped, largest, 0),
        )

    def select_rows(self, indices: Array) -> "OutputData":
        return replace_fields(self, rows=index_tree(self.rows, indices))

    def replace_values(self, y: Array | None) -> "OutputData":
        """The same data with other values in the censored cells, if `y` is given."""
        return self if y is None else replace_fields(self, rows=replace_fields(self.rows, y=y))

    def build_warp(self, particle: Array) -> Warp:
        offset = jnp.exp(Hyperparameters.from_vector(particle).log_warp_offset) + _MIN_WARP_OFFSET
        return Warp(jnp.where(self.warp_limit > 0, 1 / (self.sd * offset), 0), self.warp_limit)
