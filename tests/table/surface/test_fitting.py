"""Reading inputs and outputs, and adding runs to a surface."""

import pickle

import numpy as np
import pandas as pd
import pytest

import jmvn

BEST = {"catalyst": "B", "supplier": "Bolt", "temp": 180, "time": 8}
INPUTS = ["catalyst", "supplier", "temp", "time"]


def predict_best(model):
    return model.predict(BEST).iloc[0]


def test_every_text_column_of_a_design_is_an_input(catalyst_model):
    assert catalyst_model.inputs == ("temp", "time", "catalyst", "supplier")
    assert catalyst_model.outputs == ("yield",)
    assert catalyst_model.set_aside == {"run": "row numbers"}
    best = predict_best(catalyst_model)
    # The mean of 24 runs and five effects has a standard error of 0.35.
    assert best["mean"] == pytest.approx(84.5, abs=1.05) and 0.5 < best["sd"] < 1.3


def test_declared_and_coded_inputs_give_the_detected_model(catalyst_runs, catalyst_model):
    expected = predict_best(catalyst_model)["mean"]
    declared = jmvn.fit(catalyst_runs, inputs=["Supplier", "TEMP", "time ", "catalyst"])
    assert predict_best(declared)["mean"] == expected
    coded = catalyst_runs.assign(catalyst=catalyst_runs["catalyst"].map({"A": 2, "B": 10, "C": 30}))
    for inputs in None, INPUTS[1:]:
        model = jmvn.fit(coded, inputs=inputs, categorical=["catalyst"])
        assert model.categories["catalyst"] == ("2", "10", "30")
        assert model.predict(BEST | {"catalyst": 10.0})["mean"][0] == expected


@pytest.mark.parametrize(
    "options", [{"inputs": []}, {"prior": {"temp": (170, 1)}}, {"weights": np.ones(24)}]
)
def test_options_for_a_joint_model_turn_detection_off(catalyst_runs, options):
    assert jmvn.fit(catalyst_runs, **options).inputs == ()


def test_design_software_columns_are_set_aside(composite_runs):
    table = composite_runs.assign(
        StdOrder=np.arange(1, 14),
        RunOrder=np.arange(13, 0, -1),
        PtType=[1] * 4 + [-1] * 4 + [0] * 5,
    )
    model = jmvn.fit(table)
    assert model.columns == ("a", "b", "y") and len(model.set_aside) == 3


def test_runs_entered_twice_count_once(composite_runs):
    with pytest.warns(jmvn.Notice, match="each run counts once"):
        doubled = jmvn.fit(pd.concat([composite_runs] * 2, ignore_index=True), inputs=["a", "b"])
    sds = [
        model.predict({"a": 1, "b": 1})["sd"][0] for model in (doubled, jmvn.fit(composite_runs))
    ]
    assert sds[0] == pytest.approx(sds[1], rel=0.1)


def test_a_run_without_an_input_is_kept_but_not_fitted(catalyst_runs):
    table = catalyst_runs.assign(temp=catalyst_runs["temp"].mask(catalyst_runs.index == 3))
    table.loc[3, "yield"] = 500
    with pytest.warns(jmvn.Notice, match="lack an exact value for some input: '3'"):
        model = jmvn.fit(table, inputs=INPUTS)
    assert len(model.read_rows().values) == 24 and predict_best(model)["sd"] < 1.5


def test_a_planned_run_is_no_evidence(composite_runs):
    table = pd.concat([composite_runs, pd.DataFrame({"a": [1.4], "b": [1.4]})], ignore_index=True)
    assert jmvn.fit(table, inputs=["a", "b"]).extrapolated({"a": 1.4, "b": 1.4}).item()
    check = jmvn.cross_validate(table, inputs=["a", "b"], folds=2)
    assert check.predictions["row"].tolist() == list(range(13))


def test_update_merge_and_prior_equal_one_fit(catalyst_runs, catalyst_model):
    first, second = catalyst_runs[:17], catalyst_runs[17:]
    earlier = jmvn.fit(first, inputs=INPUTS)
    shuffled = jmvn.fit(second.iloc[:, ::-1], inputs=INPUTS)
    models = earlier.update(second), earlier.merge(shuffled), jmvn.fit(second, prior=earlier)
    assert [model.count for model in models] == [24, 24, 7]
    for model in models:
        pd.testing.assert_series_equal(predict_best(model), predict_best(catalyst_model))


