"""What joins the outputs' separate processes into one multivariate Student-t."""

import jax.numpy as jnp
from jax import Array

from jmvn.foundations.linalg import cholesky, matmul
from jmvn.foundations.noise.gamma import sample_log_gamma
from jmvn.foundations.noise.stream import RandomStream


def estimate_correlation_factor(residuals: Array, is_observed: Array) -> Array:
    """The Cholesky factor of the correlation of (q, n) residuals, shrunk towards the identity.

    Each pair uses the rows that have both. The shrinkage is the entries' sampling variance over
    their sum of squares (Schäfer and Strimmer 2005), so it vanishes for a strong correlation.
    """
    identity = jnp.eye(len(residuals), dtype=residuals.dtype)
    if len(residuals) == 1:
        return identity
    observed, tiny = is_observed.astype(residuals.dtype), jnp.finfo(residuals.dtype).eps
    residuals *= observed
    counts, squares = matmul(observed, observed.T), matmul(residuals**2, observed.T) + tiny
    is_estimated = (counts > 2) & (identity == 0)
    pairs = is_estimated * matmul(residuals, residuals.T) / jnp.sqrt(squares * squares.T)
    variances = is_estimated * (1 - pairs**2) ** 2 / jnp.maximum(counts - 1, 1)
    pairs *= jnp.maximum(1 - variances.sum() / ((pairs**2).sum() + tiny), 0)
    # No combination of outputs is taken to be known better than the row count can show.
    min_eigenvalue = jnp.maximum((len(residuals) / counts.max()) ** 2 / 4, jnp.sqrt(tiny))
    deficit = jnp.maximum(min_eigenvalue - jnp.linalg.eigvalsh(identity + pairs)[0], 0)
    return cholesky(identity + pairs / (1 + deficit))


def sample_scale_factors(stream: RandomStream, dfs: Array, count: int) -> Array:
    """Factors (q, count) that turn a Student-t with the largest of `dfs` into one with each.

    A χ² with fewer degrees of freedom is one with more, times an independent Beta variable.
    """
    shape = len(dfs), count
    if len(dfs) == 1:
        return jnp.ones(shape, dfs.dtype)
    own = jnp.broadcast_to(dfs[:, None], shape)
    lacking = dfs.max() - own
    log_own, log_lacking = sample_log_gamma(stream, jnp.stack([own, jnp.maximum(lacking, 1)]) / 2)
    ratios = own / dfs.max() * (1 + jnp.exp(log_lacking - log_own))
    return jnp.where(lacking > 0, jnp.sqrt(ratios), 1)
