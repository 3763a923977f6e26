"""Lack-of-fit tests of the least-squares plane. They run on the host, and compile nothing."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
lazy from scipy.special import fdtrc

_SIGNIFICANCE = 0.05
_MAX_ROW_COUNT = 2000
_MAX_INPUT_COUNT = 500
_MAX_TERM_COUNT = 250
_MAX_CUBIC_INPUT_COUNT = 2
_EXACT_FIT_TOLERANCE = 1e-4  # the residuals' sd, relative to the output's
_PLANE_RANK_TOLERANCE = 1e-9
# A direction that only a blend's rounding creates would cost a degree of freedom.
_TERM_RANK_TOLERANCE = 1e-2


def is_line_rejected(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether any output departs from a plane in the inputs, at an overall level of 5%.

    Args:
        x: inputs of shape (n, m). Above 500 inputs, nothing is tested.
        y: outputs of shape (n, q). Each is tested on the rows where neither it nor an input is NaN,
            or on a fixed random sample of 2,000 of them.
    """
    if x.shape[1] > _MAX_INPUT_COUNT:
        return False
    is_complete = ~np.isnan(x).any(1)
    outputs_by_rows: dict[bytes, list[int]] = {}
    for index, output in enumerate(y.T):
        rows = np.flatnonzero(is_complete & ~np.isnan(output))
        if len(rows) > _MAX_ROW_COUNT:
            rows = np.random.default_rng(0).choice(rows, _MAX_ROW_COUNT, replace=False)
        outputs_by_rows.setdefault(rows.tobytes(), []).append(index)
    p_values: list[float] = []
    for key, outputs in outputs_by_rows.items():
        rows = np.frombuffer(key, np.intp)
        if len(rows) > 3:  # an intercept, a slope and a curvature leave one degree of freedom
            p_values += _compute_p_values(x[rows], y[np.ix_(rows, outputs)])
    return bool(p_values) and min(p_values) * len(p_values) < _SIGNIFICANCE


def _compute_p_values(x: np.ndarray, y: np.ndarray) -> Iterator[float]:
    """The p-value of each F-test that has degrees of freedom, for each column of complete `y`."""
    x = _standardize_columns(x)
    plane = _compute_basis(x, _PLANE_RANK_TOLERANCE)
    plane_df = len(x) - 1 - plane.shape[1]
    if not x.size or plane_df < 2:
        return

    def build_extension(terms: np.ndarray) -> np.ndarray:
        terms = _standardize_columns(terms)
        return _compute_basis(terms - plane @ (plane.T @ terms), _TERM_RANK_TOLERANCE)

    shared_extensions = [build_extension(terms) for terms in _build_polynomial_terms(x)]
    for output in _standardize_columns(y).T:
        fitted = plane @ (plane.T @ output)
        residual = output - fitted
        if np.linalg.norm(residual) < _EXACT_FIT_TOLERANCE:
            continue
        extensions = list(shared_extensions)
        if x.shape[1] > 1:  # with one input, these powers span the cubic
            extensions.append(build_extension(np.column_stack([fitted**2, fitted**3])))
        for basis in extensions:
            added_df = basis.shape[1]
            if 0 < added_df < plane_df:
                coefficients, residual_df = basis.T @ residual, plane_df - added_df
                remainder = max(np.square(residual - basis @ coefficients).sum(), 1e-30)
                statistic = np.square(coefficients).sum() / added_df / (remainder / residual_df)
                yield float(fdtrc(added_df, residual_df, statistic))


def _build_polynomial_terms(x: np.ndarray) -> Iterator[np.ndarray]:
    """The terms that the squares, the full quadratic and the full cubic add to a plane."""
    input_count = x.shape[1]

    def build_monomials(degree: int) -> np.ndarray:
        indices = list(itertools.combinations_with_replacement(range(input_count), degree))
        return x[:, indices].prod(-1)

    if input_count <= _MAX_TERM_COUNT:
        yield x**2
    if 1 < math.comb(input_count + 1, 2) <= _MAX_TERM_COUNT:
        yield build_monomials(2)
    if input_count <= _MAX_CUBIC_INPUT_COUNT:
        yield np.hstack([build_monomials(2), build_monomials(3)])


def _standardize_columns(values: np.ndarray) -> np.ndarray:
    """The columns that vary by more than floating-point error, centered and of unit norm."""
    values = values[:, np.ptp(values, axis=0) > 1e-11 * np.abs(values).max(0)]
    centered = values - values.mean(0)
    centered -= centered.mean(0)  # corrects the rounding error of a large offset
    return centered / np.linalg.norm(centered, axis=0)


def _compute_basis(columns: np.ndarray, tolerance: float) -> np.ndarray:
    """The left singular vectors of `columns` whose singular values exceed `tolerance`."""
    vectors, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, singular_values > tolerance]
