"""Whether a partly observed row is typical of any component."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jmvn.distributions.conditioning import PartitionedFactor
from jmvn.distributions.mixture import Mixture, as_mixture
from jmvn.distributions.student_t import StudentT
from jmvn.foundations.linalg import matvec
from jmvn.mixtures.conditioning import Condition

_TAIL_PROBABILITY = 0.001
_MIN_QUANTILE_EXCESS = 9.8  # of the quantile over its degrees of freedom; smallest at one


def tabulate_distance_limits(dim: int) -> np.ndarray:
    """The 99.9% chi-squared quantile for each number of observed columns, from 0 to `dim`."""
    from scipy.special import chdtri

    return chdtri(np.maximum(np.arange(dim + 1), 1), _TAIL_PROBABILITY)


def compute_typical_weight(
    dist: StudentT | Mixture, condition: Condition, limits: Array | None = None
) -> Array:
    """The total weight of the components for which the observed values are typical.

    Values are typical if their squared Mahalanobis distance is within `limits`, from
    `tabulate_distance_limits`. Without those, the result is a lower bound that needs no SciPy,
    which is slow to import. Every component counts, whether `condition` allows it or not.
    """
    mixture, (observed, values, _) = as_mixture(dist), condition
    offsets = jnp.where(observed, values, 0)[..., None, :] - mixture.components.loc
    whitener = PartitionedFactor.from_mask(mixture.components.lower, observed).whitener
    squared_distances = jnp.square(matvec(whitener, offsets)).sum(-1)
    limit = observed.sum() + _MIN_QUANTILE_EXCESS if limits is None else limits[observed.sum()]
    return (jnp.exp(mixture.log_weights) * (squared_distances <= limit)).sum(-1)
