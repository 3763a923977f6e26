"""Gibbs sampling of a Gaussian's mean and covariance, under independent priors."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from chex import PRNGKey
from jax import Array

from jmvn.conjugate.posterior import match_data_and_prior, update_mean
from jmvn.conjugate.summary import (
    Summary,
    as_summary,
    center_rows,
    pool_summaries,
    summarize,
    summarize_weighted,
)
from jmvn.distributions.gaussian import Gaussian
from jmvn.distributions.normal_inverse_wishart import (
    NormalInverseWishart,
    build_bartlett_factor,
    compute_bartlett_concentrations,
)
from jmvn.foundations.arguments import Numbers, check_type, promote_to_float
from jmvn.foundations.errors import InputError
from jmvn.foundations.linalg import (
    cholesky,
    compute_gram,
    compute_outer_product,
    invert_lower,
    matmul,
    matvec,
)
from jmvn.foundations.noise.gamma import request_gamma_noise, transform_to_log_gamma
from jmvn.foundations.noise.requests import Normal
from jmvn.foundations.pytree import pytree, replace_fields
from jmvn.foundations.runtime_checks import jit_with_checks
from jmvn.mcmc.kernel import Kernel, check_vector_position
from jmvn.mixtures.missing_data import MissingData, locate_missing_data
from jmvn.mixtures.responsibilities import WhitenedMixture


class GaussianDraw(NamedTuple):
    """A draw of `semiconjugate_gibbs`. A run adds leading axes (chains, draws) to each field.

    Attributes:
        mean: shape (d,).
        cov: shape (d, d).

    Example:
        >>> import jax, jmvn, numpy as np
        >>> x = [[1.0, 2.0], [2.0, 3.0], [3.0, 5.0]]
        >>> prior = jmvn.Gaussian([0.0, 0.0], 100 * np.eye(2))
        >>> kernel = jmvn.semiconjugate_gibbs(x, prior, 4, np.eye(2))
        >>> mean, cov = jmvn.run_chains(jax.random.key(0), kernel, draws=100, warmup=0).draws
        >>> mean.shape
        (4, 100, 2)
    """

    mean: Array
    cov: Array


def semiconjugate_gibbs(
    x: Numbers | Summary,
    mean_prior: Gaussian,
    df: Numbers,
    scale: Numbers,
    *,
    observed: Numbers = None,
    lower: Numbers = None,
    upper: Numbers = None,
) -> Kernel:
    """Build a kernel for μ ~ `mean_prior` and, independently, Σ ~ inverse-Wishart(df, scale).

    An `init` for `run_chains` is a mean.

    Args:
        x: rows of shape (n, d), or a `Summary`. A step's cost does not grow with complete rows.
        mean_prior: a `Gaussian`.
        df, scale: the inverse-Wishart's parameters.
        observed: booleans like `x`, false at each missing value. It may be traced. By default the
            missing values are the NaNs of a concrete `x`. They are assumed missing at random.
        lower, upper: bounds on the missing values that are censored.

    Returns:
        A kernel whose draws are `GaussianDraw`s.

    Raises:
        InputError: if the priors are invalid or do not match the columns of `x`, `lower` is not
            below `upper`, or a `Summary` is combined with `observed`, `lower` or `upper`.

    Example:
        >>> import jax, jmvn, numpy as np
        >>> x = [[1.0, 2.0], [2.0, 3.0], [3.0, 5.0]]
        >>> prior = jmvn.Gaussian([0.0, 0.0], 100 * np.eye(2))
        >>> kernel = jmvn.semiconjugate_gibbs(x, prior, 4, np.eye(2))
        >>> jmvn.run_chains(jax.random.key(0), kernel, draws=100, warmup=0).draws.cov.shape
        (4, 100, 2, 2)
    """
    if isinstance(x, Summary):
        if not (observed is lower is upper is None):
            raise InputError("observed, lower and upper need rows, not a Summary.")
        return _build_kernel(as_summary(x), None, 0, mean_prior, df, scale)
    x, origin = center_rows(x)
    x, missing_data = locate_missing_data(x, origin, observed, lower, upper)
    return _build_kernel(
        summarize(x) if missing_data is None else x, missing_data, origin, mean_prior, df, scale
    )


class _SemiconjugateState(NamedTuple):
    mean: Array
    whitener: Array
    imputed: Array | None  # the incomplete rows as last imputed, of shape (d, rows)


@pytree
class SemiconjugateGibbs(Kernel):
    mean_prior: Gaussian
    df: Array
    scale: Array
    complete: Summary  # of the rows with no missing value
    initial_imputation: Array | None
    missing_data: MissingData | None
    origin: Array

    def start(self, key: PRNGKey, position: Any) -> _SemiconjugateState:
        dim, dtype = self.mean_prior.dim, self.mean_prior.dtype
        summary = self._summarize_rows(self.initial_imputation)
        mean = jnp.where(summary.count > 0, summary.mean, self.mean_prior.mean)
        if position is not None:
            mean = check_vector_position(position, dim, dtype) - self.origin
        cholesky_factor = cholesky(
            self._compute_posterior_scale(mean, summary) / (self.df + summary.count)
        )
        return _SemiconjugateState(mean, invert_lower(cholesky_factor), self.initial_imputation)

    def noise(self, state: Any) -> Any:
        dim, dtype = self.mean_prior.dim, self.mean_prior.dtype
        return (
            request_gamma_noise((dim,), dtype),
            Normal((dim, dim), dtype),
            self.missing_data and self.missing_data.request_noise(),
        )

    def prepare(self, state: _SemiconjugateState, noise: Any) -> tuple[Array, Array, Any]:
        gamma_noise, normals, imputation_noise = noise
        count = self.complete.count + (
            0 if self.missing_data is None else len(self.missing_data.rows)
        )
        concentrations = compute_bartlett_concentrations(self.df + count, self.mean_prior.dim)
        return (
            build_bartlett_factor(transform_to_log_gamma(gamma_noise, concentrations), normals),
            normals[0],
            imputation_noise,
        )

    def step(self, state: _SemiconjugateState, noise: Any) -> _SemiconjugateState:
        bartlett_factor, normals, imputation_noise = noise
        imputed = state.imputed
        if self.missing_data is not None and imputed is not None:
            mixture = WhitenedMixture(
                jnp.zeros(1, imputed.dtype), state.mean[None], state.whitener[None]
            )
            imputed = self.missing_data.impute(mixture, imputed, imputation_noise)
        summary = self._summarize_rows(imputed)
        whitener = matmul(
            bartlett_factor,
            invert_lower(cholesky(self._compute_posterior_scale(state.mean, summary))),
        )
        posterior = update_mean(self.mean_prior, summary, whitener)
        return _SemiconjugateState(
            posterior.mean + matvec(posterior.lower, normals), whitener, imputed
        )

    def draw(self, state: _SemiconjugateState) -> GaussianDraw:
        return GaussianDraw(state.mean + self.origin, compute_gram(invert_lower(state.whitener)))

    def default_warmup(self, position: Any) -> int:
        return 100 if self.missing_data is None else 500

    def _summarize_rows(self, imputed: Array | None) -> Summary:
        if imputed is None:
            return self.complete
        return pool_summaries(
            self.complete, summarize_weighted(imputed.T, jnp.ones_like(imputed[0]))
        )

    def _compute_posterior_scale(self, mean: Array, summary: Summary) -> Array:
        return (
            self.scale
            + summary.scatter
            + summary.count * compute_outer_product(summary.mean - mean)
        )


@jit_with_checks()
def _build_kernel(
    x: Any,
    missing_data: MissingData | None,
    origin: Numbers,
    mean_prior: Gaussian,
    df: Numbers,
    scale: Numbers,
) -> SemiconjugateGibbs:
    check_type("mean_prior", mean_prior, Gaussian)
    complete = (
        x
        if missing_data is None
        else summarize(x, jnp.ones(len(x), x.dtype).at[missing_data.rows].set(0))
    )
    dtype = jnp.result_type(complete.mean, float)
    complete, mean_prior = match_data_and_prior(complete, mean_prior, dtype)
    scale, origin = promote_to_float(dtype, scale=scale, origin=origin)
    wishart = NormalInverseWishart(mean_prior.mean, 1, df, scale)
    if wishart.batch_shape:
        raise InputError("df must be one number, and scale one matrix. Use vmap for many.")
    centered_prior = replace_fields(mean_prior, mean=mean_prior.mean - origin)
    initial_imputation = None if missing_data is None else x[missing_data.rows].T
    return SemiconjugateGibbs(
        centered_prior,
        wishart.df,
        wishart.scale,
        complete,
        initial_imputation,
        missing_data,
        origin,
    )
