"""Censored cells and ranges: in fitting, membership, cross-validation and log columns."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import jmvn
from jmvn.io.reader import read_table
from jmvn.table.cross_validation import _refit_model
from jmvn.table.observations import Observations

pytestmark = pytest.mark.filterwarnings("ignore::jmvn.Notice")


def repeat_cells(cells):
    return np.resize(np.array(cells, object), 40)


@pytest.mark.parametrize(
    "cells, reason",
    [
        (["<0.05", "<0.1"], "consistent with a constant"),
        (["<0.05", None], "consistent with a constant"),
        ([">3", ">4", "1..5"], "consistent with a constant"),
        ([0.07, "<0.1", "<0.2"], "consistent with a constant"),
        ([0.1, "<0.1"], "consistent with a constant"),
        (["1..2", "2..3"], "consistent with a constant"),
        (["<1", ">2"], "variance unbounded"),
        ([0.2] + ["<0.05"] * 39, "one measurement"),
    ],
)
def test_a_column_that_determines_no_variance_is_set_aside_by_name(runs, cells, reason):
    table = runs.assign(lead=repeat_cells(cells))
    with pytest.warns(jmvn.Notice, match=rf"lead \(.*{reason}"):
        model = jmvn.fit(table)
    assert model.columns == tuple(runs) and reason in model.set_aside["lead"]
    with pytest.raises(jmvn.InputError, match=f"'lead' holds .*{reason}"):
        jmvn.fit(table, columns=["temp", "lead"])
    with pytest.warns(jmvn.Notice, match="does not have: 'lead'"):
        model.update(runs.assign(lead=runs["time"]))


def test_weights_and_logs_apply_before_a_column_is_checked(runs):
    with pytest.raises(jmvn.InputError, match=r"'lead' holds .*constant"):
        lead = repeat_cells([0.3, 0.4, "<0.05", "<0.1"])
        jmvn.fit(runs.assign(lead=lead), weights=np.resize([0, 0, 1, 1], 40))
    with pytest.raises(jmvn.InputError, match=r"'lead' holds .*unbounded"):
        jmvn.fit(runs.assign(lead=repeat_cells(["0..1", ">2"])), log="lead")


@pytest.mark.parametrize("kind", ["intervals", "limits"])
def test_a_column_with_no_exact_value_is_fitted_if_it_is_informative(runs, kind):
    values = runs["yield"]
    cells = [f"{low}..{low + 1}" for low in np.floor(values)]
    if kind == "limits":
        limits = np.resize([9, 10, 11], 40)
        cells = np.char.add(np.where(values < limits, "<", ">"), limits.astype(str))
    summary = jmvn.fit(runs.assign(**{"yield": cells})).summary().iloc[2]
    assert abs(summary["mean"] - values.mean()) < 2 * summary["mean_sd"] < 1


def test_membership_integrates_each_component_over_the_bounds(runs):
    labels = np.where(runs["yield"] + np.resize([-1, 1], 40) > 10, "high", "low")
    model = jmvn.fit(runs, labels=labels)
    rows = pd.DataFrame({"temp": 50.0, "time": [None, None, ">20"], "yield": [None, "<9", "9..10"]})
    given_temp = jmvn.conditional(model.distribution, [0], [50.0])
    components = given_temp.components
    expected = np.tile(np.exp(given_temp.log_weights), (3, 1))
    for k, df in enumerate(np.broadcast_to(components.df, 2)):
        loc, scale = np.asarray(components.loc[k]), np.asarray(components.scale[k])
        expected[1, k] *= stats.t.cdf(9, df, loc[1], np.sqrt(scale[1, 1]))
        joint = stats.multivariate_t(loc, scale, df, seed=0)
        expected[2, k] *= joint.cdf([np.inf, 10], lower_limit=[20, 9], maxpts=100_000)
    expected /= expected.sum(1, keepdims=True)
    assert abs(expected[1] - expected[0]).max() > 0.1
    np.testing.assert_allclose(model.membership(rows), expected, atol=1e-3)


def test_cross_validation_conditions_on_bounds_and_scores_censored_cells(runs):
    noise = np.random.default_rng(1).normal(size=40)
    table = runs.assign(time=runs["temp"] + 0.5 * noise)
    binned = table.assign(temp=[f"{v - 0.05}..{v + 0.05}" for v in table["temp"]])
    exact, result = (jmvn.cross_validate(each, folds=2) for each in (table, binned))
    # Intervals this narrow are nearly exact values. Without them, time is unpredictable.
    np.testing.assert_allclose(result.summary["r2"], exact.summary["r2"], atol=0.05)
    assert result.summary["cells"].tolist() == [40] * 3 and result.summary["r2"][1] > 0.85
    censored = result.predictions.query("target == 'temp'")
    assert censored["observed"].isna().all()
    np.testing.assert_allclose(censored["imputed"], table["temp"], atol=0.05)
    assert (censored["upper"] - censored["lower"]).min() > 1  # its own bounds are held out


def test_cross_validation_omits_a_column_from_a_fold_that_cannot_determine_it(runs):
    prior = {"lead": (0.1, 1), "time": (20, 1)}
    model = jmvn.fit(runs.assign(lead=runs["temp"] ** 2), columns=["lead", *runs], prior=prior)
    table = read_table(runs.assign(lead=repeat_cells(["<0.05", "<0.1"])), keep_constant=True)
    state, columns = _refit_model(
        model.fitted_state.spec, Observations.from_table(table, model.columns, ())
    )
    assert columns == [1, 2, 3]
    expected = jmvn.fit(runs, prior={"time": (20, 1)}).summary()
    pd.testing.assert_frame_equal(jmvn.Model(state).summary(), expected)


@pytest.fixture(scope="module")
def log_model(runs):
    """So few rows that the predictive's tails are heavy."""
    return jmvn.fit(runs[:8].assign(time=np.exp(runs["time"][:8] - 20)), log="time")


