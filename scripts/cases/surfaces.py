"""Response surfaces."""

from typing import Any

import jax.numpy as jnp
import numpy as np

import jmvn
from jmvn.foundations.runtime_checks import jit_with_checks
from jmvn.regression.posterior import Particles, build_surface, prepare_data
from scripts import cases
from scripts.cases import ROWS, Case

_GENERATOR = np.random.default_rng(1)
INPUTS = _GENERATOR.uniform(-1, 1, (12, 2))
OUTPUTS = np.exp(ROWS[:, :2] / 2)
POINTS = np.array([[0.2, -0.3], [0.5, 0.9]])
HYPERPARAMETERS = 0.5 * _GENERATOR.standard_normal((2, 4, 10)) - 0.5


@jit_with_checks()
def predict_given_particles(x: Any, y: Any, points: Any) -> Any:
    """The smooth part of a fit. The sampler's decisions are the other case's."""
    data = prepare_data(x, y, False, True, None, None, None)
    particles = Particles(jnp.asarray(HYPERPARAMETERS, x.dtype), None)
    surface = build_surface(cases.create_key(), data, particles)
    return surface.predict(points), surface.log_prob(points, surface.unwarp_outputs(y[:2]))


def fit_and_predict(x: Any, y: Any) -> Any:
    surface = jmvn.surface_posterior(cases.create_key(), x, y, particles=16)
    return surface.predict(POINTS).mean


CASES = [
    Case("Surface.predict", predict_given_particles, (INPUTS, OUTPUTS, POINTS), float32=5e-3),
    Case(
        "surface_posterior", fit_and_predict, (INPUTS, OUTPUTS[:, :1]), smooth=False, float32=None
    ),
]
