"""Models that need sampling: missing cells, censored cells, and mixtures."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_iris
from sklearn.impute import IterativeImputer
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture

import jmvn
from jmvn.table.fitting import sampler

pytestmark = pytest.mark.filterwarnings(
    "ignore::jmvn.Notice", "ignore::sklearn.exceptions.ConvergenceWarning"
)


@pytest.fixture(scope="module")
def incomplete(runs):
    return runs.mask(np.random.default_rng(1).random(runs.shape) < 0.15)


def test_imputation_keeps_observed_cells_and_its_draws_match_its_moments(incomplete):
    imputation = jmvn.fit(incomplete).impute(incomplete.assign(note="x"))
    assert list(imputation.table) == [*incomplete, "note"]
    pd.testing.assert_frame_equal(
        imputation.table[list(incomplete)].mask(incomplete.isna()),
        incomplete,
        check_index_type=False,
    )
    draws = np.array(
        [table[list(incomplete)].to_numpy()[incomplete.isna()] for table in imputation.draws(200)]
    )
    scores = (draws - imputation.cells["mean"].to_numpy()) / imputation.cells["sd"].to_numpy()
    assert abs(scores.mean(0)).max() < 4.5 / np.sqrt(200)
    assert abs((scores**2).mean() - 1) < 4.5 * stats.sem((scores**2).mean(1))


def test_updating_a_saved_summary_with_incomplete_rows_matches_a_refit(runs, incomplete, tmp_path):
    jmvn.fit(runs[:20]).save(tmp_path / "first.jmvn")
    updated = jmvn.load(tmp_path / "first.jmvn").update(incomplete[20:]).summary()
    refitted = jmvn.fit(pd.concat([runs[:20], incomplete[20:]])).summary()
    assert (abs(updated["mean"] - refitted["mean"]) < 0.1 * refitted["mean_sd"]).all()
    np.testing.assert_allclose(updated["sd"], refitted["sd"], rtol=0.02)


def test_sensitivity_with_missing_values_matches_a_refit(incomplete):
    before, after = (jmvn.fit(incomplete, prior={"temp": (mean, 0.3)}) for mean in (50, 50.03))
    report = before.sensitivity()
    shifts = (after.summary()["mean"] - before.summary()["mean"]).to_numpy() / report.answers["sd"]
    np.testing.assert_allclose(report.prior["temp +1 sd"] / 10, shifts, rtol=0.02)


@pytest.mark.parametrize("name", ["diabetes", "concrete_slump"])
def test_imputation_beats_iterative_imputer_with_calibrated_intervals(load_table, name):
    table = load_table(name).iloc[:103, -10:]
    standardized = ((table - table.mean()) / table.std()).to_numpy()
    actual, baseline, covered = [], [], []
    for seed in range(5):
        is_missing = np.random.default_rng(seed).random(standardized.shape) < 0.2
        x, truth = np.where(is_missing, np.nan, standardized), standardized[is_missing]
        cells = jmvn.fit(x).impute(x, level=0.9).cells
        actual.append(np.sqrt(np.mean((cells["mean"] - truth) ** 2)))
        baseline.append(
            np.sqrt(
                np.mean(
                    (IterativeImputer(random_state=0).fit_transform(x)[is_missing] - truth) ** 2
                )
            )
        )
        covered.append(np.mean((cells["lower"] <= truth) & (truth <= cells["upper"])))
    assert np.mean(actual) <= np.mean(baseline)
    assert 0.85 <= np.mean(covered) <= 0.95


def test_the_mean_of_a_censored_column_is_recovered():
    x, y = np.random.default_rng(0).multivariate_normal([0, 5], [[1, 0.5], [0.5, 1]], 500).T
    limit = np.quantile(y, 0.3)
    summary = (
        jmvn.fit({"x": x, "y": [f"<{limit}" if cell < limit else cell for cell in y]})
        .summary()
        .iloc[1]
    )
    assert (
        abs(summary["mean"] - y.mean())
        < summary["mean_sd"]
        < (np.maximum(y, limit).mean() - y.mean()) / 3
    )


def test_iris_is_recovered_without_labels():
    x, species = load_iris(return_X_y=True)
    model = jmvn.fit(x, components=3)
    assert adjusted_rand_score(species, model.membership(x).idxmax(axis=1)) >= 0.85
    assert model.diagnostics["rhat"] < 1.03


def test_unconverged_chains_raise(incomplete, monkeypatch):
    monkeypatch.setattr(sampler, "_MAX_RHAT", 0.9)
    monkeypatch.setattr(sampler, "_MAX_STRIDE", 2)
    with pytest.raises(jmvn.ConvergenceError, match="not converged after 896 steps"):
        jmvn.fit(incomplete)


def get_component_covs(model):
    """Each draw's expected covariances, of shape (draws, components, d, d)."""
    components = model.fitted_state.ensemble.posteriors.components
    return np.asarray(components.scale / (components.df - components.dim - 1)[..., None, None])


