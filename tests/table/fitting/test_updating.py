from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jmvn


def assert_same_predictions(first, second):
    columns = ["mean", "sd", "lower", "extrapolated"]
    predictions = (
        m.predict({"temp": 55}, targets=["time", "yield"])[columns] for m in (first, second)
    )
    pd.testing.assert_frame_equal(*predictions, rtol=1e-9)


@pytest.mark.parametrize("prior", [None, {"time": (21, 0.2)}])
def test_updating_and_merging_equal_one_fit(runs, prior):
    expected, first = jmvn.fit(runs, prior=prior), jmvn.fit(runs[:15], prior=prior)
    rest = runs[15:].iloc[:, ::-1].rename(columns=str.upper)
    assert_same_predictions(first.update(rest[:1]).update(rest[1:]), expected)
    assert_same_predictions(first.merge(jmvn.fit(rest, prior=prior)), expected)


def test_an_earlier_model_is_a_prior_that_merging_counts_once(runs):
    earlier = jmvn.fit(runs[:10])
    both = jmvn.fit(runs[10:11], prior=earlier).merge(
        jmvn.fit(runs[11:].iloc[:, ::-1], prior=earlier)
    )
    exact = jmvn.predictive(jmvn.posterior(runs[10:], jmvn.posterior(runs[:10])))
    np.testing.assert_allclose(both.distribution.scale, exact.scale)
    subset = jmvn.fit(runs[10:][["yield", "temp"]], prior=earlier)
    np.testing.assert_allclose(subset.distribution.scale, jmvn.marginal(exact, [0, 2]).scale)


def test_labels_match_by_name_and_may_be_new(groups):
    old, new = (groups[groups["group"] == name] for name in ("old", "new"))
    expected, first = jmvn.fit(groups, labels="group"), jmvn.fit(old, labels="group")
    assert_same_predictions(first.update(new), expected)
    assert_same_predictions(first.merge(jmvn.fit(new, labels="group")), expected)


def test_incompatible_models_are_rejected(model, runs):
    with pytest.raises(jmvn.InputError, match="different priors"):
        model.merge(jmvn.fit(runs, prior={"time": (21, 0.2)}))
    with pytest.raises(jmvn.InputError, match="log scale"):
        model.merge(jmvn.fit(runs, log="time"))
    with pytest.raises(jmvn.InputError, match="no column 'time'"):
        model.update(runs[["temp", "yield"]])
    with pytest.raises(jmvn.InputError, match="earlier model has no column 'extra'"):
        jmvn.fit(runs.assign(extra=runs["temp"] ** 2), prior=model)


def test_merge_rejects_shared_rows(model, runs, tmp_path):
    ancestor = jmvn.fit(runs[:10])
    shuffled = runs[15:].sample(frac=1, random_state=0).iloc[:, ::-1]
    model.save(tmp_path / "m.jmvn")
    for first, second, shared_count in [
        (model, model, 40),
        (jmvn.load(tmp_path / "m.jmvn"), model, 40),
        (ancestor, ancestor.update(runs[10:11]), 10),
        (ancestor.update(runs[10:20]), ancestor.update(runs[20:]), 10),
        (jmvn.fit(runs[:20]), jmvn.fit(shuffled), 5),
    ]:
        with pytest.raises(jmvn.InputError, match=f"{shared_count} rows in common"):
            first.merge(second)


@pytest.mark.filterwarnings("ignore::jmvn.Notice")
@pytest.mark.parametrize("kind", ["plain", "gaps"])
def test_merge_rejects_saved_descendants_of_one_model(kind, tmp_path):
    ancestor = jmvn.load(Path(__file__).parents[1] / "saved" / f"version-1-{kind}.jmvn")
    for seed in range(2):
        rows = ancestor.sample(2, seed=seed)
        rows.iloc[0, 0] = np.nan
        ancestor.update(rows).save(tmp_path / f"{seed}.jmvn")
    with pytest.raises(jmvn.InputError, match="rows in common"):
        jmvn.load(tmp_path / "0.jmvn").merge(jmvn.load(tmp_path / "1.jmvn"))


def simulate_design(rng, noise_sd):
    """A 3 × 4 factorial in standard order, with a response rounded to integers."""
    a, b = np.indices((3, 4)).reshape(2, -1)
    return pd.DataFrame(
        {"a": a, "b": b, "y": (7 * a + 3 * b + rng.normal(0, noise_sd, 12)).round()}
    )


@pytest.mark.parametrize("noise_sd", [0.4, 1, 5])
def test_merge_keeps_replicates_whose_values_are_equal(noise_sd):
    rng, equal_count = np.random.default_rng(0), 0
    for _ in range(30):
        first, second = simulate_design(rng, noise_sd), simulate_design(rng, noise_sd)
        equal_count += (first["y"] == second["y"]).sum()
        assert jmvn.fit(first).merge(jmvn.fit(second)).count == 24
    assert equal_count > 10


def test_merge_distinguishes_coarse_replicates_from_a_common_ancestor():
    ratings = np.random.default_rng(0).integers(1, 4, (3, 60, 3))
    ancestor = jmvn.fit(ratings[0])
    assert ancestor.merge(jmvn.fit(ratings[1])).count == 120
    with pytest.raises(jmvn.InputError, match="rows in common"):
        ancestor.update(ratings[1]).merge(ancestor.update(ratings[2]))
