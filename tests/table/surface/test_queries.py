"""Each query on a surface, against the core surface and against its own draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jmvn

DRAW_COUNT = 16_000
CENTER = {"a": 0.0, "b": 0.0}


@pytest.fixture(scope="module")
def model(two_output_runs):
    return jmvn.fit(two_output_runs, inputs=["a", "b"])


def assert_proportion(flags, expected):
    assert abs(np.mean(flags) - expected) < 4 * np.sqrt(expected * (1 - expected) / len(flags))


def test_partial_inputs_average_over_the_runs(catalyst_runs, catalyst_model):
    settings = catalyst_runs[["catalyst", "supplier", "time"]].assign(temp=175)
    each = catalyst_model.predict(settings)
    averaged = catalyst_model.predict({"temp": 175}).set_index("target")
    assert averaged.loc["time", ["mean", "sd"]].tolist() == pytest.approx([6, 2])
    sd = np.sqrt((each["sd"] ** 2).mean() + each["mean"].var(ddof=0))
    assert averaged.loc["yield", ["mean", "sd"]].tolist() == pytest.approx(
        [each["mean"].mean(), sd], rel=0.01
    )


def test_the_core_surface_gives_the_same_prediction(catalyst_model):
    dist = catalyst_model.surface.predict([175, 5, 2, 0])
    expected = catalyst_model.predict({"temp": 175, "time": 5, "catalyst": "C", "supplier": "Acme"})
    np.testing.assert_allclose(
        jmvn.quantile(dist, [0.025, 0.975])[:, 0], expected[["lower", "upper"]].iloc[0]
    )


@pytest.mark.parametrize(
    "given", [CENTER, {"a": 0.5}, {"a": (0, 1), "b": 0.0}, CENTER | {"cost": 10.3}], ids=str
)
def test_interval_and_probability_agree_with_draws(model, given):
    draws, prediction = (
        model.sample(DRAW_COUNT, given),
        model.predict(given, targets="y", level=0.8),
    )
    low, high = prediction[["lower", "upper"]].iloc[0]
    assert_proportion(draws["y"] < low, 0.1)
    assert_proportion(draws["y"] > high, 0.1)
    assert model.probability({"y": (low, high)}, given).value == pytest.approx(0.8, abs=1e-6)


def test_a_joint_specification_uses_the_residual_correlation(model):
    medians = model.predict(CENTER).set_index("target")["median"]
    spec = {name: (median, None) for name, median in medians.items()}
    probability = model.probability(spec, CENTER).value
    assert probability > 0.36  # 0.25 if independent, and 0.45 at the true correlation
    assert_proportion(
        (model.sample(DRAW_COUNT, CENTER)[["y", "cost"]] > medians).all(axis=1), probability
    )


def test_a_range_of_an_output_selects_the_inputs_that_give_it(model):
    given = {"cost": (11.5, None)}
    draws = model.sample(DRAW_COUNT, given)
    assert draws["cost"].min() >= 11.5 and draws["a"].quantile(0.05) > 0.4
    assert_proportion(draws["a"] > 0.9, model.probability({"a": (0.9, None)}, given).value)
    inverse = model.predict({"cost": 11}, targets="a").iloc[0]
    assert inverse["lower"] < 0.5 < inverse["upper"] < inverse["lower"] + 1


def test_a_skewed_output_is_reported_in_its_own_units(two_output_runs):
    skewed = two_output_runs.assign(cost=np.exp(two_output_runs["cost"] - 10))
    model = jmvn.fit(skewed, inputs=["a", "b"])
    given = {"a": 0.5, "b": 0.0}
    draws, cost = (
        model.sample(DRAW_COUNT, given)["cost"],
        model.predict(given, targets="cost").iloc[0],
    )
    assert cost["upper"] - cost["median"] > 1.2 * (cost["median"] - cost["lower"])
    assert cost["mean"] == pytest.approx(draws.mean(), abs=4 * stats.sem(draws))
    assert cost["sd"] == pytest.approx(draws.std(), rel=0.1)
    assert_proportion(draws < cost["lower"], 0.025)
    assert model.probability({"cost": (None, cost["upper"])}, given).value == pytest.approx(0.975)


def test_log_columns_equal_a_fit_to_their_logarithms(two_output_runs):
    table = two_output_runs.assign(cost=two_output_runs["cost"] - 10)
    plain = jmvn.fit(table, inputs=["a", "b"]).predict({"a": 0.5, "b": 0}, targets="cost")
    table = table.assign(a=np.exp(table["a"]), cost=np.exp(table["cost"]))
    logged = jmvn.fit(table, inputs=["a", "b"], log=["a", "cost"])
    actual = logged.predict({"a": np.exp(0.5), "b": 0}, targets="cost")
    columns = ["median", "lower", "upper"]
    np.testing.assert_allclose(np.log(actual[columns]), plain[columns], atol=1e-6)


def test_imputation_uses_the_other_output_and_shares_the_function(model):
    table = pd.DataFrame(
        {"a": [3.0, 3.0, 0, 0], "b": 0.0, "y": None, "cost": [None, None, 9.5, 10.5]}
    )
    imputation = model.impute(table)
    assert imputation.table["y"][3] - imputation.table["y"][2] > 0.5
    draws = np.array([each["y"] for each in imputation.draws(200)], float)
    assert stats.spearmanr(draws[:, 0], draws[:, 1]).statistic > 0.6
    far = imputation.cells.iloc[0]
    assert_proportion((far["lower"] < draws[:, 0]) & (draws[:, 0] < far["upper"]), 0.95)


def test_a_censored_output_is_fitted_and_imputed_within_its_bounds(composite_runs):
    table = composite_runs.assign(y=[y if y > 74 else "<74" for y in composite_runs["y"]])
    model = jmvn.fit(table)
    is_censored = composite_runs["y"] <= 74
    assert model.inputs == ("a", "b") and is_censored.sum() >= 2
    cells = model.impute(table).cells
    truth = composite_runs["y"][is_censored].to_numpy()
    assert (cells["upper"] <= 74).all() and (cells["lower"] < truth).all()
    assert (model.impute(table).draws(1)[0]["y"][is_censored] < 74).all()


def test_only_settings_far_from_every_run_are_extrapolated(model):
    queries = pd.DataFrame({"a": [0.5, 1.0, 1.41, 3.0], "b": [0.5, 1.0, 1.41, None]})
    assert model.extrapolated(queries).tolist() == [False, False, True, True]


def test_cross_validation_predicts_from_the_inputs_alone(composite_runs):
    noise = np.random.default_rng(0).normal(size=(2, 13))
    table = composite_runs.assign(y=noise[0], twin=noise[0] + 0.01 * noise[1])
    summary = jmvn.cross_validate(table, inputs=["a", "b"]).summary
    assert summary["target"].tolist() == ["y", "twin"] and (summary["r2"] < 0.3).all()
    assert jmvn.cross_validate(table, inputs=[]).summary["r2"].max() > 0.99


def test_sensitivity_names_the_run_that_raises_a_prediction(composite_runs):
    table = composite_runs.assign(y=composite_runs["y"] + 2 * (composite_runs.index == 3))
    report = jmvn.fit(table).sensitivity({"a": 1.0, "b": 1.0})
    assert report.rows["row"][0] == 3 and report.rows["shift"][0] < -0.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict({"catalyst": "Z"}), "no level 'Z'. Its levels are 'A'"),
        (lambda model: model.predict(targets=["catalyst"]), "is categorical"),
        (lambda model: model.probability({"catalyst": "A"}), "is categorical"),
        (lambda model: model.describe_mean("supplier"), "is categorical"),
        (lambda model: model.estimate_effects(targets=["temp"]), "is an input"),
        (lambda model: model.update({"temp": [170], "yield": [70]}), "no column 'time'"),
    ],
)
def test_invalid_query_is_named(catalyst_model, call, message):
    with pytest.raises(jmvn.InputError, match=message):
        call(catalyst_model)
