"""Real experiments. The simulated tests in this directory are their twins."""

import numpy as np
import pytest

import jmvn
from scripts import surface_accuracy

# The scores of a simpler Student-t process, with no pure polynomial, on the same splits.
REFERENCE_SCORES = {"fullerenes": -0.15, "p3ht": -0.38, "suzuki_i": -0.54}


@pytest.mark.parametrize("name", REFERENCE_SCORES)
def test_held_out_score_and_coverage(real_table, name):
    path, output = real_table(f"experiments/{name}"), surface_accuracy.EXPERIMENTS[name]
    score, _, coverage = surface_accuracy.score_experiment(surface_accuracy.read_runs(path, output))
    assert score > REFERENCE_SCORES[name] - 0.1
    assert abs(coverage - 0.9) < 3 * np.sqrt(0.09 / 150)  # five fits to 30 rows


@pytest.mark.parametrize("name", ["pesticide_blend", "reaction"])
def test_leave_one_out_score_is_near_quadratic_least_squares(real_table, name):
    table = surface_accuracy.read_runs(
        real_table(f"designs/{name}"), surface_accuracy.DESIGNS[name]
    )
    score, least_squares = surface_accuracy.score_design(table)
    assert score > least_squares - 0.15


def test_box_youle_optimum_is_near_a_run(real_table):
    model = jmvn.fit(real_table("box_youle"))
    with pytest.warns(jmvn.Notice, match="reject a straight line"):
        optimum = model.optimize({"y2": (60, None)}, ["x1", "x2", "x3"])
    runs = model.read_rows().values[["x1", "x2", "x3"]]
    distances = abs(runs - optimum.settings) / (runs.max() - runs.min())
    assert distances.max(axis=1).min() < 0.2 and optimum.probability.value < 0.95


def test_concrete_slump_is_checked_from_its_inputs_alone(load_table):
    table = load_table("concrete_slump").drop(columns="strength_mpa")
    check = jmvn.cross_validate(table, inputs=list(table.columns[:7]), folds=3)
    assert 0.2 < check.summary["r2"][0] < 0.6  # with flow_cm given, it would be 0.85
