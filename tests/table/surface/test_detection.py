import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from jmvn.table.surface.detection import detect_inputs, is_block_name


def build_factorial(*level_counts, replicates=1):
    return np.array(list(itertools.product(*map(range, level_counts))) * replicates)


def build_central_composite(dim, center_count, alpha):
    axial = alpha * np.vstack([np.eye(dim), -np.eye(dim)])
    return np.vstack([2 * build_factorial(*[2] * dim) - 1, axial, np.zeros((center_count, dim))])


def build_box_behnken(dim):
    pairs = itertools.combinations(np.eye(dim), 2)
    edges = [a * u + b * v for u, v in pairs for a in (-1, 1) for b in (-1, 1)]
    return np.vstack([edges, np.zeros((3, dim))])


def build_linear_array(level_count, generators):
    base = build_factorial(*[level_count] * len(generators[0]))
    return base @ np.transpose(generators) % level_count


def build_l18():
    differences = ["000000", "001122", "010212", "022110", "012021", "021201"]
    return np.array(
        [
            [index // 3, index % 3, *((int(digit) + shift) % 3 for digit in row)]
            for index, row in enumerate(differences)
            for shift in range(3)
        ]
    )


def build_lattice(dim, degree):
    points = build_factorial(*[degree + 1] * dim)
    return (points[points.sum(1) == degree] / degree).round(3)


CENTROID = np.vstack([build_lattice(3, 2), np.full(3, 0.333)])
PLACKETT_BURMAN = [np.roll([1, 1, 0, 1, 1, 1, 0, 0, 0, 1, 0], shift) for shift in range(11)]
DESIGNS = {
    "2^2 twice": build_factorial(2, 2, replicates=2),
    "2^3": build_factorial(2, 2, 2),
    "2^6": build_factorial(*[2] * 6),
    "2^3 with center": np.vstack([build_factorial(2, 2, 2), np.full((3, 3), 0.5)]),
    "2^(7-4)": build_linear_array(2, build_factorial(2, 2, 2)[1:]),
    "Plackett-Burman": np.vstack([PLACKETT_BURMAN, np.zeros(11)]),
    "Box-Behnken 3": build_box_behnken(3),
    "Box-Behnken 4, log levels": 10 ** build_box_behnken(4),
    "composite 9": build_central_composite(2, 1, 1.414),
    "composite 13": build_central_composite(2, 5, 1.414),
    "face-centered 17": build_central_composite(3, 3, 1),
    "composite 30": build_central_composite(4, 6, 2),
    "L9": build_linear_array(3, [[1, 0], [0, 1], [1, 1], [1, 2]]),
    "L18": build_l18(),
    "2x3 twice": build_factorial(2, 3, replicates=2),
    "2x3x4": build_factorial(2, 3, 4),
    "2x2x20": build_factorial(2, 2, 20),
    "lattice {3,2}": build_lattice(3, 2),
    "lattice {4,3}": build_lattice(4, 3),
    "centroid": CENTROID,
    "centroid x process": np.array([[*blend, level] for blend in CENTROID for level in (20, 40)]),
}


def build_table(design):
    frame = pd.DataFrame(design).add_prefix("x")
    return frame.assign(y=np.random.default_rng(0).normal(size=len(frame)))


def detect_in_frame(frame):
    numeric = frame.select_dtypes("number")
    text = {
        name: [None if pd.isna(cell) else cell for cell in frame[name]]
        for name in frame
        if name not in numeric
    }
    return detect_inputs({name: numeric[name].to_numpy(float) for name in numeric}, text)


@pytest.mark.parametrize("name", DESIGNS)
def test_design_is_detected_with_any_run_lost_or_an_output_missing(name):
    table = build_table(DESIGNS[name]).sample(frac=1, random_state=0)
    expected = list(table.columns[:-1])
    assert detect_in_frame(table) == expected
    assert detect_in_frame(table.assign(y=table["y"].drop(2))) == expected
    for index in table.index:
        assert detect_in_frame(table.drop(index)) == expected


@pytest.mark.parametrize("name", ["2^6", "Box-Behnken 4, log levels", "composite 30", "L18"])
def test_larger_design_may_lose_two_runs(name):
    table = build_table(DESIGNS[name])
    for seed in range(20):
        remaining = table.sample(len(table) - 2, random_state=seed)
        assert detect_in_frame(remaining) == list(table.columns[:-1])


@pytest.mark.parametrize("name", ["2^3", "L9", "2x3 twice", "2x3x4"])
@pytest.mark.parametrize("numeric_count", [0, 1])
def test_text_factors_are_detected(name, numeric_count):
    table = build_table(DESIGNS[name])
    expected = list(table.columns[:-1])
    table = table.astype(dict.fromkeys(expected[numeric_count:], str))
    assert detect_in_frame(table) == detect_in_frame(table[1:]) == expected


def test_output_with_ties_is_not_an_input():
    table = build_table(DESIGNS["2^3"]).assign(y=[3, 5, 5, 7, 7, 8, 9, 9])
    assert detect_in_frame(table) == ["x0", "x1", "x2"]


@pytest.mark.parametrize("labels", [[1, 2], ["first", "second"]])
def test_unbalanced_block_is_an_input(labels):
    table = build_table(DESIGNS["composite 13"]).assign(Block=np.repeat(labels, [3, 10]))
    assert detect_in_frame(table) == ["x0", "x1", "Block"]
    assert detect_in_frame(table.assign(Block=range(13))) == ["x0", "x1"]
    assert detect_in_frame(table.drop(columns="x1")) == []


def test_other_text_is_an_input_only_if_complete_repeated_and_orthogonal():
    table = build_table(DESIGNS["composite 13"]).assign(
        day=["Mon"] * 4 + ["Tue"] * 9,
        sign=lambda frame: np.where(frame["x0"] > 0, "high", "low"),
        note=[None] * 4 + ["repeated"] * 4 + ["fine"] * 5,
        label=list("abcdefghijklm"),
    )
    assert detect_in_frame(table) == ["x0", "x1", "day"]


def test_unbalanced_or_incomplete_setting_prevents_detection():
    table = build_table(DESIGNS["2x3x4"])
    assert detect_in_frame(table.assign(dose=[0] * 18 + [1] * 6)) == []
    assert detect_in_frame(table.assign(dose=table["x0"] + table["x1"])) == []
    assert detect_in_frame(table.assign(x0=table["x0"].drop(3))) == []
    assert detect_in_frame(table.assign(constant=1.0)) == ["x0", "x1", "x2"]


def test_design_needs_an_output_and_two_inputs():
    table = build_table(DESIGNS["2^3"])
    assert detect_in_frame(table.drop(columns="y")) == []
    assert detect_in_frame(table.assign(y=1.0)) == []
    assert detect_in_frame(table[["x0", "y"]]) == []
    assert detect_inputs({}, {"a": list("abab"), "b": list("aabb")}) == []


def test_indicators_and_continuous_compositions_are_not_designs():
    rng = np.random.default_rng(0)
    assert detect_in_frame(build_table(np.eye(3)[rng.integers(3, size=40)])) == []
    assert detect_in_frame(build_table(rng.dirichlet(np.ones(3), 40))) == []


def test_calendar_is_not_a_design():
    assert detect_in_frame(build_table(build_factorial(4, 30))) == []


def test_row_and_candidate_limits():
    assert detect_in_frame(build_table(build_factorial(2, 2, replicates=2500))) == ["x0", "x1"]
    assert detect_in_frame(build_table(build_factorial(2, 2, replicates=2501))) == []
    saturated = build_linear_array(2, DESIGNS["2^6"][1:])
    assert len(detect_in_frame(build_table(saturated[:, :50]))) == 50
    assert detect_in_frame(build_table(saturated[:, :51])) == []


@pytest.mark.parametrize("kind", ["binary", "likert", "rounded", "text"])
def test_random_discrete_columns_are_rarely_detected(kind):
    rng = np.random.default_rng(0)
    detections = []
    for row_count, dim, _ in itertools.product([10, 12, 15, 20, 50, 1000], [2, 3, 5], range(50)):
        shape = dim, row_count
        if kind == "rounded":
            cells = rng.normal(size=shape).round()
        else:
            cells = rng.integers(5 if kind == "likert" else 2, size=shape).astype(float)
        columns = {f"x{index}": column for index, column in enumerate(cells)}
        output = {"y": rng.normal(size=row_count)}
        if kind == "text":
            text = {name: list(map(str, column)) for name, column in columns.items()}
            detections.append(bool(detect_inputs(output, text)))
        else:
            detections.append(bool(detect_inputs(columns | output, {})))
    assert np.mean(detections) < 0.02


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("designs/cement_workability", ["Block", "x1", "x2", "x3"]),
        ("designs/helicopter", ["block", "x1", "x2", "x3", "x4"]),
        ("designs/pesticide_blend", ["x1", "x2", "x3"]),
        ("designs/reaction", ["Time", "Temp", "Block"]),
        ("designs/voltmeter", ["A", "B", "C"]),
    ],
)
def test_real_designs_are_detected(load_table, name, expected):
    assert detect_in_frame(load_table(name)) == expected


@pytest.mark.parametrize(
    "name",
    [
        *("palmerpenguins", "iris", "linnerud", "diabetes", "airquality", "concrete_slump"),
        *("energy_efficiency", "mvnbayesian_1", "mvnbayesian_2", "hoff_reading"),
        "hoff_pima_missing",
    ],
)
def test_other_real_tables_are_not_detected(load_table, name):
    assert detect_in_frame(load_table(name)) == []


def test_wine_is_not_detected():
    assert detect_in_frame(datasets.load_wine(as_frame=True).frame) == []


def test_block_names():
    assert all(map(is_block_name, ["block", "Blocks", "BLK", " Replicate ", "rep #", "Block_No."]))
    assert not any(map(is_block_name, ["", "blockage", "report", "block length", "prep", "no"]))
