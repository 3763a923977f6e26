import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jmvn

LABELS = np.array(["a", "b"] * 15)


@pytest.fixture(scope="module")
def table():
    x, noise = np.random.default_rng(0).normal(size=(2, 30))
    return pd.DataFrame({"x": x + 8 * (LABELS == "b"), "y": np.exp(x + noise)})


@pytest.fixture(scope="module")
def labeled_model(table):
    return jmvn.fit(table, labels=LABELS, log=["y"], seed=3)


def test_properties_are_in_table_units(table, labeled_model):
    assert (labeled_model.log_columns, labeled_model.component_names) == (("y",), ("a", "b"))
    assert (labeled_model.seed, labeled_model.kept_draws) == (3, None)
    pd.testing.assert_frame_equal(labeled_model.data_range, table.agg(["min", "max"]))


def test_read_rows_returns_stored_rows(table, labeled_model):
    rows = labeled_model.read_rows()
    pd.testing.assert_frame_equal(rows.values, table)
    assert rows.labels.tolist() == LABELS.tolist() and (rows.weights == 1).all()
    assert labeled_model.drop_rows().read_rows() is None


def test_parsed_cells_round_trip(labeled_model):
    rows = labeled_model.read_rows({"x": [">4", None], "y": [2.0, "<1"], "other": [1, 2]})
    assert rows.cells.loc[0, "x"] == (4, np.inf) and rows.cells.loc[1, "y"] == (0, 1)
    np.testing.assert_allclose(rows.values, [[np.nan, 2], [np.nan, np.nan]])
    assert rows.labels.isna().all()
    pd.testing.assert_frame_equal(labeled_model.read_rows(rows.cells).cells, rows.cells)


def test_components_sum_to_the_distribution(labeled_model):
    points = np.array([[0.0, 0.0], [4.0, 1.0], [8.0, -1.0]])
    components = labeled_model.describe_components()
    density = sum(weight * np.exp(dist.log_prob(points)) for weight, dist in components.values())
    np.testing.assert_allclose(density, np.exp(labeled_model.distribution.log_prob(points)))
    assert components["b"][1].mean[0] == pytest.approx(8, abs=0.7)


def test_mean_distributions_match_closed_forms(table):
    model = jmvn.fit(table, prior={"x": (3, 0.5)})
    result, points = model.describe_mean("x")[0], np.linspace(2, 6, 5)
    summary = model.summary().iloc[0]
    expected = [
        stats.norm(3, 0.5),
        stats.t(29, table["x"].mean(), table["x"].sem()),
        stats.norm(summary["mean"], summary["mean_sd"]),
    ]
    actual = [*result.priors, result.data_alone, result.posterior]
    for dist, reference in zip(actual, expected, strict=True):
        np.testing.assert_allclose(dist.log_prob(points[:, None]), reference.logpdf(points))


def test_conjugate_prior_of_mean_is_student_t(table):
    prior = jmvn.NormalInverseWishart([1.0, 2.0], 4, 7, [[2.0, 1.0], [1.0, 3.0]])
    (dist,) = jmvn.fit(table, prior=prior).describe_mean("y")[0].priors
    points = np.linspace(0, 4, 5)
    expected = stats.t(6, 2, np.sqrt(3 / (4 * 6))).logpdf(points)
    np.testing.assert_allclose(dist.log_prob(points[:, None]), expected)


def test_sampled_model_without_rows_cannot_be_extended_or_saved(table, labeled_model, tmp_path):
    sampled = jmvn.fit(table.assign(y=table["y"].mask(table.index < 5)))
    np.testing.assert_allclose(sampled.kept_draws.means[..., 0, 0], table["x"].mean())
    np.testing.assert_allclose(sampled.kept_draws.counts, 30)
    model = sampled.drop_rows()
    calls = (model.update, table), (labeled_model.merge, model), (model.save, tmp_path / "m.jmvn")
    for method, argument in calls:
        with pytest.raises(jmvn.InputError, match="drop_rows removed"):
            method(argument)
