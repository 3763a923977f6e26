import numpy as np
import pytest

import jmvn

STATISTICS = ["mean", "sd", "median", "lower", "upper"]


@pytest.mark.parametrize(
    "name", ["linnerud", "iris", "mvnbayesian_1", "box_youle", "concrete_slump"]
)
def test_intervals_are_calibrated_on_real_tables(load_table, name):
    assert 0.8 <= jmvn.cross_validate(load_table(name)).coverage <= 0.96


@pytest.mark.parametrize(("rows", "dim", "tables"), [(6, 10, 20), (10, 8, 10), (50, 30, 1)])
def test_intervals_are_calibrated_on_small_wide_tables(rows, dim, tables):
    rng = np.random.default_rng(0)
    mixed = (
        rng.standard_normal((rows, dim)) @ rng.standard_normal((dim, dim)) for _ in range(tables)
    )
    assert 0.8 <= np.mean([jmvn.cross_validate(x).coverage for x in mixed]) <= 0.96


def test_cross_validation_does_not_see_the_row_that_it_predicts(runs):
    cell = jmvn.cross_validate(runs).predictions.query("row == 7 and target == 'time'")
    refit = jmvn.fit(runs.drop(7)).predict(runs.loc[[7]], targets="time", level=0.9)
    np.testing.assert_allclose(cell[STATISTICS], refit[STATISTICS])
    assert cell["observed"].item() == runs["time"][7]
