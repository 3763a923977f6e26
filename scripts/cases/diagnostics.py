"""Diagnostics, and estimates from draws."""

from typing import Any

import jax.numpy as jnp
import numpy as np

import jmvn
from scripts.cases import MEAN, Case

# Moving sums of noise, so that neighbouring draws are correlated.
_NOISE = np.random.default_rng(0).standard_normal((4, 41, 3))
DRAWS = _NOISE[:, 1:] + _NOISE[:, :-1]


def compute_estimates(draws: Any, mean: Any) -> dict[str, Any]:
    def log_prior(mean: Any, draw: Any) -> Any:
        return -jnp.log1p(jnp.square(draw - mean)).sum()

    return {
        "autocorrelation": jmvn.autocorrelation(draws, 5),
        "nested_rhat": jmvn.nested_rhat(draws, 2),
        "expectation": jmvn.expectation(draws, jnp.sin),
        "draw_sensitivity": jmvn.draw_sensitivity(draws, jnp.sum, log_prior, mean),
    }


CASES = [
    # Rounding can swap two ranks.
    Case("diagnostics: diagnose", jmvn.diagnose, (DRAWS,), smooth=False, float32=1e-2),
    Case("diagnostics: autocorrelation, nested_rhat, estimates", compute_estimates, (DRAWS, MEAN)),
]
