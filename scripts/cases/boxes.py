"""The truncated normal, and the queries on boxes."""

from typing import Any

import jax.numpy as jnp
import numpy as np

import jmvn
from scripts import cases
from scripts.cases import FACTOR, MEAN, Case
from scripts.cases.distributions import build_gaussian, build_student_t

LOWER = np.array([0.0, -1.5, 1.0])
WIDTHS = np.array([np.inf, 1.0, 2.0])


def add_widths(lower: Any) -> Any:
    return lower + WIDTHS.astype(lower.dtype)


def sample_intervals(lower: Any) -> Any:
    return jmvn.truncated_normal(cases.create_key(), 4 * lower, add_widths(4 * lower))


def compute_log_probability(mean: Any, factor: Any, lower: Any) -> Any:
    dist = build_student_t(mean, factor)
    return jmvn.box_log_prob(cases.create_key(), dist, lower, add_widths(lower), points=256).value


def sample_exactly(mean: Any, factor: Any, lower: Any) -> Any:
    return jmvn.sample_box(
        cases.create_key(), build_gaussian(mean, factor), lower, add_widths(lower), 4
    )


def run_short_chain(lower: Any) -> Any:
    """With five columns, each step has a sweep as well as a jump."""
    dist = jmvn.Gaussian(jnp.zeros_like(lower), (jnp.eye(5, dtype=lower.dtype) + 1) / 2)
    kernel = jmvn.gibbs(dist, lower=lower)
    return jmvn.run_chains(
        cases.create_key(), kernel, draws=3, chains=2, warmup=0, init=lower
    ).draws


CASES = [
    Case("box: truncated_normal", sample_intervals, (LOWER,)),
    Case("box_log_prob", compute_log_probability, (MEAN, FACTOR, LOWER)),
    Case("sample_box", sample_exactly, (MEAN, FACTOR, LOWER), smooth=False, float32=None),
    Case("box gibbs", run_short_chain, (np.linspace(-1, 1, 5),), smooth=False, float32=None),
]
