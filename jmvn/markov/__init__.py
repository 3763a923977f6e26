"""Markov chains on the states 0, ..., n − 1. `P[i, j]` is the probability of moving from i to j.

Each function takes one matrix; use `jax.vmap` for many. Where a traced matrix is invalid, a float
result is NaN, a boolean result is False, a period is 0 and a path is −1.
"""

from jmvn.markov.dynamics import evolve, metropolis, simulate
from jmvn.markov.equilibrium import is_reversible, spectral_gap, stationary
from jmvn.markov.structure import is_irreducible, period

__all__ = [
    "evolve",
    "is_irreducible",
    "is_reversible",
    "metropolis",
    "period",
    "simulate",
    "spectral_gap",
    "stationary",
]
