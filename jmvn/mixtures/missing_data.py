"""Data augmentation: drawing the cells that are missing, or censored to an interval."""

from typing import NamedTuple

import chex
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jmvn.foundations import control_flow
from jmvn.foundations.arguments import Numbers, check_rows, promote_to_float
from jmvn.foundations.errors import InputError
from jmvn.foundations.linalg import compute_gram, matmul
from jmvn.foundations.noise.categorical import sample_categorical
from jmvn.foundations.noise.requests import Normal, Uniform
from jmvn.foundations.pytree import pytree, replace_fields
from jmvn.foundations.runtime_checks import (
    as_array,
    is_traced,
    jit_with_checks,
    mask_with_nan,
    require,
)
from jmvn.mixtures.responsibilities import WhitenedMixture
from jmvn.truncated.univariate import compute_truncated_quantile

# Up to this value of n·d³ every cell gets a slot, so a new missingness pattern does not recompile.
_MAX_DENSE_COST = 2**16

_Noise = tuple[Array, Array, Array]  # for the labels, the missing cells and the censored cells


class _Capacity(NamedTuple):
    """The static sizes of a `MissingData`."""

    row_count: int
    missing_per_row: int
    censored_per_row: int


@pytree
class CellSlots:
    """The `columns` of some cells in each row, of shape (slots, rows). Not every slot is `used`."""

    columns: Array
    is_used: Array

    @staticmethod
    def from_mask(mask: Array, slot_count: int) -> "CellSlots":
        columns = jnp.argsort(~mask, 0, stable=True)[:slot_count]
        return CellSlots(columns, jnp.take_along_axis(mask, columns, 0))