def predict_moments(model, given):
    return model.predict(given, targets="time")[["mean", "sd"]].to_numpy()[0]


@pytest.mark.parametrize(
    "given_range, exact",
    [
        ({"temp": (-1e4, 1e4)}, {}),
        ({"temp": (53.999, 54.001)}, {"temp": 54}),
        ({"time": (1e-30, None), "temp": 51}, {"temp": 51}),
        ({"time": (None, 1e30)}, {}),
    ],
)
def test_log_moments_given_a_range_tend_to_those_given_exact_values(log_model, given_range, exact):
    np.testing.assert_allclose(
        predict_moments(log_model, given_range), predict_moments(log_model, exact), rtol=1e-3
    )


@pytest.mark.parametrize("lower, upper", [(1e-30, 0.5), (1, 4), (2, np.inf)])
def test_log_moments_given_its_own_range_match_quadrature(log_model, lower, upper):
    marginal = jmvn.marginal(log_model.distribution, [1])
    df, loc, scale = marginal.df.item(), marginal.loc.item(), np.sqrt(marginal.scale.item())
    dist, start, stop = stats.t(df, loc, scale), np.log(lower), np.log(upper)
    tolerance = 4 / np.sqrt(16384)  # standard errors of the draws, whose sd is below their mean
    if upper == np.inf:  # no moments exist, so the variance's multiplier is fixed at its mean
        multiplier = dist.expect(
            lambda x: (df + ((x - loc) / scale) ** 2) / (df - 1), lb=start, conditional=True
        )
        dist, stop, tolerance = stats.norm(loc, scale * np.sqrt(multiplier)), 50, 1e-3
    mass, first, second = (
        integrate.quad(lambda x, k=k: np.exp(k * x) * dist.pdf(x), start, stop)[0] for k in range(3)
    )
    expected = first / mass, np.sqrt(second / mass - (first / mass) ** 2)
    given = {"time": (lower, upper)}
    np.testing.assert_allclose(predict_moments(log_model, given), expected, rtol=tolerance)
