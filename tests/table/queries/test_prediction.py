import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jmvn

STATISTICS = ["mean", "sd", "median", "lower", "upper"]


def test_prediction_on_the_reference_table(real_table):
    result = jmvn.fit(real_table("mvnbayesian_1")).predict({"fac2": 13, "fac3": 4})
    assert list(result) == ["row", "target", *STATISTICS, "extrapolated"]
    assert result["mean"].item() == pytest.approx(79.2, abs=0.05)
    assert result["sd"].item() == pytest.approx(0.45, abs=0.01)


def test_prediction_matches_least_squares(model, runs):
    """The default prior shrinks by about one row's worth, so the two agree to order 1 / n."""
    inputs, point = np.column_stack([np.ones(40), runs[["temp", "yield"]]]), np.array([1, 51, 10])
    coefficients, (residual_sum,), *_ = np.linalg.lstsq(inputs, runs["time"])
    leverage = point @ np.linalg.solve(inputs.T @ inputs, point)
    expected_sd = stats.t(37, scale=np.sqrt(residual_sum / 37 * (1 + leverage))).std()
    result = model.predict({"temp": 51, "yield": 10})
    assert list(result) == ["row", "target", *STATISTICS, "extrapolated"]
    assert result["mean"].item() == pytest.approx(point @ coefficients, abs=4 / 40 * expected_sd)
    assert result["sd"].item() == pytest.approx(expected_sd, rel=2 / 40)


def test_predictions_match_the_core_and_scipy(model, runs):
    exact = jmvn.conditional(jmvn.predictive(jmvn.posterior(runs)), [0], [51.0])
    oracle = stats.t(float(exact.df), exact.loc, np.sqrt(np.diag(exact.scale)))
    expected = [oracle.mean(), oracle.std(), oracle.median(), *oracle.interval(0.8)]
    np.testing.assert_allclose(model.predict({"TEMP": 51}, level=0.8)[STATISTICS].T, expected)
    draws = model.sample(20_000, {"temp": 51})
    assert (draws["temp"] == 51).all()
    assert stats.kstest(oracle.cdf(draws[["time", "yield"]])[:, 1], "uniform").pvalue > 1e-3
    with jax.enable_x64(False):
        assert model.distribution.dtype == np.float32


def test_each_query_may_have_its_own_missing_pattern(model):
    queries = pd.DataFrame(
        {"temp": [51, None, 49, None], "time": [None, 21, 19, None]}, list("abcd")
    )
    results = model.predict(queries)
    for label, row in queries.iterrows():
        single = model.predict(row.dropna().to_dict())
        np.testing.assert_allclose(results[results["row"] == label][STATISTICS], single[STATISTICS])
    own = model.predict({"temp": [51], "yield": [99]}, targets=["yield"])
    assert own["mean"].item() == pytest.approx(results["mean"][1])


@pytest.mark.parametrize(("factor", "shift"), [(1e6, 0), (1, 1e8)])
def test_a_change_of_unit_changes_only_that_column(model, runs, factor, shift):
    rescaled = jmvn.fit(runs.assign(time=runs["time"] * factor + shift))
    expected = model.predict({"temp": 51})[STATISTICS].to_numpy(copy=True)
    actual = rescaled.predict({"temp": 51})[STATISTICS].to_numpy(copy=True)
    actual[0] = (actual[0] - shift * np.array([1, 0, 1, 1, 1])) / factor
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_the_order_of_rows_and_columns_does_not_matter(model, runs):
    shuffled = jmvn.fit(runs.iloc[::-1, [2, 0, 1]]).predict({"temp": 51}, targets=["time", "yield"])
    np.testing.assert_allclose(shuffled[STATISTICS], model.predict({"temp": 51})[STATISTICS])


def test_extrapolation_is_flagged_inside_the_columns_ranges_too(model, runs):
    unusual = [runs["temp"].max(), runs["time"].min()]
    queries = pd.DataFrame([[50, 20], [90, None], unusual], columns=["temp", "time"])
    assert model.predict(queries, targets="yield")["extrapolated"].tolist() == [False, True, True]


def test_extrapolation_starts_at_the_chi_squared_quantile(model):
    dist = jmvn.marginal(model.distribution, [0, 1])
    # This direction moves only time, by its sd given temp, so it stays near the data range.
    step = np.sqrt(stats.chi2(2).ppf(0.999)) * np.asarray(dist.lower)[:, 1]
    queries = pd.DataFrame(np.asarray(dist.loc) + np.outer([0.999, 1.001], step))
    queries.columns = ["temp", "time"]
    assert model.extrapolated(queries).tolist() == [False, True]
    assert model.predict(queries)["extrapolated"].tolist() == [False, True]


