"""The distribution of a new row."""

from typing import overload

import jax.numpy as jnp

from jmvn.conjugate.mixture_family import MixturePosterior
from jmvn.distributions.gaussian import Gaussian
from jmvn.distributions.mixture import Mixture
from jmvn.distributions.normal_inverse_wishart import NormalInverseWishart
from jmvn.distributions.student_t import StudentT
from jmvn.foundations.arguments import check_type
from jmvn.foundations.errors import InputError
from jmvn.foundations.pytree import construct_unchecked
from jmvn.foundations.runtime_checks import jit_with_checks


@overload
def predictive(posterior: NormalInverseWishart) -> StudentT: ...
@overload
def predictive(posterior: MixturePosterior) -> Mixture: ...
@jit_with_checks()
def predictive(posterior: NormalInverseWishart | MixturePosterior) -> StudentT | Mixture:
    """The distribution of a NEW ROW, with the unknown parameters integrated out.

    Args:
        posterior: a `NormalInverseWishart` or a `MixturePosterior`.

    Returns:
        A `StudentT`, or for a `MixturePosterior` a `Mixture` of them.

    Raises:
        InputError: if `posterior` has another type, such as the `Gaussian` of `mean_posterior`.

    Example:
        >>> import jmvn
        >>> print(jmvn.predictive(jmvn.NormalInverseWishart([0.0], 1, 3, [[1.0]])).df)
        3.0
    """
    if isinstance(posterior, Gaussian):
        raise InputError(
            "posterior is a Gaussian, which describes only the mean. A new row follows "
            "Gaussian(posterior.mean, posterior.cov + cov); or start from jmvn.posterior."
        )
    check_type("posterior", posterior, NormalInverseWishart, MixturePosterior)
    if isinstance(posterior, MixturePosterior):
        components = predictive(posterior.components)
        return construct_unchecked(
            Mixture, log_weights=jnp.log(posterior.weights), components=components
        )
    df = posterior.predictive_df
    scale_factor = jnp.sqrt((1 + 1 / posterior.count) / df)[..., None, None]
    return construct_unchecked(
        StudentT, df=df, loc=posterior.mean, lower=posterior.lower * scale_factor
    )
