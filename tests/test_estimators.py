import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator, parametrize_with_checks

import jmvn
from jmvn.estimators import GaussianImputer, GaussianRegressor, MixtureDensity, SurfaceRegressor

# A surface compiles for each shape of table, and each of these checks would add one or two shapes.
COSTLY_SURFACE_CHECKS = {
    "check_dtype_object",
    "check_estimators_dtypes",
    "check_fit_check_is_fitted",
    "check_fit_idempotent",
    "check_n_features_in",
    "check_n_features_in_after_fitting",
    "check_positive_only_tag_during_fit",
    "check_regressor_data_not_an_array",
    "check_regressor_multioutput",
    "check_regressors_int",
    "check_regressors_no_decision_function",
    "check_regressors_train",
}
# A surface's weights are noise precisions, and this check expects them to repeat rows.
INAPPLICABLE_SURFACE_CHECKS = {"check_sample_weight_equivalence_on_dense_data"}


@pytest.fixture(autouse=True)
def _use_default_precision():
    with jax.enable_x64(False):
        yield


@pytest.fixture
def linear():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 50))
    return pd.DataFrame({"a": a, "b": b, "y": 2 * a - b + 0.1 * noise})


@pytest.fixture
def piecewise_linear():
    """Rows from two separated linear segments, and each row's segment."""
    rng = np.random.default_rng(1)
    segment = np.arange(60) % 2
    x = rng.normal(8 * segment - 4)
    return np.column_stack([x, 2 * abs(x) + rng.normal(0, 0.2, 60)]), segment


@parametrize_with_checks([GaussianRegressor(), MixtureDensity(), GaussianImputer()])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        pytest.param(check, id=check.func.__name__)
        for _, check in estimator_checks_generator(SurfaceRegressor())
        if check.func.__name__ not in COSTLY_SURFACE_CHECKS | INAPPLICABLE_SURFACE_CHECKS
    ],
)
def test_scikit_learn_estimator_checks_on_a_surface(check):
    check(SurfaceRegressor())


def compute_response(X):
    return 10 * (X["a"] - 0.5) ** 2 - X["b"] - 2 * (X["kind"] == "y")


@pytest.fixture
def curved():
    """Features, of which one is text, and a target with a noise sd of 0.05."""
    rng = np.random.default_rng(2)
    X = pd.DataFrame(rng.random((30, 2)), columns=["a", "b"]).assign(kind=list("xyz" * 10))
    return X, compute_response(X) + rng.normal(0, 0.05, 30)


@pytest.mark.parametrize("features", [["kind"], [2], [False, False, True]])
def test_surface_predicts_a_curve_with_levels(curved, features):
    X, y = curved
    new = X[:15].assign(a=np.linspace(0.1, 0.9, 15))
    regressor = pickle.loads(
        pickle.dumps(SurfaceRegressor(categorical_features=features).fit(X, y))
    )
    mean, sd = regressor.predict(new, return_std=True)
    assert (abs(mean - compute_response(new)) < 3 * sd).all() and sd.max() < 0.15
    lower, upper = regressor.predict_interval(new, 0.8)
    np.testing.assert_allclose([mean - lower, upper - mean], [1.28 * sd] * 2, rtol=0.15)
    with pytest.raises(ValueError, match="unknown categories"):
        regressor.predict(new.assign(kind="w"))


def test_surface_weights_are_noise_precisions(curved):
    X, y = curved
    regressor, is_noisy = SurfaceRegressor(categorical_features=[2]), np.arange(30) < 5
    weights = np.where(is_noisy, 1e-4, 1)
    mean, sd = regressor.fit(X, y + 5 * is_noisy, weights).predict(X, return_std=True)
    assert abs(mean - compute_response(X)).max() < 0.2 and sd.max() < 0.15
    np.testing.assert_array_equal(
        regressor.fit(X, y, ~is_noisy).predict(X), regressor.fit(X[5:], y[5:]).predict(X)
    )


