import numpy as np
import pytest

import jmvn

STEP = 1e-4
MEAN_PRIOR = {"fac1": (80, 1), "fac2": (16, 1), "fac3": (3, 1)}


@pytest.fixture(scope="module", params=["simulated", "mvnbayesian_1"])
def table(request, runs, load_table):
    if request.param == "simulated":  # the mean of fac1 is 4 prior sd below MEAN_PRIOR
        return (runs + np.array([26, -4, -7])).set_axis(list(MEAN_PRIOR), axis=1)
    return load_table(request.param)


@pytest.mark.parametrize("given", [None, {"fac2": 13}])
def test_predicted_shifts_match_refits(table, given):
    report = jmvn.fit(table, prior=MEAN_PRIOR).sensitivity(given)

    def compute_shifts(prior=MEAN_PRIOR, weights=None):
        refit = jmvn.fit(table, prior=prior, weights=weights)
        means = (refit.summary() if given is None else refit.predict(given))["mean"].to_numpy()
        return (means - report.answers["mean"]) / report.answers["sd"] / STEP

    tolerances = {"rtol": 2e-3, "atol": 1e-4}
    np.testing.assert_allclose(
        report.prior["fac3 +1 sd"],
        compute_shifts(MEAN_PRIOR | {"fac3": (3 + STEP, 1)}),
        **tolerances,
    )
    stronger = {name: (mean, 2 ** (-STEP / 2)) for name, (mean, _) in MEAN_PRIOR.items()}
    np.testing.assert_allclose(report.prior["strength ×2"], compute_shifts(stronger), **tolerances)
    target, row, shift = report.rows.iloc[0]
    np.testing.assert_allclose(
        shift, compute_shifts(weights=1 - STEP * (table.index == row))[target], **tolerances
    )


def test_conflict_is_reported_only_when_there_is_one(table):
    assert "conflict on 'fac1'" in str(jmvn.fit(table, prior=MEAN_PRIOR).sensitivity())
    centered = {name: (mean, 1) for name, mean in table.mean().items()}
    assert jmvn.fit(table, prior=centered).sensitivity().conflicts == ()


def test_an_earlier_model_as_the_prior(runs):
    earlier = jmvn.fit(runs[:10])
    report = jmvn.fit(runs[10:] + np.array([0, 0, 5]), prior=earlier).sensitivity()
    assert len(report.conflicts) == 1 and "'yield'" in report.conflicts[0]
    # The earlier rows are a quarter of all, and their mean is about 5 below.
    difference = runs["yield"][:10].mean() - runs["yield"][10:].mean() - 5
    shift = report.prior["strength ×2"]["yield"] * report.answers["sd"]["yield"]
    assert shift == pytest.approx(np.log(2) * 0.25 * 0.75 * difference)
