"""A collapsed Gibbs update for the covariance of two columns that are rarely observed together.

Data augmentation moves such a covariance by only about 1/√n in a step, because the imputed values
depend on its last value. But with the missing values integrated out, a row that lacks either
column does not depend on it. So it is redrawn from the prior and the few rows that hold both.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jmvn.conjugate.mixture_family import MixturePosterior
from jmvn.conjugate.summary import Summary, pool_summaries, summarize_weighted
from jmvn.distributions.normal_inverse_wishart import NormalInverseWishart
from jmvn.foundations import control_flow
from jmvn.foundations.linalg import (
    cholesky,
    compute_gram,
    compute_inverse_cholesky,
    compute_outer_product,
    get_diagonal,
    invert_lower,
    matmul,
)
from jmvn.foundations.noise.categorical import sample_categorical
from jmvn.foundations.noise.requests import Uniform
from jmvn.foundations.pytree import pytree, replace_fields
from jmvn.mixtures.missing_data import MissingData
from jmvn.mixtures.responsibilities import WhitenedMixture

_MAX_OVERLAP = 0.1  # as a fraction of the rows that hold the less often observed column
_MIN_ROWS = 20  # in a column with fewer values, data augmentation mixes well enough
_MAX_PAIRS_PER_STEP = 32
_GRID_SIZE = 128
_MAX_PRIOR_STRENGTH = 2.0  # pseudo-rows for each column; nearly flat on a partial correlation
_PROJECTION_SWEEP_COUNT = 8


@pytree
class RarePairs:
    pairs: Array  # column indices, of shape (pairs, 2)
    rows: Array  # the rows that hold both columns of any pair, then padding
    weights: Array  # 0 for the padding

    def request_noise(self, component_count: int, dtype: DTypeLike) -> tuple[Uniform, Uniform]:
        """The noise for one update of every component."""
        update_count = min(len(self.pairs), _MAX_PAIRS_PER_STEP)
        return Uniform(self.rows.shape, dtype), Uniform((update_count, component_count + 1), dtype)

    def redraw_covariances(
        self,
        mixture: WhitenedMixture,
        columns: Array,
        prior: NormalInverseWishart,
        noise: tuple[Array, Array],
        label_mask: Array | None,
    ) -> WhitenedMixture:
        """Update randomly chosen pairs in every component. Redraw the missing values next."""
        label_noise, uniforms = noise
        block, component_count = columns[:, self.rows], len(mixture.means)
        responsibilities = self.weights[None].astype(block.dtype)
        if component_count > 1:
            scores = mixture.compute_scores(block) + (
                0 if label_mask is None else label_mask[:, self.rows]
            )
            responsibilities *= (
                sample_categorical(scores.T, label_noise) == jnp.arange(component_count)[:, None]
            )
        summaries = summarize_weighted(block.T, responsibilities)
        pooled = pool_summaries(
            Summary(prior.count, prior.mean, compute_gram(prior.lower)), summaries
        )
        scatters = pooled.scatter + pooled.count[:, None, None] * compute_outer_product(
            pooled.mean - mixture.means
        )
        exponents = prior.df + summaries.count + prior.dim + 2

        def update_pair(precisions: Array, uniforms: Array) -> tuple[Array, None]:
            pair = self.pairs[(uniforms[0] * len(self.pairs)).astype(jnp.int32)]
            redraw = jax.vmap(_redraw_partial_correlation, (0, 0, 0, 0, None))
            return redraw(precisions, scatters, exponents, uniforms[1:], pair), None

        precisions, _ = control_flow.scan(update_pair, compute_gram(mixture.whiteners.mT), uniforms)
        whiteners = jnp.flip(cholesky(jnp.flip(precisions, (1, 2))), (1, 2)).mT
        # Reject an update that is singular in this dtype.
        is_finite = jnp.isfinite(whiteners).all((1, 2), keepdims=True)
        return replace_fields(mixture, whiteners=jnp.where(is_finite, whiteners, mixture.whiteners))

    @jax.jit
    def zero_prior_partial_correlations(self, prior: MixturePosterior) -> MixturePosterior:
        """Center the default mixture prior on zero partial correlation for each pair, and weakly.

        That prior was fitted to a completed table, in which these correlations are arbitrary.
        """
        components = prior.components

        def zero_pair(precision: Array, pair: Array) -> tuple[Array, None]:
            current, loadings = _decompose_pair(precision, pair)
            return _replace_correlation(precision, loadings, current, 0 * current), None

        sweeps = jnp.tile(self.pairs, (_PROJECTION_SWEEP_COUNT, 1))
        precisions = compute_gram(invert_lower(components.lower).mT)
        precisions = jax.vmap(lambda precision: control_flow.scan(zero_pair, precision, sweeps)[0])(
            precisions
        )
        strength = components.df - components.dim - 1
        excess = jnp.maximum(strength - _MAX_PRIOR_STRENGTH * components.dim, 0)
        factors = (
            compute_inverse_cholesky(precisions)
            * jnp.sqrt(1 - excess / jnp.maximum(strength, 1))[:, None, None]
        )
        return replace_fields(
            prior, components=replace_fields(components, df=components.df - excess, lower=factors)
        )


def find_rare_pairs(
    missing_data: MissingData, shape: tuple[int, ...], weights: Array
) -> RarePairs | None:
    """The rare pairs of a table of `shape` (n, d). None if it has none. Nothing may be traced."""
    rows, columns, used = map(
        np.asarray, (missing_data.rows, missing_data.missing.columns, missing_data.missing.is_used)
    )
    observed = np.broadcast_to(np.asarray(weights)[:, None] > 0, shape).astype(np.float32)
    observed[np.broadcast_to(rows, used.shape)[used], columns[used]] = 0
    overlaps = observed.T @ observed
    smaller_counts = np.minimum.outer(overlaps.diagonal(), overlaps.diagonal())
    is_rare = (overlaps <= _MAX_OVERLAP * smaller_counts) & (smaller_counts >= _MIN_ROWS)
    if not is_rare.any():
        return None
    joint_rows = np.flatnonzero(((observed @ is_rare) * observed).any(1))
    length = 1 << max(len(joint_rows).bit_length(), 3)
    return RarePairs(
        jnp.asarray(np.argwhere(np.triu(is_rare))),
        jnp.asarray(np.resize(joint_rows, length)),
        jnp.asarray(np.arange(length) < len(joint_rows)),
    )


def _redraw_partial_correlation(
    precision: Array, scatter: Array, exponent: Array, uniform: Array, pair: Array
) -> Array:
    """Redraw Σ[pair] given Σ's other entries, under |Σ|^(−exponent/2) exp(−tr(scatter Σ⁻¹)/2).

    That changes only ρ, the pair's correlation given the other columns. The candidates form a
    periodic grid in atanh ρ through the current value. Each of them would give the same grid, so
    the update is exact.
    """
    current, loadings = _decompose_pair(precision, pair)
    residuals = matmul(loadings, matmul(scatter, loadings.T))

    limit = -math.log(jnp.finfo(precision.dtype).eps) / 4
    position = jnp.arctanh(current)
    offsets = jnp.linspace(0, 2 * limit, _GRID_SIZE, endpoint=False, dtype=precision.dtype)
    candidates = jnp.tanh((position + limit + offsets) % (2 * limit) - limit)
    determinants = 1 - candidates**2
    traces = (jnp.trace(residuals) - 2 * candidates * residuals[0, 1]) / determinants
    log_densities = (1 - exponent / 2) * jnp.log(determinants) - traces / 2  # with the Jacobian
    drawn = candidates[sample_categorical(log_densities, uniform)]
    updated = _replace_correlation(precision, loadings, current, drawn)
    return jnp.where(abs(position) < limit, updated, precision)


def _decompose_pair(precision: Array, pair: Array) -> tuple[Array, Array]:
    """The partial correlation, and the (2, d) map from a centered row to standardized residuals."""
    rows = precision[pair] * lax.rsqrt(get_diagonal(precision)[pair])[:, None]
    correlation = -rows[0, pair[1]] * lax.rsqrt(precision[pair[1], pair[1]])
    return correlation, (rows + correlation * rows[::-1]) * lax.rsqrt(1 - correlation**2)


def _replace_correlation(precision: Array, loadings: Array, old: Array, new: Array) -> Array:
    """The precision after the correlation of the residuals given by `loadings` has changed."""

    def invert_correlation(correlation: Array) -> Array:
        return jnp.where(jnp.eye(2, dtype=bool), 1, -correlation) / (1 - correlation**2)

    change = invert_correlation(new) - invert_correlation(old)
    return precision + matmul(loadings.T, matmul(change, loadings))
