"""Blends: groups of non-negative columns whose sum is constant up to rounding."""

import itertools
from typing import NamedTuple

import numpy as np

_MIN_ROW_COUNT = 3
_MAX_TOTAL_ERROR = 0.0201  # of any row's sum, relative to the total; 98 beside 100 passes
_MAX_SD_RATIO = 0.03  # the sd of the sum, relative to that of a sum of independent columns
_MAX_NULL_EIGENVALUE = 0.01  # of the correlation matrix; a blend's is below about _MAX_SD_RATIO²
_MAX_COEFFICIENT_ERROR = 0.4
_MIN_VARIANCE_INCREASE = 10
_MAX_CANDIDATE_COUNT = 4096
_BISECTION_COUNT, _MAX_LOG_FACTOR = 56, 40.0
_MIN_PART = 1e-13  # of the total, so that a part of zero can grow when the others cannot


class Blend(NamedTuple):
    """The indices of a blend's columns, in increasing order, and their median sum."""

    columns: np.ndarray
    total: float


def find_blends(values: np.ndarray) -> list[Blend]:
    """The disjoint blends in complete rows of shape (n, m), ordered by their first column.

    A constant column is in no blend.

    >>> find_blends(np.array([[100, 0, 0], [0, 100, 0], [0, 0, 100], [33.3, 33.3, 33.3]]))
    [Blend(columns=array([0, 1, 2]), total=100.0)]
    """
    if len(values) < _MIN_ROW_COUNT:
        return []
    minimum, maximum = values.min(0), values.max(0)
    eligible = np.flatnonzero((minimum >= 0) & (maximum > minimum))
    if len(eligible) < 2:
        return []
    cov = np.cov(values[:, eligible], rowvar=False)
    blends, is_used = [], np.zeros(len(eligible), bool)
    # Small groups go first, because the union of two blends also has a constant sum.
    for group in sorted(_propose_groups(cov), key=lambda group: (len(group), np.ptp(group))):
        if is_used[group].any():
            continue
        sums = values[:, eligible[group]].sum(1)
        total = float(np.median(sums))
        if np.abs(sums - total).max() <= _MAX_TOTAL_ERROR * total:
            blends.append(Blend(eligible[group], total))
            is_used[group] = True
    return sorted(blends, key=lambda blend: blend.columns[0])


def project_to_blend(
    points: np.ndarray, low: np.ndarray, high: np.ndarray, blend: Blend
) -> np.ndarray:
    """Scale a blend's parts by a common factor, within their limits, to restore its total."""
    parts = np.maximum(points[..., blend.columns], _MIN_PART * blend.total)
    low, high = low[..., blend.columns], high[..., blend.columns]
    log_factor = np.zeros((*parts.shape[:-1], 1))
    for step in _MAX_LOG_FACTOR / 2.0 ** np.arange(1, _BISECTION_COUNT):
        total = np.clip(parts * np.exp(log_factor), low, high).sum(-1, keepdims=True)
        log_factor += step * np.sign(blend.total - total)
    parts = np.clip(parts * np.exp(log_factor), low, high)
    result = points.copy()
    for limit in low, high:
        parts = np.where(abs(parts - limit) < 1e-10 * blend.total, limit, parts)
    result[..., blend.columns] = parts
    return result


def _propose_groups(cov: np.ndarray) -> list[np.ndarray]:
    """The groups of columns whose sum has a negligible variance under `cov`.

    Their indicator vectors lie in the null space of `cov`, so each is a sum of rows of its reduced
    basis. Searching those sums separates blends from any other linear dependence.
    """
    basis, variances = _compute_null_basis(cov), np.diag(cov)
    subsets = itertools.chain.from_iterable(
        itertools.combinations(range(len(basis)), size) for size in range(1, len(basis) + 1)
    )
    groups = []
    for subset in itertools.islice(subsets, _MAX_CANDIDATE_COUNT):
        group = np.flatnonzero(np.abs(basis[list(subset)].sum(0) - 1) < _MAX_COEFFICIENT_ERROR)
        block = cov[np.ix_(group, group)]
        # A column on a much smaller scale can get a coefficient of 1 from rounding error alone.
        # Omitting a real part would increase the variance of the sum far more.
        variances_without = block.sum() - 2 * block.sum(0) + variances[group]
        group = group[variances_without > _MIN_VARIANCE_INCREASE * block.sum()]
        max_variance = _MAX_SD_RATIO**2 * variances[group].sum()
        if len(group) >= 2 and cov[np.ix_(group, group)].sum() <= max_variance:
            groups.append(group)
    return groups


def _compute_null_basis(cov: np.ndarray) -> np.ndarray:
    """Rows that span the approximate null space of `cov`, each with a 1 where all others are 0."""
    sd = np.sqrt(np.diag(cov))
    eigenvalues, eigenvectors = np.linalg.eigh(cov / np.outer(sd, sd))
    basis = eigenvectors[:, eigenvalues < _MAX_NULL_EIGENVALUE].T
    pivots = []
    for index in range(len(basis)):  # Gauss-Jordan elimination, in standardized units
        pivots.append(np.abs(basis[index]).argmax())
        row = basis[index] / basis[index, pivots[-1]]
        basis -= np.outer(basis[:, pivots[-1]], row)
        basis[index] = row
    return basis * sd[pivots, None] / sd
