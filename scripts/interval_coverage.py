"""Coverage, width and accuracy of 90% intervals, on simulated tables and on any files given.

python scripts/interval_coverage.py [TABLE ...]
"""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import jax
import numpy as np
import pandas as pd

import jmvn
from scripts.simulated_tables import (
    SCREENING_DESIGN,
    build_factorial_design,
    simulate_related_rows,
    simulate_response,
)

TEST_ROW_COUNT = 50
MAX_LEFT_OUT_ROWS = 100

Split = tuple[np.ndarray, np.ndarray]  # training rows and test rows; the last column is predicted


class Scenario(NamedTuple):
    simulate: Callable[[np.random.Generator], Split]
    table_count: int = 200
    components: int = 1


def score_split(split: Split, components: int = 1) -> np.ndarray:
    """The mean coverage, interval width, squared error and log-density over the test rows."""
    training, test = split
    model = jmvn.fit(training, inputs=[], components=components)
    result = model.predict(test, targets=model.columns[-1], level=0.9)
    with jax.enable_x64(True):
        dist, given = model.distribution, range(test.shape[1] - 1)
        scores = jmvn.conditional(dist, given, test[:, :-1]).log_prob(test[:, -1:])
    lower, upper, median = result[["lower", "upper", "median"]].to_numpy().T
    observed = test[:, -1]
    covered = (lower <= observed) & (observed <= upper)
    return np.mean([covered, upper - lower, (median - observed) ** 2, np.asarray(scores)], 1)


def score_scenario(scenario: Scenario) -> np.ndarray:
    """A row of scores for each simulated table."""
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(action="ignore", category=jmvn.Notice):
        splits = (scenario.simulate(rng) for _ in range(scenario.table_count))
        return np.array([score_split(split, scenario.components) for split in splits])


def simulate_design(design: np.ndarray, rng: np.random.Generator) -> Split:
    inputs = rng.uniform(-1, 1, (TEST_ROW_COUNT, design.shape[1]))
    return simulate_response(rng, design), simulate_response(rng, inputs)


def simulate_random_inputs(row_count: int, input_count: int, rng: np.random.Generator) -> Split:
    rows = simulate_response(rng, rng.standard_normal((row_count + TEST_ROW_COUNT, input_count)))
    return rows[:row_count], rows[row_count:]


def simulate_gaussian(row_count: int, dim: int, rng: np.random.Generator) -> Split:
    rows = simulate_related_rows(rng, row_count + TEST_ROW_COUNT, dim)
    rows /= rows.std(0)
    return rows[:row_count], rows[row_count:]


def simulate_collinear(row_count: int, dim: int, rng: np.random.Generator) -> Split:
    training, test = simulate_gaussian(row_count, dim, rng)
    return tuple(np.column_stack([1.8 * rows[:, 0] + 32, rows]) for rows in (training, test))


def simulate_repeats(row_count: int, dim: int, rng: np.random.Generator) -> Split:
    training, test = simulate_gaussian(row_count, dim, rng)
    return np.tile(training, (2, 1)), test


def simulate_incomplete_clusters(distance: float, rng: np.random.Generator) -> Split:
    """Three clusters of sd 1, with a quarter of the training rows' last column missing."""
    centres = distance * np.array([[0.0, 0.0], [1.0, 2.0], [2.0, 0.0]])
    rows = centres[rng.integers(0, 3, 120 + TEST_ROW_COUNT)]
    rows += rng.standard_normal(rows.shape)
    rows[:120:4, -1] = np.nan
    return rows[:120], rows[120:]


SCENARIOS = {
    "Factorial 2³": Scenario(partial(simulate_design, build_factorial_design(3))),
    "Factorial 2⁴": Scenario(partial(simulate_design, build_factorial_design(4))),
    "Screening, 12 runs × 7 inputs": Scenario(partial(simulate_design, SCREENING_DESIGN)),
    "Random inputs, 20 × 10": Scenario(partial(simulate_random_inputs, 20, 10)),
    "Random inputs, 40 × 20": Scenario(partial(simulate_random_inputs, 40, 20)),
    **{
        f"Gaussian, {row_count} × {dim}": Scenario(partial(simulate_gaussian, row_count, dim), 400)
        for row_count, dim in [(4, 2), (8, 3), (5, 6), (6, 10), (10, 8), (50, 30)]
    },
    "10 × 8 and a collinear column": Scenario(partial(simulate_collinear, 10, 8), 400),
    "5 × 6, each row twice": Scenario(partial(simulate_repeats, 5, 6), 400),
    "10 × 8, each row twice": Scenario(partial(simulate_repeats, 10, 8), 400),
    **{
        f"Three clusters {distance} sd apart, missing cells": Scenario(
            partial(simulate_incomplete_clusters, distance), table_count=10, components=3
        )
        for distance in (6, 100)
    },
}


def leave_one_out(path: Path) -> Iterator[Split]:
    """Each column of some complete rows, predicted from a fit to all the other complete rows."""
    rows = pd.read_csv(path).select_dtypes("number").dropna().to_numpy(float)
    rows = rows / rows.std(0)
    for index in np.random.default_rng(0).permutation(len(rows))[:MAX_LEFT_OUT_ROWS]:
        for shift in range(rows.shape[1]):
            rolled = np.roll(rows, shift, 1)
            yield np.delete(rolled, index, 0), rolled[[index]]


def format_row(name: str, scores: Iterable[Any]) -> str:
    coverage, width, squared_error, log_score = np.mean(scores, 0)
    return f"| {name} | {coverage:.0%} | {width:.2f} | {squared_error**0.5:.2f} | {log_score:.2f} |"


def main() -> None:
    print("| Table | Coverage | Width | RMSE | Log score |\n| --- | --- | --- | --- | --- |")
    for path in map(Path, sys.argv[1:]):
        print(format_row(path.stem, list(map(score_split, leave_one_out(path)))), flush=True)
    for name, scenario in SCENARIOS.items():
        print(format_row(name, score_scenario(scenario)), flush=True)


if __name__ == "__main__":
    main()