def test_surface_with_several_outputs_constant_columns_and_integers():
    a, b = np.mgrid[:4, :4].reshape(2, -1)
    X = np.column_stack([a, np.full(16, 3), b])
    y = np.column_stack([(a - 2) ** 2 - b, np.full(16, 7), np.arange(1, 17)])
    mean, sd = SurfaceRegressor().fit(X, y).predict([[1.5, 0, 1], [2, 3, 2.5]], return_std=True)
    np.testing.assert_allclose(mean, [[-0.75, 7, 8], [-2.5, 7, 11.5]], atol=0.05)
    assert (sd[:, 1] == 0).all() and (sd[:, ::2] > 0).all()
    assert SurfaceRegressor().fit(X, y[:, 1]).predict(X).tolist() == [7] * 16
    mean = SurfaceRegressor().fit(X[:, [1]], y[:, 2]).predict(X[:, [1]])
    np.testing.assert_allclose(mean, np.full(16, 8.5))


def test_surface_depends_only_on_its_random_state(curved):
    X, y = curved[0][["a", "b"]], curved[1]
    first, repeated, other = (
        make_pipeline(StandardScaler(), SurfaceRegressor(random_state=seed)).fit(X, y).predict(X)
        for seed in (1, 1, 2)
    )
    assert (first == repeated).all() and (first != other).any()


@pytest.mark.parametrize(
    ("features", "message"),
    [(["knd"], "'knd', which is not"), ([3], "from 0 to 2"), ([True], "shape"), (None, "convert")],
)
def test_invalid_categorical_features_are_rejected(curved, features, message):
    with pytest.raises(ValueError, match=message):
        SurfaceRegressor(categorical_features=features).fit(*curved)


def test_joint_estimators_never_detect_a_design(monkeypatch, linear):
    monkeypatch.setattr("jmvn.table.fitting.fit.detect_design", lambda *_: pytest.fail("detected"))
    GaussianRegressor().fit(linear[["a", "b"]], linear["y"])
    MixtureDensity().fit(linear)
    GaussianImputer().fit(linear)


def test_regressor_agrees_with_a_model(linear):
    inputs = linear[["a", "b"]]
    mean, sd = GaussianRegressor().fit(inputs, linear["y"]).predict(inputs, return_std=True)
    expected = jmvn.fit(linear).predict(inputs)
    np.testing.assert_allclose(mean, expected["mean"], rtol=1e-9)
    np.testing.assert_allclose(sd, expected["sd"], rtol=1e-9)


def test_regressor_weights_count_as_repeats(linear):
    inputs, counts = linear[["a", "b"]], np.arange(50) % 3
    repeated = linear.loc[linear.index.repeat(counts)]
    np.testing.assert_allclose(
        GaussianRegressor().fit(inputs, linear["y"], counts).predict(inputs, return_std=True),
        GaussianRegressor().fit(repeated[["a", "b"]], repeated["y"]).predict(inputs, True),
    )


def test_regressor_keeps_float64_far_from_the_origin(linear):
    inputs = linear[["a", "b"]]
    near = GaussianRegressor().fit(inputs, linear["y"]).predict(inputs)
    far = pickle.loads(pickle.dumps(GaussianRegressor().fit(inputs + 1e8, linear["y"] + 1e8)))
    np.testing.assert_allclose(far.predict(inputs + 1e8) - 1e8, near, atol=1e-5)


def test_regressor_with_several_outputs_and_constant_columns(linear):
    inputs, outputs = linear[["a"]].assign(same=3.0), linear[["b", "y"]].assign(fixed=7.0)
    mean, sd = GaussianRegressor().fit(inputs, outputs).predict(inputs, return_std=True)
    plain = GaussianRegressor().fit(linear[["a"]], linear[["b", "y"]]).predict(linear[["a"]])
    np.testing.assert_allclose(mean[:, :2], plain)
    assert (mean[:, 2] == 7).all() and (sd[:, 2] == 0).all() and (sd[:, :2] > 0.5).all()
    assert (GaussianRegressor().fit(inputs, outputs["fixed"]).predict(inputs) == 7).all()


