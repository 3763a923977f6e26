"""Each component's marginals, averaged over the draws of a `PosteriorEnsemble`.

The `build_*` functions take and return NumPy arrays, so that they compile nothing.
"""

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmvn.conjugate.ensemble import PosteriorEnsemble
from jmvn.conjugate.predictive import predictive
from jmvn.conjugate.summary import Summary
from jmvn.distributions.gaussian import Gaussian
from jmvn.distributions.mixture import Mixture, construct_mixture
from jmvn.distributions.normal_inverse_wishart import NormalInverseWishart
from jmvn.distributions.student_t import StudentT
from jmvn.foundations.pytree import construct_unchecked


@jax.jit
def split_predictive(ensemble: PosteriorEnsemble) -> tuple[Array, Mixture]:
    """The components' weights, and a batch of their predictives, each a mixture over draws."""
    per_draw = predictive(ensemble.posteriors)
    log_weights = (ensemble.log_weights[:, None] + per_draw.log_weights).T
    components = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), per_draw.components)
    predictives = construct_mixture(jax.nn.log_softmax(log_weights), components)
    return jnp.exp(log_weights).sum(-1), predictives


@jax.jit
def summarize_components(ensemble: PosteriorEnsemble) -> tuple[Array, Array, Array, Array]:
    """Each component's weight, posterior mean, the sd of that mean, and the sd of a new row."""
    weights, predictives = split_predictive(ensemble)
    return weights, *ensemble.compute_mean_moments(), jnp.sqrt(predictives.var)


def build_conjugate_mean(
    log_weights: np.ndarray, draws: NormalInverseWishart, column: int
) -> Mixture:
    """The distribution of the mean of `column`, under `draws` with batch shape (draws,)."""
    df = draws.predictive_df
    scale = np.linalg.norm(draws.lower[:, column], axis=-1) / np.sqrt(draws.count * df)
    return _build_student_mixture(log_weights, df, draws.mean[:, column], scale)


def build_data_mean(draws: Summary, column: int) -> Mixture:
    """The Student-t of the sample mean of `column`, averaged over equally weighted `draws`."""
    count = draws.count
    scale = np.sqrt(draws.scatter[:, column, column] / count / (count - 1))
    log_weights = np.full(len(count), -np.log(len(count)))
    return _build_student_mixture(log_weights, count - 1, draws.mean[:, column], scale)


def build_gaussian_mean(log_weights: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> Mixture:
    """A univariate mixture of Gaussians. Each argument has shape (draws,)."""
    components = construct_unchecked(Gaussian, mean=mean[:, None], lower=sd[:, None, None])
    return construct_mixture(cast(Array, log_weights), components)


def _build_student_mixture(
    log_weights: np.ndarray, df: Array, loc: Array, scale: np.ndarray
) -> Mixture:
    components = construct_unchecked(StudentT, df=df, loc=loc[:, None], lower=scale[:, None, None])
    return construct_mixture(cast(Array, log_weights), components)
