"""The main job with XLA's optimiser on, as users run it. The other tests turn it off."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from scripts.simulated_tables import simulate_response


def test_prediction_from_a_file_matches_least_squares(tmp_path):
    rng = np.random.default_rng(0)
    rows = simulate_response(rng, rng.standard_normal((400, 3)))
    pd.DataFrame(rows, columns=list("abcy")).to_csv(tmp_path / "runs.csv", index=False)
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("XLA_", "JAX_"))
    }
    arguments = [tmp_path / "runs.csv", "a=1", "b=1", "c=1", "--format", "csv"]
    output = subprocess.check_output(
        [sys.executable, "-m", "jmvn", "predict", *arguments],
        cwd=Path(__file__).parents[1],
        env=environment | {"JMVN_CACHE": ""},
        text=True,
    )
    (prediction,) = pd.read_csv(io.StringIO(output)).itertuples()

    design = np.column_stack([np.ones(400), rows[:, :3]])
    coefficients, (residual_squares,), *_ = np.linalg.lstsq(design, rows[:, 3])
    variance = residual_squares / 396 * (1 + np.linalg.inv(design.T @ design).sum())
    expected = stats.t.interval(0.95, 396, coefficients.sum(), np.sqrt(variance))
    assert (prediction.lower, prediction.upper) == pytest.approx(expected, abs=0.03)