def test_grid_search_selects_two_components_for_two_segments(piecewise_linear):
    rows, _ = piecewise_linear
    pipeline = make_pipeline(StandardScaler(), GaussianRegressor())
    search = GridSearchCV(pipeline, {"gaussianregressor__n_components": [1, 2]}, cv=KFold(3))
    search.fit(rows[:, :1], rows[:, 1])
    assert search.best_estimator_[-1].n_components == 2
    assert search.best_score_ > 0.95


def test_density_finds_clusters_beside_a_constant_column(piecewise_linear):
    rows, segment = np.column_stack([piecewise_linear[0], np.full(60, 5.0)]), piecewise_linear[1]
    search = GridSearchCV(MixtureDensity(), {"n_components": [1, 2]}, cv=KFold(3)).fit(rows)
    density = search.best_estimator_
    assert adjusted_rand_score(segment, density.predict(rows)) == 1
    np.testing.assert_allclose(density.predict_proba(rows).sum(1), 1)
    np.testing.assert_allclose(density.weights_, 0.5, atol=1e-3)

    samples, labels = density.sample(2000)
    assert (samples[:, 2] == 5).all()
    np.testing.assert_allclose(samples[labels == 1].mean(0), density.means_[1], atol=0.3)


def test_density_integrates_to_one(linear):
    grid = np.linspace(-10, 10, 201)
    density = MixtureDensity().fit(linear[["a"]].to_numpy())
    assert np.trapezoid(np.exp(density.score_samples(grid[:, None])), grid) == pytest.approx(1)


def test_imputer_fills_only_missing_values_and_keeps_names(linear):
    complete = linear.assign(same=3.0).set_axis(range(100, 150))
    incomplete = complete.copy()
    incomplete.loc[:104, "y"] = incomplete.loc[110:112, "a"] = incomplete.loc[120, "same"] = np.nan
    imputer = GaussianImputer().set_output(transform="pandas")
    filled = imputer.fit_transform(incomplete)
    pd.testing.assert_frame_equal(filled, complete, atol=0.35)
    pd.testing.assert_frame_equal(filled.where(incomplete.notna()), incomplete, check_exact=True)
    unpickled = pickle.loads(pickle.dumps(imputer)).transform(incomplete)
    pd.testing.assert_frame_equal(unpickled, filled, check_exact=True)


def test_imputer_as_first_pipeline_step(linear):
    inputs = linear[["a", "b"]].assign(correlated=linear["a"] + 0.1 * linear["y"])
    inputs.loc[:9, "a"] = np.nan
    pipeline = make_pipeline(GaussianImputer(), GaussianRegressor()).set_output(transform="pandas")
    assert pipeline.fit(inputs, linear["y"]).score(inputs, linear["y"]) > 0.98
    assert list(pipeline[-1].feature_names_in_) == ["a", "b", "correlated"]


@pytest.mark.parametrize(
    ("weights", "message"),
    [(np.ones(49), "shape"), (np.zeros(50), "zero"), (np.arange(50) - 1, "Negative")],
)
def test_invalid_sample_weight_is_rejected(linear, weights, message):
    with pytest.raises(ValueError, match=message):
        GaussianRegressor().fit(linear[["a"]], linear["y"], weights)


@pytest.mark.parametrize(
    ("estimator", "change", "message"),
    [
        (GaussianImputer(), {"b": np.nan}, "Column 'b' of X has no value"),
        (MixtureDensity(), {"a": 1.0, "b": 2.0, "y": 3.0}, "Every column of X is constant"),
        (MixtureDensity(0), {}, "n_components"),
    ],
)
def test_bad_input_names_its_cause(linear, estimator, change, message):
    with pytest.raises(jmvn.InputError, match=message):
        estimator.fit(linear.assign(**change))
