"""Simulation-based calibration of effects: a prior draw is uniform in its own posterior."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jmvn
from tests.regression.dense_process import build_covariance, sample_prior

SIMULATION_COUNT = 200
DESIGN = np.array([*itertools.product([-1, 0, 1], [-1, 1], [0, 1])], float)
LEVELS = 0.9, 0.5
BIN_PROBABILITIES = np.array([0.05, 0.2, 0.25, 0.25, 0.2, 0.05])


def compute_true_effects(values):
    cells = values.reshape(3, 2, 2)
    by_a, by_ab = cells.mean((1, 2)), cells.mean(2)
    return {
        ("a", "main"): by_a[2] - by_a[0],
        ("b", "main"): np.diff(cells.mean((0, 2))).item(),
        ("c", "main"): np.diff(cells.mean((0, 1))).item(),
        ("a", "curvature"): (by_a[0] + by_a[2]) / 2 - by_a[1],
        ("a × b", "interaction"): np.diff(by_ab[2] - by_ab[0]).item() / 2,
    }


@pytest.fixture(scope="module")
def bins():
    """For each effect and simulation, how many of its posterior quantiles the truth exceeds."""
    rng, records = np.random.default_rng(0), []
    for seed in range(SIMULATION_COUNT):
        cov, noise = build_covariance(sample_prior(rng, 3), DESIGN, [False, False, True])
        values = rng.multivariate_normal(np.zeros(len(DESIGN)), cov, method="eigh")
        # The posterior follows any shift or rescaling, so one mean and one scale stand for all.
        y = values + rng.normal(-1000, np.sqrt(noise), len(DESIGN))
        table = pd.DataFrame(DESIGN, columns=list("abc")).assign(y=y)
        model = jmvn.fit(table, inputs=list("abc"), categorical=["c"], seed=seed)
        wide, narrow = (
            model.estimate_effects(level=level).set_index(["input", "effect"]) for level in LEVELS
        )
        quantiles = pd.concat(
            [wide[["lower", "estimate", "upper"]], narrow[["lower", "upper"]]], axis=1
        )
        truths = compute_true_effects(values).items()
        records.append({key: (truth > quantiles.loc[key]).sum() for key, truth in truths})
    return pd.DataFrame(records)


@pytest.mark.parametrize("effect", [*compute_true_effects(np.zeros(12))], ids=" ".join)
def test_true_effects_fall_uniformly_among_the_quantiles(bins, effect):
    counts = np.bincount(bins[effect], minlength=len(BIN_PROBABILITIES))
    assert stats.chisquare(counts, SIMULATION_COUNT * BIN_PROBABILITIES).pvalue > 1e-3