@pytree
class MissingData:
    """The indices of a table's missing and censored cells. Blocks have shape (d, rows)."""

    rows: Array  # distinct rows, among them all that have an unknown cell
    missing: CellSlots
    censored: CellSlots
    lower: Array  # the bounds of each slot in `censored`
    upper: Array

    def request_noise(self) -> tuple[Uniform, Normal, Uniform]:
        dtype = self.lower.dtype
        return (
            Uniform(self.rows.shape, dtype),
            Normal(self.missing.is_used.shape, dtype),
            Uniform(self.censored.is_used.shape, dtype),
        )

    def get_unknown_mask(self, shape: tuple[int, ...], censored: bool = True) -> Array:
        """A mask of the missing cells, and the `censored` ones, for a table of shape (n, d)."""
        mask = jnp.zeros(shape, bool)
        for slots in (self.missing, self.censored) if censored else (self.missing,):
            mask = mask.at[self.rows, slots.columns].max(slots.is_used)
        return mask

    def shift_origin(self, origin: Array) -> "MissingData":
        shift = origin[self.censored.columns]
        return replace_fields(self, lower=self.lower - shift, upper=self.upper - shift)

    def impute(
        self, mixture: WhitenedMixture, block: Array, noise: _Noise, label_mask: Array | None = None
    ) -> Array:
        """Redraw the unknown cells of `block`, which holds the table's `rows`.

        A row's component is drawn with its missing cells integrated out, and then those cells
        jointly, so that the chain mixes. `label_mask` (K, n) is -inf where a label is excluded.
        """
        return self.impute_and_score(mixture, block, noise, label_mask)[0]

    def impute_and_score(
        self, mixture: WhitenedMixture, block: Array, noise: _Noise, label_mask: Array | None = None
    ) -> tuple[Array, Array]:
        """`fill`, and the scores (K, rows) of `block` with its missing cells integrated out."""
        chex.assert_shape(block, (mixture.means.shape[1], len(self.rows)))
        label_noise, normals, uniforms = noise
        precisions = compute_gram(mixture.whiteners.mT)
        factors, solutions = self._factor_precisions(precisions, block - mixture.means[..., None])
        labels = jnp.zeros(len(self.rows), jnp.int32)
        pivots = jnp.moveaxis(jnp.diagonal(factors, axis1=0, axis2=1), -1, 0)
        scores = mixture.compute_scores(block) + (jnp.square(solutions) / 2 - jnp.log(pivots)).sum(
            0
        )
        scores = scores if label_mask is None else scores + label_mask[:, self.rows]
        if len(precisions) > 1:
            labels = sample_categorical(scores.T, label_noise)

        def select_by_label(array: Array) -> Array:
            if len(precisions) == 1:
                return array[..., 0, :]
            index = labels.reshape((1,) * (array.ndim - 1) + labels.shape)
            return jnp.take_along_axis(array, index, -2)[..., 0, :]

        updates = _back_substitute(select_by_label(factors), normals - select_by_label(solutions))
        block = _add_at_slots(block, self.missing, updates)
        means = mixture.means[labels].T
        return self._sample_censored(block, means, precisions, labels, uniforms), scores

    def _factor_precisions(self, precisions: Array, offsets: Array) -> tuple[Array, Array]:
        """Cholesky-factor the missing cells' precision, for all components and rows at once.

        Returns the factor's columns (m, m, K, rows) and the forward-solved gradient (m, K, rows).
        """
        slots, is_used = self.missing.columns, self.missing.is_used
        gradients = jnp.take_along_axis(matmul(precisions, offsets), slots[None], 1, mode="clip")
        gradients = jnp.where(is_used, gradients, 0).swapaxes(0, 1)
        component_count, dim, _ = precisions.shape
        matrix = jnp.take(
            precisions.reshape(component_count, -1), slots[:, None] * dim + slots, 1, mode="clip"
        )
        identity = jnp.eye(len(slots), dtype=matrix.dtype)[..., None]
        matrix = jnp.moveaxis(jnp.where(is_used[:, None] & is_used, matrix, identity), 0, 2)

        def eliminate_column(
            carry: tuple[Array, Array], j: Array
        ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
            matrix, gradients = carry
            scale = lax.rsqrt(matrix[j, j])
            column = jnp.where(jnp.arange(len(slots))[:, None, None] >= j, matrix[j] * scale, 0)
            solution = gradients[j] * scale
            return (matrix - column[:, None] * column, gradients - column * solution), (
                column,
                solution,
            )

        if not len(slots):
            return matrix, gradients
        return control_flow.scan(eliminate_column, (matrix, gradients), jnp.arange(len(slots)))[1]

    def _sample_censored(
        self, block: Array, means: Array, precisions: Array, labels: Array, uniforms: Array
    ) -> Array:
        """Sample each censored cell in turn, from its truncated full conditional."""
        row_indices = jnp.arange(len(labels))

        def sample_slot(
            block: Array, slot: tuple[CellSlots, Array, Array, Array]
        ) -> tuple[Array, None]:
            cells, lower_bounds, upper_bounds, uniform = slot
            precision = precisions[labels, cells.columns].T
            diagonal, value = (
                precision[cells.columns, row_indices],
                block[cells.columns, row_indices],
            )
            mean, scale = (
                value - (precision * (block - means)).sum(0) / diagonal,
                lax.rsqrt(diagonal),
            )
            standardized = compute_truncated_quantile(
                _standardize_bound(lower_bounds, mean, scale),
                _standardize_bound(upper_bounds, mean, scale),
                uniform,
            )
            drawn = jnp.clip(mean + scale * standardized, lower_bounds, upper_bounds)
            is_selected = cells.is_used & (jnp.arange(len(block))[:, None] == cells.columns)
            return jnp.where(is_selected, drawn, block), None

        if not len(uniforms):
            return block
        slots = self.censored, self.lower, self.upper, uniforms
        return control_flow.scan(sample_slot, block, slots)[0]


def locate_missing_data(
    x: Numbers, origin: Numbers, observed: Numbers, lower: Numbers, upper: Numbers
) -> tuple[Numbers, MissingData | None]:
    """`x` with an initial value in each unknown cell, and the indices of those cells.

    `x` is already relative to `origin`; the bounds are not. Call this outside `jit_with_checks`.
    """
    has_bounds = lower is not None or upper is not None
    if observed is None:
        # A traced `x` cannot be inspected, so its NaNs are invalid unless `observed` marks them.
        if not has_bounds and (is_traced(x) or not hasattr(x, "dtype") or not np.isnan(x).any()):
            return x, None
        observed = jnp.isnan(x) == 0 if is_traced(x) else ~np.isnan(x)
    observed = as_array("observed", observed)
    lower = (-np.inf if lower is None else as_array("lower", lower)) - origin
    upper = (np.inf if upper is None else as_array("upper", upper)) - origin
    if jnp.result_type(observed) != np.bool_ or jnp.shape(observed) != jnp.shape(x):
        raise InputError(
            f"observed must hold booleans, in the shape of x: {jnp.shape(x)}. "
            f"It has dtype {jnp.result_type(observed)} and shape {jnp.shape(observed)}."
        )
    for name, bound in ("lower", lower), ("upper", upper):
        if jnp.shape(bound) not in ((), jnp.shape(x)[1:], jnp.shape(x)):
            raise InputError(
                f"{name} must be a number, a row, or of the shape of x: {jnp.shape(x)}. "
                f"It has shape {jnp.shape(bound)}."
            )
    check_rows("x", x)
    return _build_missing_data(
        x, observed, lower, upper, _choose_capacity(observed, lower, upper, has_bounds)
    )


def _choose_capacity(
    observed: Numbers, lower: Numbers, upper: Numbers, has_bounds: bool
) -> _Capacity:
    row_count, dim = observed.shape
    if row_count * dim**3 <= _MAX_DENSE_COST or is_traced((observed, lower, upper)):
        return _Capacity(row_count, dim, dim if has_bounds else 0)
    is_unknown = ~np.asarray(observed)
    is_censored = is_unknown & (np.isfinite(lower) | np.isfinite(upper))

    def round_up_capacity(required: int, maximum: int) -> int:
        return min(1 << int(required - 1).bit_length(), maximum) if required else 0

    return _Capacity(
        round_up_capacity(max(int(is_unknown.any(1).sum()), 1), row_count),
        round_up_capacity((is_unknown & ~is_censored).sum(1).max(), dim),
        round_up_capacity(is_censored.sum(1).max(), dim),
    )


@jit_with_checks(capacity=lambda value, _: value)
def _build_missing_data(
    x: Numbers, observed: Array, lower: Numbers, upper: Numbers, capacity: _Capacity
) -> tuple[Array, MissingData]:
    (x,) = promote_to_float(x=x)
    lower, upper = (
        jnp.broadcast_to(bound, x.shape)
        for bound in promote_to_float(x.dtype, lower=lower, upper=upper)
    )
    is_valid = require(
        (observed | (lower < upper)).all(1),
        "In row {index}, lower is not below upper, or one is NaN. Use infinity for an open end.",
    ).all()
    is_valid &= require(
        (jnp.isfinite(x) | ~observed).all(), "x is NaN or infinite where it is observed."
    )
    is_censored = ~observed & (jnp.isfinite(lower) | jnp.isfinite(upper))
    is_valid &= require(
        (observed | is_censored).any(0), "Column {index} of x has no value at all. Drop it."
    ).all()
    finite_bounds = jnp.where(jnp.isfinite(lower), lower, upper)
    proxies = jnp.where(observed, x, jnp.where(is_censored, finite_bounds, 0))
    column_means = proxies.sum(0) / (observed | is_censored).sum(0).astype(x.dtype)
    initial_values = jnp.where(observed, x, jnp.clip(column_means, lower, upper))
    row_indices = jnp.argsort(observed.all(1), stable=True)[: capacity.row_count]
    slots = CellSlots.from_mask(is_censored[row_indices].T, capacity.censored_per_row)

    def gather_bounds(bound: Array, fill_value: float) -> Array:
        return jnp.where(
            slots.is_used, jnp.take_along_axis(bound[row_indices].T, slots.columns, 0), fill_value
        )

    missing = CellSlots.from_mask(
        (~observed & ~is_censored)[row_indices].T, capacity.missing_per_row
    )
    initial_values = mask_with_nan(initial_values, is_valid)
    bounds = gather_bounds(lower, -jnp.inf), gather_bounds(upper, jnp.inf)
    return initial_values, MissingData(row_indices, missing, slots, *bounds)


def _back_substitute(factor_columns: Array, values: Array) -> Array:
    """Solve Lᵀ u = values for each row, given the columns of L."""

    def solve_row(solution: Array, j: Array) -> tuple[Array, None]:
        return solution.at[j].set(
            (values[j] - (factor_columns[j] * solution).sum(0)) / factor_columns[j, j]
        ), None

    if not len(values):
        return values
    zeros, indices = jnp.zeros_like(values), jnp.arange(len(values))
    return control_flow.scan(solve_row, zeros, indices, reverse=True)[0]


def _add_at_slots(block: Array, slots: CellSlots, updates: Array) -> Array:
    is_selected = slots.is_used[:, None] & (
        slots.columns[:, None] == jnp.arange(len(block))[:, None]
    )
    return block + jnp.where(is_selected, updates[:, None], 0).sum(0)


def _standardize_bound(bound: Array, mean: Array, scale: Array) -> Array:
    """(bound − mean) / scale, with a finite gradient at an infinite bound."""
    is_finite = jnp.isfinite(bound)
    return jnp.where(
        is_finite, (jnp.where(is_finite, bound, 0) - mean) / scale, lax.stop_gradient(bound)
    )