@pytest.mark.parametrize("middle_center", [(100, 200), (0, 200)])
def test_missing_cells_do_not_widen_distant_clusters(middle_center):
    labels = np.repeat([0, 1, 2], 100)
    noise = np.random.default_rng(0).standard_normal((300, 2))
    noise[::4, 1] = np.nan
    x = np.array([(0, 0), middle_center, (200, 0)])[labels] + noise
    expected = np.sort(np.nanstd(noise[:, 1].reshape(3, 100), 1))
    for options in {"labels": labels}, {"components": "auto"}:
        variances = get_component_covs(jmvn.fit(x, **options)).mean(0)[:, 1, 1]
        np.testing.assert_allclose(np.sort(np.sqrt(variances)), expected, rtol=0.05)


@pytest.mark.parametrize("components", [1, 2])
def test_columns_never_observed_together_leave_their_correlation_uncertain(components):
    x = np.random.default_rng(0).multivariate_normal(np.zeros(3), 0.3 * np.eye(3) + 0.7, 1000)
    x[:500, 1] = x[500:, 2] = np.nan
    labels = np.arange(1000) % components
    model = jmvn.fit(dict(zip("abc", (x + 20 * labels[:, None]).T, strict=True)), labels=labels)
    standard_error = np.sqrt(0.51 / (2 * 500 / components))
    predicted = model.predict({"a": 0}).set_index("target")
    assert abs(predicted["sd"]["b"] - np.sqrt(0.51)) < 3 * standard_error
    precisions = np.linalg.inv(get_component_covs(model)[:, 0])
    partial = -precisions[:, 1, 2] / np.sqrt(precisions[:, 1, 1] * precisions[:, 2, 2])
    lowest, highest = np.quantile(partial, [0.05, 0.95])
    assert lowest < -0.41 and highest > 0.41  # the true value is 0.41, and no row shows its sign


def test_equally_likely_groupings_share_the_posterior():
    corner = np.random.default_rng(0).standard_normal((34, 2)) + 50
    corner = np.r_[corner, corner[:, ::-1]]
    x = np.concatenate([corner * signs for signs in ([1, 1], [1, -1], [-1, 1], [-1, -1])])
    variances = np.diagonal(get_component_covs(jmvn.fit(x, components=2)), axis1=2, axis2=3)
    assert (variances[:, 0].argmin(-1) == 0).mean() == pytest.approx(0.5, abs=0.01)
    np.testing.assert_allclose(np.sqrt(variances.min(-1)), corner.std(), rtol=0.15)


@pytest.mark.parametrize(("name", "count"), [("faithful", 2), ("iris", 3), ("palmerpenguins", 3)])
def test_held_out_density_against_scikit_learn(load_table, name, count):
    table = load_table(name).select_dtypes("number").iloc[:, :4]
    x = table.dropna().to_numpy()
    for size, tolerance in (30, 0), (int(0.75 * len(x)), 0.02):
        scores = []
        for seed in range(10):
            train, test = np.split(np.random.default_rng(seed).permutation(x), [size])
            peers = (
                peer(n_components=count, random_state=seed)
                for peer in (GaussianMixture, BayesianGaussianMixture)
            )
            actual = jmvn.fit(train, components=count).distribution.log_prob(test).mean()
            scores.append([actual, *(peer.fit(train).score(test) for peer in peers)])
        actual, *baseline = np.mean(scores, 0)
        assert actual > max(baseline) - tolerance


@pytest.mark.parametrize("name", ["palmerpenguins", "airquality", "penguins", "energy_efficiency"])
def test_real_files_fit_without_preprocessing(real_table, load_table, name, tmp_path):
    if name == "palmerpenguins":
        load_table(name).to_csv(path := tmp_path / "table.csv", index=False, na_rep="NA")
    else:
        path = real_table(name)
    table = pd.read_csv(path).select_dtypes("number")
    summary = jmvn.fit(path).summary().set_index("column")
    assert (abs(summary["mean"] - table.mean()) < summary["mean_sd"]).all()
