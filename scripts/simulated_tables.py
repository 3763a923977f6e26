"""Tables with a known truth, shared by the calibration report and the tests."""

import itertools

import numpy as np

_GENERATOR = np.array([1, 1, -1, 1, 1, 1, -1, -1, -1, 1, -1])  # Plackett and Burman 1946
SCREENING_DESIGN = np.array([*(np.roll(_GENERATOR, i) for i in range(11)), [-1] * 11], float)[:, :7]
EFFECTS = np.array([5.0, 3.0, 2.0])


def build_factorial_design(factor_count: int) -> np.ndarray:
    return np.array(list(itertools.product([-1.0, 1.0], repeat=factor_count)))


def simulate_response(rng: np.random.Generator, inputs: np.ndarray) -> np.ndarray:
    """`inputs`, and a last column with `EFFECTS` in the first three of them and noise of sd 1."""
    return np.column_stack([inputs, inputs[:, :3] @ EFFECTS + rng.standard_normal(len(inputs))])


def simulate_related_rows(rng: np.random.Generator, row_count: int, dim: int) -> np.ndarray:
    """Gaussian rows whose covariance is drawn from a Wishart with `dim` degrees of freedom."""
    return rng.standard_normal((row_count, dim)) @ rng.standard_normal((dim, dim))
