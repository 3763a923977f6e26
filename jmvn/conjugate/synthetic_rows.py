"""Rows that have a given summary. This runs on the host, in NumPy."""

import numpy as np

from jmvn.conjugate.summary import Summary


def synthesize_rows(summary: Summary) -> np.ndarray:
    """Rows with exactly this summary, whose count must be an integer. The result is deterministic.

    A Gaussian likelihood cannot distinguish them from the rows that were summarized.
    """
    count = round(float(summary.count))
    mean, scatter = np.asarray(summary.mean), np.asarray(summary.scatter)
    rank = max(min(count - 1, len(mean)), 0)
    scales = np.sqrt(np.where(np.diag(scatter) > 0, np.diag(scatter), 1))
    eigenvalues, eigenvectors = np.linalg.eigh(scatter / np.outer(scales, scales))
    factor = scales[:, None] * eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    noise = np.random.default_rng(0).standard_normal((count, rank))
    centered_basis = np.linalg.qr(noise - noise.sum(0) / max(count, 1))[0]
    return mean + centered_basis @ factor[:, len(mean) - rank :].T
