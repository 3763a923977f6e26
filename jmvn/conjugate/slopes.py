"""Posterior quantiles of regression slopes and partial correlations, given all other columns.

The precision is Wishart(ν, V), for V the inverse of the scale matrix, and both quantities depend
only on its 2 × 2 block for a target t and an input j. Let ρ = −Vₜⱼ / √(Vₜₜ Vⱼⱼ) and
θ = ρ / √(1 − ρ²). With z standard normal, a² ~ χ²(ν) and b² ~ χ²(ν − 1), Bartlett's decomposition
gives

    slope = √(Vⱼⱼ (1 − ρ²) / Vₜₜ) · (θ + z / a),    partial correlation = tanh asinh((θ a + z) / b).

These functions take and return NumPy arrays, so that they compile nothing.
"""

from collections.abc import Sequence

import numpy as np

from jmvn.distributions.normal_inverse_wishart import NormalInverseWishart

_ENSEMBLE_POINT_COUNT = 2**12
_TABLE_POINT_COUNT = 2**16
_TABLE_NODE_COUNT = 33
_INPUTS_PER_BLOCK = 16
_KRONECKER_STEPS = np.array([[(1 + 5**0.5) / 2], [2**0.5], [3**0.5]])


def compute_effect_quantiles(
    log_weights: np.ndarray, draws: NormalInverseWishart, targets: Sequence[int], q: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Quantiles of the slopes and of the partial correlations, under a mixture of `draws`.

    With one draw, the slopes' quantiles are exact. The others are by quasi-Monte Carlo.

    Args:
        log_weights: normalized, of shape (draws,).
        draws: batch shape (draws,), with two or more columns.
        targets: column indices.
        q: probabilities, of shape (k,).

    Returns:
        Two arrays of shape (targets, d − 1, k). The second axis omits the target's own column.
    """
    df = np.asarray(draws.df)
    thetas, scales = _compute_pair_parameters(np.asarray(draws.lower), targets)
    if len(df) == 1:
        return _compute_single_quantiles(df[0], thetas[..., 0], scales[..., 0], q)
    positions = (np.arange(_ENSEMBLE_POINT_COUNT) + 0.5) / _ENSEMBLE_POINT_COUNT
    indices = np.searchsorted(np.cumsum(np.exp(log_weights)), positions)
    z, a, b = _build_bartlett_points(df[indices])
    slopes, tangents = np.empty((2, *thetas.shape[:2], len(q)))
    for target in range(len(targets)):
        for start in range(0, thetas.shape[1], _INPUTS_PER_BLOCK):
            block = target, slice(start, start + _INPUTS_PER_BLOCK)
            theta, scale = thetas[block].take(indices, 1), scales[block].take(indices, 1)
            slopes[block] = _compute_sample_quantiles(scale * (theta + z / a), q)
            tangents[block] = _compute_sample_quantiles((theta * a + z) / b, q)
    return slopes, tangents / np.hypot(1, tangents)


def _compute_pair_parameters(
    cholesky_factors: np.ndarray, targets: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """θ and the slope's scale factor, each of shape (targets, d − 1, draws)."""
    from scipy.linalg import solve_triangular

    draw_count, dim, _ = cholesky_factors.shape
    rows = np.asarray(targets)[:, None]
    inputs = np.arange(dim - 1) + (np.arange(dim - 1) >= rows)
    thetas, scales = np.empty((2, draw_count, *inputs.shape))
    for index, factor in enumerate(cholesky_factors):
        inverse = solve_triangular(factor, np.eye(dim), lower=True)
        norms = np.linalg.norm(inverse, axis=0)
        inverse /= norms
        rho = -np.take_along_axis(inverse[:, targets].T @ inverse, inputs, 1)
        complement = np.sqrt(np.maximum(1 - rho**2, np.finfo(float).eps))
        thetas[index], scales[index] = rho / complement, complement * norms[inputs] / norms[rows]
    return np.moveaxis(thetas, 0, -1), np.moveaxis(scales, 0, -1)


def _compute_single_quantiles(
    df: float, thetas: np.ndarray, scales: np.ndarray, q: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The quantiles under one normal-inverse-Wishart, at a constant cost for each pair."""
    from scipy.special import stdtrit

    slopes = scales[..., None] * (thetas[..., None] + stdtrit(df, q) / np.sqrt(df))
    # On Fisher's scale, a quantile's offset from atanh ρ varies slowly with ρ, so it is tabulated.
    nodes = np.linspace(-1, 1, _TABLE_NODE_COUNT) * (1 - 1e-9)
    centers = np.arctanh(nodes)[:, None]
    z, a, b = _build_bartlett_points(np.full(_TABLE_POINT_COUNT, df))
    offsets = np.arcsinh(_compute_sample_quantiles((np.sinh(centers) * a + z) / b, q)) - centers
    rho = thetas / np.hypot(1, thetas)
    interpolated = np.stack([np.interp(rho, nodes, column) for column in offsets.T], -1)
    return slopes, np.tanh(np.arcsinh(thetas)[..., None] + interpolated)


def _build_bartlett_points(df: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Quasi-random z, a and b for each entry of `df`. Consecutive pairs are antithetic in z."""
    from scipy.special import gammaincinv, ndtri

    uniforms = (0.5 + _KRONECKER_STEPS * (1 + np.arange(len(df)) // 2)) % 1
    z = ndtri(uniforms[0]) * np.resize([1, -1], len(df))
    a, b = np.sqrt(2 * gammaincinv(np.stack([df, df - 1]) / 2, uniforms[1:]))
    return z, a, np.maximum(b, 1e-100)  # b underflows as ν approaches 1


def _compute_sample_quantiles(samples: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Quantiles of each row, which is sorted in place: several times faster than `np.quantile`."""
    samples.sort()
    count = samples.shape[1]
    positions = np.clip(q * count - 0.5, 0, count - 1)
    below = np.minimum(positions.astype(int), count - 2)
    fractions = positions - below
    return (1 - fractions) * samples[:, below] + fractions * samples[:, below + 1]
