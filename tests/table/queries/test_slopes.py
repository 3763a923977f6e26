import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jmvn
from jmvn.conjugate.slopes import compute_effect_quantiles
from jmvn.foundations.errors import InputError
from jmvn.foundations.pytree import construct_unchecked
from jmvn.table.queries.slopes import estimate_slopes

Q = np.array([0.5, 0.05, 0.95])
SCALE = np.array([[4.0, 1.9, -1.0], [1.9, 1.0, -0.3], [-1.0, -0.3, 1.0]])
QUANTILE_COLUMNS = ["estimate", "lower", "upper"]


def build_draws(dfs, scales):
    count, dim, _ = np.shape(scales)
    return construct_unchecked(
        jmvn.NormalInverseWishart,
        mean=np.zeros((count, dim)),
        count=np.ones(count),
        df=np.array(dfs, float),
        lower=np.linalg.cholesky(scales),
    )


def compute_effects(covs, target):
    """The slopes and partial correlations of each covariance: shape (n, d - 1, 2)."""
    others = np.delete(np.arange(covs.shape[-1]), target)
    slopes = np.linalg.solve(covs[:, others][:, :, others], covs[:, others, target, None])[..., 0]
    precisions = np.linalg.inv(covs)
    diagonal = np.einsum("nii->ni", precisions)
    products = diagonal[:, others] * diagonal[:, [target]]
    return np.stack([slopes, -precisions[:, target, others] / np.sqrt(products)], -1)


def sample_covariances(weights, dfs, scales, count):
    rng = np.random.default_rng(0)
    return np.concatenate(
        [
            stats.invwishart(df, scale).rvs(size, rng).reshape(size, *scale.shape)
            for size, df, scale in zip(rng.multinomial(count, weights), dfs, scales, strict=True)
            if size
        ]
    )


def assert_quantiles_match(quantiles, covs, target):
    """`quantiles` has shape (d - 1, 2, 3). The tolerance is 4 Monte Carlo standard errors."""
    fractions = (compute_effects(covs, target)[..., None] <= quantiles).mean(0)
    assert (abs(fractions - Q) < 4 * np.sqrt(Q * (1 - Q) / len(covs))).all(), fractions


@pytest.mark.parametrize(
    ("weights", "dfs", "scales"),
    [
        ([1.0], [3.5], [SCALE]),
        ([1.0], [30], [SCALE]),
        ([1.0], [8], [np.ones((3, 3)) + np.diag([1e-6, 1e-6, 1])]),
        ([0.7, 0.2, 0.1], [5, 40, 12], [SCALE, np.eye(3), 9 * SCALE[::-1, ::-1]]),
    ],
)
def test_quantiles_match_inverse_wishart_draws(weights, dfs, scales):
    quantiles = compute_effect_quantiles(np.log(weights), build_draws(dfs, scales), [2, 0], Q)
    covs = sample_covariances(weights, dfs, scales, 20_000)
    for target, target_quantiles in zip([2, 0], np.stack(quantiles, 2), strict=True):
        assert_quantiles_match(target_quantiles, covs, target)


@pytest.mark.parametrize("df", [2.0, 6.0, 500.0])
def test_null_partial_correlation_has_the_beta_quantiles(df):
    _, correlations = compute_effect_quantiles(np.zeros(1), build_draws([df], [np.eye(2)]), [0], Q)
    expected = 2 * stats.beta.ppf(Q, (df - 1) / 2, (df - 1) / 2) - 1
    np.testing.assert_allclose(correlations[0, 0], expected, rtol=3e-3, atol=1e-12)


