import numpy as np
import pandas as pd
import pytest

import jmvn
from scripts.simulated_tables import SCREENING_DESIGN


def test_composite_effects_are_those_of_the_true_quadratic(composite_runs):
    effects = jmvn.fit(composite_runs).estimate_effects(level=0.99)
    assert effects["effect"].tolist() == ["main"] * 2 + ["curvature"] * 2 + ["interaction"]
    assert effects["change"][0] == "-1 → 1"
    truth = np.array([3.6, -1.6, -3, -2, 0])
    assert ((effects["lower"] < truth) & (truth < effects["upper"])).all()
    assert (effects["upper"] - effects["lower"]).max() < 2
    assert effects["importance"].sum() == pytest.approx(1, abs=0.15)


def test_each_level_is_compared_with_the_first(catalyst_runs, catalyst_model):
    effects = catalyst_model.estimate_effects().query("input == 'catalyst'")
    means = catalyst_runs.groupby("catalyst")["yield"].mean()
    assert effects["change"].tolist() == ["A → B", "A → C"]
    np.testing.assert_allclose(effects["estimate"], means[["B", "C"]] - means["A"], atol=0.1)
    share = means.var(ddof=0) / catalyst_runs["yield"].var(ddof=0)
    np.testing.assert_allclose(effects["importance"], share, atol=0.02)


def test_an_interaction_with_a_level_is_found(catalyst_runs):
    extra = 0.2 * (catalyst_runs["temp"] - 170) * (catalyst_runs["catalyst"] == "C")
    model = jmvn.fit(catalyst_runs.assign(**{"yield": catalyst_runs["yield"] + extra}))
    effects = model.estimate_effects().query("effect == 'interaction'")
    largest = effects.loc[effects["estimate"].abs().idxmax()]
    assert (largest["input"], largest["change"]) == ("temp × catalyst", "160 → 180 × A → C")
    assert 0.5 < largest["lower"] < 2 < largest["upper"] + 0.2


def test_a_screening_design_keeps_its_least_squares_slopes():
    x = np.asarray(SCREENING_DESIGN, float)[:, :7]
    y = 50 + x[:, :3] @ [5, 3, 1.5] + np.random.default_rng(0).normal(0, 0.7, 12)
    model = jmvn.fit(pd.DataFrame(x, columns=list("ABCDEFG")).assign(y=y))
    means = model.predict({"A": [-1, 1]}, targets="y")["mean"]
    assert np.diff(means).item() / 2 == pytest.approx(x[:, 0] @ y / 12, rel=0.1)
    assert model.probability({"y": (56, None)}, dict.fromkeys("ABC", 1)).value > 0.9
