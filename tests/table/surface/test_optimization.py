"""`optimize` and `suggest_runs` on curved responses."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

import jmvn
from jmvn.mixtures.goals import approximate_box_log_prob

GRID = pd.DataFrame(itertools.product(np.linspace(-1.4, 1.4, 16), repeat=2), columns=["a", "b"])


@pytest.fixture(scope="module")
def model(composite_runs):
    return jmvn.fit(composite_runs)


@pytest.fixture(scope="module")
def blend_runs():
    """A simplex-centroid design with check blends, whose best blend is about 56 : 44 : 0."""
    parts = [*{*itertools.permutations([100, 0, 0]), *itertools.permutations([50, 50, 0])}]
    parts += [(33.3, 33.3, 33.3), *{*itertools.permutations([66.7, 16.7, 16.7])}]
    table = pd.DataFrame(sorted(parts), columns=["oil", "wax", "resin"])
    oil, wax, resin = table.to_numpy().T / 100
    noise = np.random.default_rng(0).normal(0, 0.2, len(table))
    return table.assign(gloss=52 * oil + 50 * wax + 45 * resin + 16 * oil * wax + noise)


@pytest.mark.parametrize("inputs", [None, []], ids=["detected", "joint"])
def test_an_interior_maximum_is_found(composite_runs, inputs):
    with pytest.warns(jmvn.Notice, match="response surface"):
        optimum = jmvn.fit(composite_runs, inputs=inputs).optimize({"y": (79, None)}, ["a", "b"])
    assert list(optimum.settings.values()) == pytest.approx([0.3, -0.2], abs=0.2)
    assert optimum.probability.value > 0.95 and not optimum.extrapolated and not optimum.at_bounds
    prediction = optimum.predictions.iloc[0]
    assert prediction["lower"] < 80 < prediction["upper"]


def test_a_corner_is_at_its_bounds_and_far_from_every_run(model):
    optimum = model.optimize(minimize="y")
    assert optimum.at_bounds == ("a", "b") and optimum.extrapolated and optimum.probability is None
    assert optimum.predictions["mean"][0] <= model.predict(GRID)["mean"].min()


def test_a_straight_line_that_fits_is_kept(runs, recwarn):
    optimum = jmvn.fit(runs).optimize(over=["temp"], minimize="yield")
    assert optimum.settings == {"temp": runs["temp"].max()} and optimum.at_bounds == ("temp",)
    assert not recwarn.list


def test_an_objective_keeps_nine_tenths_of_the_probability(two_output_runs):
    model, spec = jmvn.fit(two_output_runs), {"y": (77, None)}
    optimum = model.optimize(spec, minimize="cost")
    threshold = 0.9 * model.optimize(spec).probability.value
    assert optimum.probability.value == pytest.approx(threshold, abs=1e-4)
    feasible = GRID[model.probability(spec, GRID).value >= threshold]
    assert optimum.predictions["mean"][1] <= model.predict(feasible, targets="cost")["mean"].min()


def test_levels_are_chosen_among_those_allowed(catalyst_model):
    best = catalyst_model.optimize(maximize="yield").settings
    assert best == {"temp": 180, "time": 8, "catalyst": "B", "supplier": "Bolt"}
    over = {"catalyst": ["A", "C"], "temp": (160, 170)}
    limited = catalyst_model.optimize(over=over, given={"time": 4}, maximize="yield")
    assert limited.settings == {"catalyst": "C", "temp": 170}


@pytest.mark.parametrize("inputs", [None, []], ids=["detected", "joint"])
def test_settings_stay_on_a_blend(blend_runs, inputs):
    optimum = jmvn.fit(blend_runs, inputs=inputs).optimize({"gloss": (54, None)}, ["oil", "wax"])
    assert sum(optimum.settings.values()) == pytest.approx(100)
    assert list(optimum.settings.values()) == pytest.approx([56, 44, 0], abs=5)


def test_queries_and_suggestions_respect_a_blend(blend_runs):
    model = jmvn.fit(blend_runs)
    assert model.blends == {("oil", "wax", "resin"): 100}
    queries = pd.DataFrame([[33.3, 33.3, 33.3], [60, 60, 0]], columns=list(model.inputs))
    assert model.extrapolated(queries).tolist() == [False, True]
    for rows in model.suggest_runs(3), model.sample(50, {"oil": (20, 90), "wax": 30}):
        np.testing.assert_allclose(rows[list(model.inputs)].sum(axis=1), 100)
        assert (rows >= 0).all(axis=None)
    with pytest.raises(jmvn.InputError, match="blend that sums to 100"):
        model.optimize(over={"oil": (80, 100)}, given={"wax": 40}, maximize="gloss")


def test_suggestions_are_distinct_and_follow_the_goal(model):
    improving, exploring = model.suggest_runs(4, maximize="y"), model.suggest_runs(4)
    assert np.hypot(*(improving.iloc[0] - [0.3, -0.2])) < 0.3
    assert pdist(improving).min() > 0.1 and pdist(exploring).min() > 1
    assert model.suggest_runs(4, {"y": (78, None)}).pipe(model.predict)["mean"].min() > 77.5
    limited = model.suggest_runs(2, maximize="y", over={"a": (-1, -0.5), "b": 0.25})
    assert limited["a"].between(-1, -0.5).all() and (limited["b"] == 0.25).all()


def test_candidates_keep_their_index_and_are_chosen_once(model):
    candidates = pd.DataFrame({"a": [1, 0.3, 0.3, -1], "b": [1, -0.2, -0.2, 0]}, list("wxyz"))
    chosen = model.suggest_runs(3, maximize="y", candidates=candidates)
    assert chosen.index[0] == "x" and set(chosen.index) == set("wxz")
    with pytest.raises(jmvn.InputError, match="only 3 distinct runs"):
        model.suggest_runs(4, maximize="y", candidates=candidates)


def test_a_candidate_may_have_a_new_level(catalyst_runs, catalyst_model):
    candidates = catalyst_runs[:3].assign(catalyst=["A", "AA", "C"])
    assert catalyst_model.suggest_runs(1, candidates=candidates)["catalyst"].item() == "AA"


def test_a_campaign_from_the_corners_reaches_an_interior_maximum():
    rng = np.random.default_rng(0)

    def run_experiments(settings):
        truth = 80 - 3 * (settings["a"] - 0.3) ** 2 - 2 * (settings["b"] + 0.2) ** 2
        return settings.assign(y=truth + rng.normal(0, 0.1, len(settings)))

    corners = pd.DataFrame([*itertools.product([-1.0, 1.0], repeat=2)] * 2, columns=["a", "b"])
    model = jmvn.fit(run_experiments(corners))
    for _ in range(8):
        model = model.update(run_experiments(model.suggest_runs(1, maximize="y")))
    assert list(model.optimize(maximize="y").settings.values()) == pytest.approx(
        [0.3, -0.2], abs=0.15
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.optimize(), "needs a goal"),
        (lambda model: model.optimize(maximize="y", minimize="y"), "not both"),
        (lambda model: model.optimize(maximize="a"), "'a' is an input"),
        (lambda model: model.optimize(maximize="y", over=["y"]), "'y' is an output"),
        (lambda model: model.optimize(maximize="y", over=["a"], given={"a": 0}), "is a setting"),
        (lambda model: model.suggest_runs(101), "limit of 100"),
        (
            lambda model: model.suggest_runs(1, candidates={"a": [0.0]}),
            "no exact value for input 'b'",
        ),
    ],
)
def test_invalid_goal_is_named(model, call, message):
    with pytest.raises(jmvn.InputError, match=message):
        call(model)


def test_the_search_integral_is_close_to_scipy():
    scale = np.array([[1.0, 0.8, -0.3], [0.8, 2.0, 0.1], [-0.3, 0.1, 0.5]])
    dist = jmvn.Mixture([1.0], jmvn.StudentT(5.0, np.zeros((1, 3)), scale))
    box = np.array([-0.5, -np.inf, 0.0]), np.array([np.inf, 1.0, 1.0])
    expected = stats.multivariate_t(shape=scale, df=5).cdf(
        box[1], lower_limit=box[0], random_state=0
    )
    # 512 plain Monte Carlo points of this integrand have a relative error of about 2.5%.
    assert np.exp(jax.jit(approximate_box_log_prob)(dist, box)) == pytest.approx(
        expected, rel=0.075
    )