def test_intervals_are_calibrated_under_the_prior():
    rng, prior_df, row_count, count = np.random.default_rng(0), 5, 4, 1500
    covs = stats.invwishart(prior_df, SCALE).rvs(count, rng)
    rows = rng.normal(size=(count, row_count, 3)) @ np.linalg.cholesky(covs).mT
    # Independent problems share one call, as the blocks of a block-diagonal scale matrix.
    fractions = []
    for start in range(0, count, 150):
        block_rows, scale = rows[start : start + 150], np.zeros((150, 3, 150, 3))
        scale[range(150), :, range(150)] = SCALE + block_rows.mT @ block_rows
        draws = build_draws([prior_df + row_count], [scale.reshape(450, 450)])
        targets = np.arange(0, 450, 3)
        quantiles = np.stack(compute_effect_quantiles(np.zeros(1), draws, targets, Q), 2)
        quantiles = quantiles[np.arange(150)[:, None], targets[:, None] + [0, 1]]
        fractions.append(compute_effects(covs[start : start + 150], 0)[..., None] <= quantiles)
    errors = np.concatenate(fractions).mean(0) - Q
    assert (abs(errors) < 4 * np.sqrt(Q * (1 - Q) / count)).all()


def test_long_table_matches_least_squares_on_the_log_scale():
    values = np.random.default_rng(0).multivariate_normal([0, 0, 0], SCALE, 4000)
    table = pd.DataFrame(values, columns=["a", "b", "y"]).assign(y=np.exp(values[:, 2]))
    frame = estimate_slopes(jmvn.fit(table, log="y").fitted_state, 0.9, ["Y"])
    assert list(frame) == ["target", "input", "effect", *QUANTILE_COLUMNS]
    assert frame[["target", "input", "effect"]].to_numpy().tolist() == [
        ["log y", name, effect] for name in "ab" for effect in ("slope", "partial correlation")
    ]
    design, df = np.column_stack([values[:, :2], np.ones(4000)]), 4000 - 3
    slopes, (residual_sum,), *_ = np.linalg.lstsq(design, values[:, 2])
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * residual_sum / df)[:2, None]
    expected = slopes[:2, None] + errors * stats.t.ppf(Q, df)
    assert (abs(frame[QUANTILE_COLUMNS].to_numpy()[::2] - expected) < 0.15 * errors).all()
    fisher = np.arcsinh(slopes[:2, None] / errors / np.sqrt(df)) + stats.norm.ppf(Q) / np.sqrt(df)
    np.testing.assert_allclose(frame[QUANTILE_COLUMNS][1::2], np.tanh(fisher), atol=2e-3)


def test_every_column_is_a_target_by_default(model):
    frame = estimate_slopes(model.fitted_state, 0.95, None).set_index(["effect", "target", "input"])
    assert len(frame) == 12
    correlations = frame.loc["partial correlation"]
    pd.testing.assert_frame_equal(
        correlations.sort_index(), correlations.swaplevel().sort_index(), check_names=False
    )


def test_sampled_components_match_draws_from_their_posteriors(groups):
    table = groups.assign(time=groups["time"].mask(groups.index % 4 == 0))
    state = jmvn.fit(table, labels="group").fitted_state
    assert state.sampling is not None
    frame = estimate_slopes(state, 0.9, ["yield"])
    assert list(frame)[:2] == ["component", "target"]
    weights, posteriors = np.exp(state.ensemble.log_weights), state.ensemble.posteriors.components
    for index, name in enumerate(state.spec.component_names):
        factors = posteriors.lower[:, index]
        covs = sample_covariances(weights, posteriors.df[:, index], factors @ factors.mT, 10_000)
        quantiles = frame.loc[frame["component"] == name, QUANTILE_COLUMNS].to_numpy()
        assert_quantiles_match(quantiles.reshape(2, 2, 3), covs, 2)

    summaries = jmvn.Summary(*(np.array(leaf) for leaf in vars(state.summaries).values()))
    summaries.count[:, 0] = summaries.scatter[:, 0] = 0
    frame = estimate_slopes(dataclasses.replace(state, summaries=summaries), 0.9, None)
    assert set(frame["component"]) == {state.spec.component_names[1]}


def test_invalid_arguments_raise(model, runs):
    for level, targets, message in [(95, None, "level"), (0.9, [], "empty"), (0.9, ["x"], "x")]:
        with pytest.raises(InputError, match=message):
            estimate_slopes(model.fitted_state, level, targets)
    with pytest.raises(InputError, match="two modeled columns"):
        estimate_slopes(jmvn.fit(runs[["temp"]]).fitted_state, 0.9, None)
