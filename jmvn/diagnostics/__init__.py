"""Convergence diagnostics and Monte Carlo errors for draws from Markov chains."""

from jmvn.diagnostics.convergence import Diagnostics, diagnose
from jmvn.diagnostics.correlation import autocorrelation
from jmvn.diagnostics.monte_carlo_error import expectation
from jmvn.diagnostics.nested import nested_rhat

__all__ = ["Diagnostics", "autocorrelation", "diagnose", "expectation", "nested_rhat"]