def test_merge_counts_a_common_prior_once_and_refuses_shared_runs(catalyst_runs, catalyst_model):
    earlier = jmvn.fit(catalyst_runs[:17], inputs=INPUTS)
    first, second = (jmvn.fit(catalyst_runs[a:b], prior=earlier) for a, b in ((17, 20), (20, 24)))
    pd.testing.assert_series_equal(predict_best(first.merge(second)), predict_best(catalyst_model))
    with pytest.raises(jmvn.InputError, match="17 rows in common"):
        catalyst_model.merge(earlier)
    with pytest.raises(jmvn.InputError, match="different earlier studies"):
        first.merge(catalyst_model)
    with pytest.raises(jmvn.InputError, match="Only one of the models"):
        catalyst_model.merge(jmvn.fit(catalyst_runs, inputs=[]))


def test_update_with_a_new_level_keeps_the_old_ones_apart(catalyst_model):
    rows = {"catalyst": ["AB"] * 2, "supplier": ["bolt"] * 2, "temp": [180] * 2, "time": [8] * 2}
    with pytest.warns(jmvn.Notice, match="new levels: 'AB'"):
        model = catalyst_model.update(rows | {"yield": [70.2, 69.8]})
    assert model.categories == {"catalyst": ("A", "AB", "B", "C"), "supplier": ("Acme", "Bolt")}
    assert predict_best(model)["mean"] == pytest.approx(84.5, abs=1.05)
    assert model.predict(BEST | {"catalyst": "AB"})["mean"][0] == pytest.approx(70, abs=1)


def test_a_block_is_an_offset_that_new_runs_may_lack(composite_runs):
    blocks = np.array([1] * 4 + [2] * 4 + [1, 1, 1, 2, 2])
    model = jmvn.fit(composite_runs.assign(y=composite_runs["y"] + 5 * (blocks == 2), Block=blocks))
    assert model.blocks == ("Block",)
    effect = model.estimate_effects().set_index("input").loc["Block"]
    assert effect["lower"] < 5 < effect["upper"] < effect["lower"] + 2
    runs = model.suggest_runs(2, maximize="y")
    assert list(runs) == ["a", "b"] == list(model.optimize(maximize="y").settings)
    assert model.update(runs.assign(y=[90.0, 90.2])).count == 15


def test_a_tight_prior_moves_the_output_and_not_the_inputs(catalyst_runs, catalyst_model):
    shift = 77 - catalyst_runs["yield"].mean()
    model = jmvn.fit(catalyst_runs, prior={"yield": (77, 0.001)})
    np.testing.assert_allclose(model.summary()["mean"], [170, 6, 77], atol=0.01)
    np.testing.assert_allclose(model.distribution.mean, [170, 6, 77], atol=0.01)
    assert model.describe_mean("yield")[0].data_alone.mean[0] == pytest.approx(77 - shift)
    assert predict_best(model)["mean"] == pytest.approx(
        predict_best(catalyst_model)["mean"] + shift, abs=0.01
    )
    report = model.sensitivity()
    assert report.prior["yield +1 sd"].item() == pytest.approx(1, abs=0.02)
    assert "conflict on 'yield'" in report.conflicts[0] and abs(report.rows["shift"]).max() < 0.1


def test_a_pickled_surface_predicts_the_same(catalyst_model):
    copy = pickle.loads(pickle.dumps(catalyst_model))
    pd.testing.assert_series_equal(predict_best(copy), predict_best(catalyst_model))
    with pytest.raises(jmvn.InputError, match="cannot be dropped"):
        catalyst_model.drop_rows()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": ["tmep"]}, "no column 'tmep'"),
        ({"inputs": ["temp", "Temp"]}, "twice"),
        ({"inputs": [*INPUTS, "yield", "run"]}, "Every column is an input"),
        ({"inputs": [*INPUTS, "yield"]}, "no column of numbers that vary"),
        ({"inputs": INPUTS, "components": 2}, "components is for a joint model"),
        ({"inputs": INPUTS, "prior": {"temp": (170, 1)}}, "'temp' is an input"),
        ({"inputs": INPUTS, "log": ["catalyst"]}, "categorical, so it has no log scale"),
        ({"inputs": [], "categorical": ["time"]}, "categorical"),
    ],
)
def test_invalid_option_is_named(catalyst_runs, options, message):
    with pytest.raises(jmvn.InputError, match=message):
        jmvn.fit(catalyst_runs, **options)


def test_too_many_inputs_are_refused_at_once():
    table = np.random.default_rng(0).normal(size=(5, 52))
    with pytest.raises(jmvn.InputError, match="at most 50 inputs"):
        jmvn.fit(table, inputs=[f"x{j}" for j in range(51)])
