"""The multivariate Student-t distribution."""

from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array

from jmvn.distributions.elliptical import (
    Elliptical,
    check_location,
    factor_with_parameters,
    narrow_flags,
)
from jmvn.foundations.arguments import Numbers, broadcast_batch_shapes, promote_to_float
from jmvn.foundations.linalg import compute_gram
from jmvn.foundations.noise.gamma import sample_log_gamma
from jmvn.foundations.noise.stream import RandomStream
from jmvn.foundations.pytree import construct_unchecked, pytree, replace_fields
from jmvn.foundations.runtime_checks import jit_with_checks, mask_with_nan, require
from jmvn.foundations.special import (
    compute_student_log_cdf,
    compute_student_log_density,
    compute_student_quantile,
    interpolate_student_log_cdf,
)


@pytree
class StudentT(Elliptical):
    """A multivariate Student-t distribution, or a batch of them.

    Args:
        df: the degrees of freedom, positive.
        loc: shape (..., d).
        scale: a matrix of shape (..., d, d). The covariance is `df / (df - 2)` times it.

    Attributes:
        df: the degrees of freedom.
        loc: the location.
        lower: the Cholesky factor of `scale`.

    Raises:
        InputError: if the shapes do not match, a value is not finite, `df` is not positive, or
            `scale` is not symmetric and positive definite.

    Example:
        >>> import jmvn
        >>> print(jmvn.StudentT(4, [0.0], [[1.0]]).cov)
        [[2.]]
    """

    df: Array
    loc: Array
    lower: Array
    _EVENT_RANKS: ClassVar = {"df": 0, "loc": 1, "lower": 2}

    def __init__(self, df: Numbers, loc: Numbers, scale: Numbers) -> None:
        vars(self).update(vars(_build_from_scale(df, loc, scale)))

    @property
    @jit_with_checks()
    def scale(self) -> Array:
        """The scale matrix: shape (..., d, d)."""
        return jnp.broadcast_to(compute_gram(self.lower), (*self.batch_shape, self.dim, self.dim))

    @property
    @jit_with_checks()
    def mean(self) -> Array:
        """`loc`; NaN for df ≤ 1, where there is no mean."""
        return jnp.where(self.df[..., None] > 1, self.loc, jnp.nan)

    @property
    @jit_with_checks()
    def cov(self) -> Array:
        """The covariance; infinite for df ≤ 2."""
        return _convert_scale_to_cov(self.df[..., None, None], self.scale)

    @property
    @jit_with_checks()
    def var(self) -> Array:
        """The variance of each column; infinite for df ≤ 2."""
        return _convert_scale_to_cov(self.df[..., None], self._compute_scale_diagonal())

    @property
    @jit_with_checks()
    def precision(self) -> Array:
        """The inverse of `cov`; zero for df ≤ 2."""
        return self._invert_scale() * jnp.maximum(1 - 2 / self.df, 0)[..., None, None]

    def _canonicalize(self) -> Self:
        is_valid = require(
            ~(self.df <= 0),
            "The distribution's df is not positive. "
            "If an optimizer updated it, reduce the learning rate.",
        )
        return replace_fields(super()._canonicalize(), df=mask_with_nan(self.df, is_valid))

    def _replace_loc_and_factor(self, loc: Array, cholesky_factor: Array) -> Self:
        return replace_fields(self, loc=loc, lower=cholesky_factor)

    def _condition_radial(self, squared_radius: Array, count: Array | int) -> tuple[Self, Array]:
        df = self.df + count
        return replace_fields(self, df=df), jnp.sqrt((self.df + squared_radius) / df)

    def _compute_radial_log_density(self, squared_radius: Array, dim: Array | int) -> Array:
        return compute_student_log_density(self.df, squared_radius, dim)

    def _scale_normals(self, stream: RandomStream, step: Array | int, normals: Array) -> Array:
        concentration = jnp.broadcast_to(self.df / 2, normals.shape[:-1])
        log_ratio = jnp.log(self.df / 2) - sample_log_gamma(stream.fold_in(1), concentration, step)
        return normals * jnp.exp(log_ratio / 2)[..., None]

    def _compute_standard_log_cdf(self, t: Array) -> Array:
        return compute_student_log_cdf(self.df[..., None], t)

    def _compute_standard_quantile(self, q: Array) -> Array:
        return compute_student_quantile(self.df[..., None], q)


@pytree
class SharedDfStudentT(StudentT):
    """A batch whose elements all have one `df`, so that their tail integral is interpolated."""

    def __init__(self, dist: StudentT) -> None:
        vars(self).update(vars(dist))

    def _compute_standard_log_cdf(self, t: Array) -> Array:
        return interpolate_student_log_cdf(self.df.ravel()[0], t)

    def _compute_standard_quantile(self, q: Array) -> Array:
        return compute_student_quantile(self.df.ravel()[0], q)


def _convert_scale_to_cov(df: Array, scale: Array) -> Array:
    is_infinite = df <= 2
    signed_infinity = jnp.where(scale == 0, 0, jnp.sign(scale) * jnp.inf)
    return jnp.where(is_infinite, signed_infinity, scale * df / jnp.where(is_infinite, 1, df - 2))


@jit_with_checks()
def _build_from_scale(df: Numbers, loc: Numbers, scale: Numbers) -> StudentT:
    loc, scale = promote_to_float(loc=loc, scale=scale)
    (df,) = promote_to_float(loc.dtype, df=df)
    is_valid = check_location("loc", loc, "scale", scale)
    broadcast_batch_shapes(df=df.shape, loc=loc.shape[:-1], scale=scale.shape[:-2])
    is_df_valid = require((df > 0) & (df < jnp.inf), "df must be positive and finite.")
    loc, lower, is_valid = factor_with_parameters("scale", scale, loc, is_valid & is_df_valid)
    df = mask_with_nan(df, is_df_valid & narrow_flags(is_valid, df.shape))
    return construct_unchecked(StudentT, df=df, loc=loc, lower=lower)
