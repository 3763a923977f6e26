"""Priors on a surface's output means: the averages of its functions over the runs."""

import jax
import jax.numpy as jnp
from jax import Array

from jmvn.conjugate.mean_prior import MeanPrior, apply_mean_prior
from jmvn.distributions.normal_inverse_wishart import NormalInverseWishart
from jmvn.foundations.pytree import construct_unchecked, replace_fields
from jmvn.regression.data import OutputRows
from jmvn.regression.surface import Surface


def shift_means(surface: Surface, rows: OutputRows, mean_prior: MeanPrior) -> Surface:
    """The surface after a prior on the means of some outputs, which must not be warped.

    Under a flat intercept, that average is independent of the function's shape, and has the
    posterior of a sample mean whose covariance is the noise's. So the prior moves each function by
    a constant, and a conflict adds to the noise, exactly as in a joint model of the residuals.
    """
    processes, totals = surface.processes, rows.weights.sum(1)
    # Only the means that have priors matter, and a censored cell counts as its imputed value.
    fitted = jax.vmap(OutputRows.compute_mean)(rows, rows.y)

    def update_particle(noise_variances: Array) -> tuple[Array, Array]:
        sds = jnp.sqrt(noise_variances * surface.df * totals.max() / totals)
        before = construct_unchecked(
            NormalInverseWishart,
            mean=fitted,
            count=totals.max(),
            df=surface.df + len(totals) - 1,
            lower=sds[:, None] * surface.correlation_factor,
        )
        after = apply_mean_prior(before, mean_prior).posterior
        return after.mean - fitted, noise_variances * (after.lower**2).sum(1) / sds**2

    shifts, noise_variances = jax.vmap(update_particle, 1, 1)(processes.noise_variance)
    processes = replace_fields(
        processes, intercept=processes.intercept + shifts, noise_variance=noise_variances
    )
    return replace_fields(surface, processes=processes)
