"""What is not modeled comes out as it went in, and labels stay as written."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jmvn
from jmvn.cli.app import app

pytestmark = pytest.mark.filterwarnings("ignore::jmvn.Notice")

CELLS = ["02102", "1234567890123456791", "NA", "TRUE", "-1.5e-03", "1.10", "", "a, b", " é "]


def create_runs(row_count, seed=0):
    x, noise = np.random.default_rng(seed).normal(size=(2, row_count))
    return pd.DataFrame({"x": x, "y": x + noise / 2}).round(2)


def run_to_rows(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--format", "csv"])
    assert result.exit_code == 0, result.output
    return list(csv.DictReader(io.StringIO(result.stdout)))


@pytest.mark.parametrize(("seed", "row_count"), [(0, 12), (1, 12), (2, 6000)])
def test_impute_leaves_other_cells_unchanged(tmp_path, seed, row_count):
    rng = np.random.default_rng(seed)
    jmvn.fit(create_runs(20)).save(tmp_path / "model.jmvn")
    frame = create_runs(row_count, seed)
    for index in range(5):
        frame[f"extra{index}"] = rng.choice(rng.choice(CELLS, 2), row_count)
    frame.loc[3, "y"] = np.nan
    frame.to_csv(tmp_path / "runs.csv", index=False)

    rows = run_to_rows("impute", tmp_path / "model.jmvn", tmp_path / "runs.csv")
    result = pd.DataFrame(rows)
    for name in frame.columns[2:]:
        assert result[name].tolist() == frame[name].tolist()
    numbers = result[["x", "y"]].astype(float)
    assert numbers.drop(3).equals(frame[["x", "y"]].drop(3))
    assert np.isfinite(numbers.loc[3, "y"])


def test_impute_keeps_dtypes_and_index():
    frame = create_runs(4).assign(
        serial=pd.array([2**62 + 1, None, 3, 4], "Int64"),
        taken=pd.date_range("2024-03-01", periods=4, tz="Asia/Tokyo"),
        grade=pd.Categorical([*"abab"], [*"bac"], ordered=True),
    )
    frame.index = pd.MultiIndex.from_product([["p", "q"], [1, 2]], names=["plate", "well"])
    frame.iloc[1, 1] = np.nan
    result = jmvn.fit(create_runs(20)).impute(frame).table
    pd.testing.assert_frame_equal(result.drop(columns="y"), frame.drop(columns="y"))
    assert result["y"].notna().all()


@pytest.mark.parametrize("labels", [["high", "low", "none"], ["01", "1", "1.1", "1.10"], ["TRUE"]])
@pytest.mark.parametrize("repeats", [6, 4000])
def test_labels_stay_as_written(tmp_path, labels, repeats):
    frame = create_runs(repeats * len(labels)).assign(group=labels * repeats)
    frame.to_csv(tmp_path / "runs.csv", index=False)
    assert list(jmvn.fit(tmp_path / "runs.csv", labels="group").component_names) == labels


def test_update_matches_whole_labels_that_a_file_spells_with_a_fraction(tmp_path):
    model = jmvn.fit(create_runs(12).assign(group=[1, 2] * 6), labels="group")
    create_runs(12, 1).assign(group=[1.0, 2.0] * 6).to_csv(tmp_path / "more.csv", index=False)
    assert list(model.update(tmp_path / "more.csv").component_names) == ["1", "2"]


def test_series_are_matched_by_index():
    frame = create_runs(30)
    weights = pd.Series([1.0] * 15 + [0.0] * 15)
    shuffled = frame.sample(frac=1, random_state=0)
    mean = jmvn.fit(shuffled, weights=weights).predict()["mean"]
    np.testing.assert_allclose(mean, frame[:15].mean(), atol=1e-5)
    labels = pd.Series(np.where(frame["x"] > 0, "high", "low"))
    means = [jmvn.fit(t, labels=labels).predict({"x": 1.0})["mean"] for t in (shuffled, frame)]
    np.testing.assert_allclose(*means, rtol=1e-4)
    with pytest.raises(jmvn.InputError, match="index of weights"):
        jmvn.fit(frame, weights=weights.set_axis(range(100, 130)))


def test_file_options_reach_the_reader(tmp_path):
    content = "масса\n1\n2\n6\n\nобъем\n10\n30\n20\n24\n"
    (tmp_path / "runs.csv").write_bytes(content.encode("cp1251"))
    (row,) = run_to_rows("predict", tmp_path / "runs.csv", "--encoding", "cp1251", "--lines", "6..")
    assert "объем" in row.values()
    assert float(row["mean"]) == pytest.approx(21)
