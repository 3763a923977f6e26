"""The default fit on designed, collinear and repeated rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jmvn
from jmvn.estimators import GaussianRegressor
from scripts.interval_coverage import SCENARIOS, score_scenario
from scripts.simulated_tables import SCREENING_DESIGN, simulate_related_rows, simulate_response

STATISTICS = ["mean", "sd", "lower", "upper"]


@pytest.fixture(scope="module")
def screening():
    rows = simulate_response(np.random.default_rng(1), SCREENING_DESIGN)
    return pd.DataFrame(rows, columns=[*"ABCDEFG", "yield"])


@pytest.mark.parametrize(
    ("name", "min_coverage", "min_log_score"),
    [
        ("Screening, 12 runs × 7 inputs", 0.9, -1.85),
        ("Random inputs, 20 × 10", 0.9, -1.78),
        ("Gaussian, 4 × 2", 0.83, -np.inf),
        ("Gaussian, 6 × 10", 0.85, -np.inf),
        ("10 × 8 and a collinear column", 0.85, -np.inf),
        ("10 × 8, each row twice", 0.85, -np.inf),
    ],
)
def test_coverage_and_log_score_meet_their_minimums(name, min_coverage, min_log_score):
    scores = score_scenario(SCENARIOS[name]._replace(table_count=100))
    coverage, _, _, log_score = scores.mean(0) + 3 * stats.sem(scores)
    assert coverage > min_coverage and log_score > min_log_score


def test_a_screening_design_gives_its_effects_and_meets_its_spec(screening):
    model = jmvn.fit(screening, inputs=[])
    slope = np.diff(model.predict({"A": [0, 1]}, targets="yield")["mean"]).item()
    assert slope == pytest.approx((screening["A"] * screening["yield"]).mean(), rel=0.05)
    assert model.probability({"yield": (6, None)}, {"A": 1, "B": 1, "C": 1}).value > 0.9


def test_regressor_matches_least_squares_on_a_screening_design(screening):
    regressor = GaussianRegressor().fit(SCREENING_DESIGN, screening["yield"])
    expected = np.linalg.lstsq(SCREENING_DESIGN, screening["yield"])[0]
    slopes = regressor.predict(np.eye(7)) - screening["yield"].mean()
    np.testing.assert_allclose(slopes, expected, atol=0.05 * expected.max())


def test_helicopter_experiment_retains_its_largest_slope(real_table):
    model = jmvn.fit(
        real_table("designs/helicopter"), columns=["x1", "x2", "x3", "x4", "ave"], inputs=[]
    )
    slope = np.diff(model.predict({"x4": [0, 1]}, targets="ave")["mean"]).item()
    assert 0.75 < slope / -6.08 < 1


def test_simulated_factorial_retains_its_largest_least_squares_slope():
    inputs = np.tile(2.0 * np.indices((2,) * 4).reshape(4, -1).T - 1, (2, 1))
    response = inputs @ [0, 5, 0.3, -6] + np.random.default_rng(0).normal(0, 8, len(inputs))
    expected = np.linalg.lstsq(inputs, response)[0][3]
    model = jmvn.fit(np.column_stack([inputs, response]), inputs=[])
    slope = np.diff(model.predict({"x3": [0, 1]}, targets="x4")["mean"]).item()
    assert 0.75 < slope / expected < 1


@pytest.mark.parametrize("relation", ["units", "sum"])
def test_collinear_columns_keep_their_standard_deviations(relation):
    first, second = np.random.default_rng(0).normal(20, 5, (2, 100))
    others = [1.8 * first + 32] if relation == "units" else [second, 100 - first - second]
    rows = np.column_stack([first, *others])
    np.testing.assert_allclose(jmvn.fit(rows).predict()["sd"], rows.std(0, ddof=1), rtol=0.02)


def test_uncentered_polynomial_columns_predict_as_centered_ones():
    years = np.arange(1980.0, 2017)
    response = np.polyval([0.002, -0.02, 0.1, 3], years - 1998)
    response += np.random.default_rng(0).normal(0, 0.2, len(years))
    tables = (np.column_stack([x, x**2, x**3, response]) for x in (years, years - 1998))
    raw, centered = (jmvn.fit(rows).predict(rows, targets="x3") for rows in tables)
    np.testing.assert_allclose(raw["mean"], centered["mean"], atol=0.1 * centered["sd"].min())
    np.testing.assert_allclose(raw["sd"], centered["sd"], rtol=0.06)


@pytest.mark.parametrize("shape", [(5, 6), (10, 8)])
def test_rows_entered_twice_count_as_the_distinct_rows(shape):
    rows = simulate_related_rows(np.random.default_rng(0), *shape)
    once = jmvn.fit(rows)
    for build_model in (
        lambda: jmvn.fit(np.tile(rows, (2, 1))),
        lambda: jmvn.fit(rows, weights=np.full(len(rows), 3)),
        lambda: once.update(rows),
    ):
        with pytest.warns(jmvn.Notice, match=f"only {len(rows)} distinct"):
            model = build_model()
        expected = once.predict(rows + 1, targets="x0")[STATISTICS]
        np.testing.assert_allclose(model.predict(rows + 1, targets="x0")[STATISTICS], expected)


def test_cross_validation_leaves_out_a_row_with_its_repeats():
    rows = simulate_related_rows(np.random.default_rng(0), 5, 6)
    with pytest.warns(jmvn.Notice):
        twice = jmvn.cross_validate(np.tile(rows, (2, 1)))
    pd.testing.assert_frame_equal(twice.predictions, jmvn.cross_validate(rows).predictions)


def test_coincidentally_equal_rows_are_not_discounted():
    rng = np.random.default_rng(0)
    assert jmvn.fit(rng.integers(0, 2, (200, 3))).count == 200
    replicated = simulate_response(rng, np.tile(SCREENING_DESIGN[:8, :3], (2, 1)))
    replicated[8] = replicated[0]
    assert jmvn.fit(replicated, inputs=[]).count == 16