def test_a_log_column_stays_positive_and_in_its_own_units(runs):
    exponentiated = runs.assign(time=np.exp(runs["time"] - 20))
    log_model = jmvn.fit(exponentiated, log=["time"])
    plain = jmvn.fit(runs).predict({"temp": 51}).iloc[0]
    result = log_model.predict({"temp": 51}).iloc[0]
    np.testing.assert_allclose(
        result[STATISTICS[2:]].astype(float), np.exp(plain[STATISTICS[2:]].astype(float) - 20)
    )
    assert result["mean"] == pytest.approx(
        stats.lognorm(plain["sd"], scale=np.exp(plain["mean"] - 20)).mean()
    )
    assert log_model.predict({"time": 1})["mean"][0] == pytest.approx(
        jmvn.fit(runs).predict({"time": 20})["mean"][0]
    )
    assert log_model.sample(1000)["time"].min() > 0


def test_weights_count_as_repeats(runs):
    repeats = np.arange(40) % 3
    expected = jmvn.fit(runs.loc[runs.index.repeat(repeats)]).predict()[STATISTICS]
    for weighted in jmvn.fit(runs, weights=repeats), jmvn.fit(runs.assign(w=repeats), weights="w"):
        np.testing.assert_allclose(weighted.predict()[STATISTICS], expected)


def test_labeled_model_gives_modes_membership_and_conditions_on_a_label(groups):
    labeled = jmvn.fit(groups, labels="group")
    centers = groups.groupby("group")["yield"].mean()
    assert labeled.predict(targets="yield")["modes"].item() == pytest.approx(
        tuple(sorted(centers)), abs=0.05
    )
    assert len(labeled.predict(targets="temp")["modes"].item()) == 1
    new = labeled.predict({"group": "new"}, targets="yield")
    assert new["mean"].item() == pytest.approx(centers["new"], abs=0.05)
    assert (
        labeled.membership(groups.drop(columns="group")).idxmax(axis=1).tolist()
        == groups["group"].tolist()
    )
    np.testing.assert_allclose(labeled.summary()["weight"].unique(), [17 / 42, 25 / 42])


def test_unusable_columns_are_set_aside_with_a_notice(runs):
    with pytest.warns(jmvn.Notice, match=r"site \(text\), lot \(constant\)"):
        model = jmvn.fit(runs.assign(site="a", lot=7))
    with pytest.raises(jmvn.InputError, match=r"'lot' is not in the model \(constant\)"):
        model.predict({"lot": 7})


INVALID_CALLS = {
    "Did you mean 'temp'": lambda model, runs: model.predict({"tempp": 1}),
    "no column 'tmie'": lambda model, runs: model.predict({"temp": [1, 2], "tmie": [1, 2]}),
    "given twice": lambda model, runs: model.predict({"temp": 1, "Temp": 2}),
    "'temp'": lambda model, runs: model.predict({"temp": np.nan}),
    "nothing is left": lambda model, runs: model.predict(runs),
    "level must lie": lambda model, runs: model.predict(level=95),
    "fewer draws": lambda model, runs: model.sample(10**12),
    "too few rows": lambda model, runs: jmvn.fit(runs[:2]),
    "weights that sum to 1": lambda model, runs: jmvn.fit(runs, weights=np.full(40, 1 / 40)),
    "weight of row 0": lambda model, runs: jmvn.fit(runs, weights=np.arange(40) - 1),
    "labels has 3 entries": lambda model, runs: jmvn.fit(runs, labels=[1, 2, 3]),
    "is not positive": lambda model, runs: jmvn.fit(runs - 20, log="time"),
    "components must be": lambda model, runs: jmvn.fit(runs, components="many"),
    "positive standard deviation": lambda model, runs: jmvn.fit(runs, prior={"temp": (50, 0)}),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_bad_input_names_its_cause(model, runs, message):
    with pytest.raises(jmvn.InputError, match=message):
        INVALID_CALLS[message](model, runs)


def test_more_rows_and_new_queries_compile_nothing(runs, caplog):
    jmvn.fit(runs).predict({"temp": 51})
    with jax.log_compiles():
        for count in range(10, 40, 7):
            jmvn.fit(runs[:count]).predict({"time": count / 2, "yield": 10})
    assert "Compiling" not in caplog.text


def test_the_callers_jax_settings_change_no_result(runs):
    incomplete = runs.mask(np.eye(*runs.shape, dtype=bool))

    def run_queries():
        model = jmvn.fit(runs)
        return model.predict({"temp": 51}), model.sample(5), *model.impute(incomplete).draws(1)

    expected = run_queries()
    with jax.numpy_rank_promotion("raise"), jax.default_prng_impl("rbg"):
        for actual, frame in zip(run_queries(), expected, strict=True):
            pd.testing.assert_frame_equal(actual, frame)


def test_import_and_prediction_load_no_heavy_module_and_keep_jax_configuration():
    check = (
        "import sys, jax, jmvn; jmvn.Gaussian([0.], [[1.]]); jmvn.run_chains, jmvn.posterior;"
        "assert not {'pandas', 'sklearn', 'matplotlib'} & set(sys.modules);"
        "jmvn.fit({'x': [1, 2, 4]}).predict(); assert not jax.config.jax_enable_x64;"
        "assert not {'scipy.stats', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
