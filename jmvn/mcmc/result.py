"""The result of a run."""

from typing import Any

from jax import Array

from jmvn.distributions.moments import Moments
from jmvn.foundations.pytree import pytree


@pytree
class Chains:
    """The result of `run_chains`. Pass it as `init`, with the same key, to resume the run.

    Attributes:
        draws: leaves of shape (chains, draws, ...), without warm-up; None with `moments=True`.
        moments: with `moments=True`, each chain's `.mean` and `.var`; else None.
        valid: for each chain, whether it passed `Kernel.is_valid`. If not, its draws are NaN.
        info: each chain's statistics, by name.
        state: each chain's final state.
        steps: the number of steps that each chain has taken, warm-up included.

    Example:
        >>> import jax, jmvn
        >>> kernel = jmvn.gibbs(jmvn.Gaussian([0.0, 0.0], [[1.0, 0.99], [0.99, 1.0]]))
        >>> chains = jmvn.run_chains(jax.random.key(0), kernel, draws=100)
        >>> print(chains.valid, chains.steps)
        [ True  True  True  True] 100
    """

    draws: Any
    moments: Moments | None
    valid: Array
    info: dict[str, Array]
    state: Any
    steps: Array

    @property
    def acceptance_rate(self) -> Array:
        """Each chain's fraction of accepted proposals since warm-up, for a Metropolis kernel."""
        if "acceptance_rate" not in self.info:
            raise AttributeError("This kernel rejects nothing, so it has no acceptance rate.")
        return self.info["acceptance_rate"]
