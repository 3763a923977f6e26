"""The conjugate family of a Gaussian mixture."""

import jax
import jax.numpy as jnp
from jax import Array

from jmvn.conjugate.posterior import update_prior
from jmvn.conjugate.summary import Summary
from jmvn.distributions.mixture import Mixture, construct_mixture
from jmvn.distributions.normal_inverse_wishart import (
    NormalInverseWishart,
    compute_bartlett_concentrations,
)
from jmvn.foundations.arguments import Numbers, check_trailing_shape, check_type, promote_to_float
from jmvn.foundations.errors import InputError
from jmvn.foundations.noise import Normal, Uniform
from jmvn.foundations.noise.gamma import request_gamma_noise, transform_to_log_gamma
from jmvn.foundations.pytree import construct_unchecked, pytree
from jmvn.foundations.runtime_checks import jit_with_checks, mask_with_nan, require


@pytree
class MixturePosterior:
    """A Dirichlet over a mixture's weights, and a normal-inverse-Wishart over each component.

    Args:
        concentration: the Dirichlet's parameters, of shape (K,).
        components: a `NormalInverseWishart` with a leading axis of length K, or one for all.

    Attributes:
        concentration: shape (K,).
        components: a `NormalInverseWishart` with batch shape (K,).

    Raises:
        InputError: if `concentration` is not positive and finite, or the shapes disagree.

    Example:
        >>> import jmvn
        >>> component = jmvn.NormalInverseWishart([0.0], 1, 3, [[1.0]])
        >>> prior = jmvn.MixturePosterior([1.0, 3.0], component)
        >>> print(prior.weights)
        [0.25 0.75]
    """

    concentration: Array
    components: NormalInverseWishart

    def __init__(self, concentration: Numbers, components: NormalInverseWishart) -> None:
        vars(self).update(vars(_check_and_construct(concentration, components)))

    @property
    def weights(self) -> Array:
        """The expected weights."""
        return self.concentration / self.concentration.sum(-1, keepdims=True)

    def update_with(self, data: Summary) -> "MixturePosterior":
        """The conjugate update, unchecked. `mixture_posterior` is the checked form, for rows.

        Args:
            data: a `Summary` of each component's rows, with a leading axis of length K.

        Returns:
            The posterior, with its components in the same order.

        Example:
            >>> import jax
            >>> import jmvn
            >>> component = jmvn.NormalInverseWishart([0.0], 1, 3, [[1.0]])
            >>> prior = jmvn.MixturePosterior([1.0, 3.0], component)
            >>> data = jax.vmap(jmvn.summarize)(jax.numpy.array([[[0.0]], [[5.0]]]))
            >>> print(prior.update_with(data).concentration)
            [2. 4.]
        """
        return construct_mixture_posterior(
            self.concentration + data.count, update_prior(self.components, data)
        )

    def _canonicalize(self) -> "MixturePosterior":
        """Called by `jit_with_checks`: NaN if an optimizer has moved a leaf out of its domain."""
        is_valid = require(~(self.concentration < 0).any(-1), "concentration must not be negative.")
        return construct_mixture_posterior(
            mask_with_nan(self.concentration, is_valid), self.components._canonicalize()
        )

    def argsort_components(self) -> Array:
        """The permutation that sorts the components by decreasing weight.

        Returns:
            Indices of shape (K,). Ties go to the smaller mean, compared on the first four columns.

        Example:
            >>> import jmvn
            >>> component = jmvn.NormalInverseWishart([0.0], 1, 3, [[1.0]])
            >>> prior = jmvn.MixturePosterior([1.0, 3.0], component)
            >>> print(prior.argsort_components())
            [1 0]
        """
        means = self.components.mean[:, :4].T[::-1]
        return jnp.lexsort(jax.lax.stop_gradient(jnp.vstack([means, -self.concentration])))


def construct_mixture_posterior(
    concentration: Array, components: NormalInverseWishart
) -> MixturePosterior:
    return construct_unchecked(MixturePosterior, concentration=concentration, components=components)


def broadcast_prior(prior: NormalInverseWishart, component_count: int) -> MixturePosterior:
    """`prior` for each of `component_count` components, with a flat Dirichlet."""
    copies = jax.tree.map(
        lambda leaf: jnp.broadcast_to(leaf, (component_count, *leaf.shape)), prior
    )
    return construct_mixture_posterior(jnp.ones(component_count, prior.dtype), copies)


@jit_with_checks()
def _check_and_construct(
    concentration: Numbers, components: NormalInverseWishart
) -> MixturePosterior:
    check_type("components", components, NormalInverseWishart)
    (concentration,) = promote_to_float(components.dtype, concentration=concentration)
    if concentration.ndim != 1:
        raise InputError(
            f"concentration must have shape (K,), but has shape {concentration.shape}."
        )
    if not components.batch_shape:
        components = broadcast_prior(components, len(concentration)).components
    check_trailing_shape("concentration", concentration, *components.batch_shape)
    is_valid = (concentration > 0) & (concentration < jnp.inf)
    is_valid = require(is_valid.all(), "concentration must be positive and finite.")
    return construct_mixture_posterior(mask_with_nan(concentration, is_valid), components)


def request_parameter_noise(
    component_count: int, dim: int, dtype: jnp.dtype
) -> tuple[tuple[Normal, Uniform], Normal]:
    """The noise that `sample_mixture_parameters` consumes."""
    gamma_noise = request_gamma_noise((component_count, dim + 1), dtype)
    return gamma_noise, Normal((component_count, dim, dim), dtype)


def sample_mixture_parameters(
    posterior: MixturePosterior, noise: tuple[tuple[Array, Array], Array]
) -> Mixture:
    """One draw of the weights, means and covariances, as a mixture of Gaussians."""
    (gamma_noise, normals), components = noise, posterior.components
    concentrations = compute_bartlett_concentrations(components.df, components.dim)
    log_gammas = transform_to_log_gamma(
        gamma_noise, jnp.column_stack([concentrations, posterior.concentration])
    )
    gaussians = components._from_noise(log_gammas[:, :-1], normals)
    return construct_mixture(jax.nn.log_softmax(log_gammas[:, -1]), gaussians)
