import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jmvn


@pytest.fixture(scope="module")
def draws(model):
    """New rows at one temperature, from SciPy."""
    dist = jmvn.conditional(model.distribution, [0], [51.0])
    rows = stats.multivariate_t(dist.loc, dist.scale, float(dist.df), seed=0).rvs(400_000)
    return pd.DataFrame(rows, columns=["time", "yield"])


def test_probability_given_a_value_and_a_range(model, draws):
    accepted = draws[draws["time"] > 20.5]
    meets_spec = accepted["yield"].between(9, 10.5)
    probability = model.probability({"yield": (9, 10.5)}, {"temp": 51, "time": "20.5.."})
    assert abs(probability.value - meets_spec.mean()) < 4.5 * np.hypot(
        meets_spec.sem(), probability.error
    )
    assert model.probability({"temp": (None, 50)}, {"temp": 51, "time": "20.5.."}).value == 0


def test_prediction_and_draws_given_a_range(model, draws):
    accepted, given = draws[draws["time"] > 20.5], {"temp": 51, "time": (20.5, None)}
    actual = model.sample(16_000, given)
    assert actual["time"].min() > 20.5 and (actual["temp"] == 51).all()
    assert stats.ks_2samp(actual["yield"], accepted["yield"]).pvalue > 1e-3
    result = model.predict(given)
    assert (
        abs(result["mean"] - accepted.mean().to_numpy()) < 4.5 * result["sd"] / np.sqrt(15_000)
    ).all()


def simulate_reaction():
    """Three settings and two correlated responses, on the scales of the box_youle table."""
    rng = np.random.default_rng(0)
    settings = rng.uniform(-1, 1, (19, 3))
    responses = settings @ [[3, 6], [2, 4], [-1, 3]] + rng.normal(size=(19, 2)) @ [[2, 1], [0, 2]]
    values = np.column_stack([settings * 5, responses]) + np.array([167, 28, 6, 55, 22])
    return pd.DataFrame(values, columns=["x1", "x2", "x3", "y2", "y3"])


@pytest.mark.filterwarnings("ignore:This model has no rows")
@pytest.mark.parametrize("name", ["simulated", "box_youle"])
def test_optimize_is_as_good_as_a_dense_grid(load_table, name):
    table = simulate_reaction() if name == "simulated" else load_table(name)
    spec = {"y2": (56, 60), "y3": (None, 20)}
    # With no rows to reject it, the straight line is the model that is searched.
    model, settings = jmvn.fit(table).drop_rows(), ["x1", "x2", "x3"]
    axes = (np.linspace(table[column].min(), table[column].max(), 6) for column in settings)
    grid = model.probability(spec, pd.DataFrame(itertools.product(*axes), columns=settings))
    best = model.optimize(spec, settings)
    assert best.probability.value >= grid.value.max() - 4 * best.probability.error
    assert best.probability.value == pytest.approx(model.probability(spec, best.settings).value)
    far = model.optimize({"y3": (60, None)}, {"x1": (150, 250), "x2": None, "x3": None})
    assert far.extrapolated


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"yield": (2, 1)}, "yield"),
        ({"yield": (np.nan, 1)}, "yield"),
        ({"yield": 9}, "one exact value"),
        ({}, "spec must"),
    ],
)
def test_a_bad_spec_is_rejected(model, spec, message):
    with pytest.raises(jmvn.InputError, match=message):
        model.probability(spec)
