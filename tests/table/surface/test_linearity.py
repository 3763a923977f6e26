import itertools

import numpy as np
import pytest
from scipy import stats

from jmvn.table.surface.linearity import is_line_rejected

CORNERS = np.array(list(itertools.product([-1.0, 1.0], repeat=2)))
COMPOSITE = np.vstack([CORNERS, 1.414 * np.eye(2), -1.414 * np.eye(2), np.zeros((5, 2))])
FACTORIAL = np.array(list(itertools.product([-1.0, 1.0], repeat=4)))
CENTROID = np.vstack([100 * np.eye(3), 50 * (1 - np.eye(3)), np.full(3, 33.3)] * 2)
INPUTS = {
    "one input": np.linspace(0, 1, 12)[:, None],
    "composite": COMPOSITE,
    "two levels": FACTORIAL,
    "blend": CENTROID,
    "random": np.random.default_rng(0).normal(size=(40, 5)),
    "offset": 1e8 + np.random.default_rng(0).normal(size=(30, 2)),
}


def compute_rejection_rate(x, mean, sd, count=100):
    rng = np.random.default_rng(1)
    return np.mean([is_line_rejected(x, rng.normal(mean, sd)) for _ in range(count)])


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("output_count", [1, 3])
def test_false_rejection_rate_is_at_most_five_percent(name, output_count):
    x, count = INPUTS[name], 500
    mean = x @ np.random.default_rng(2).normal(size=(x.shape[1], output_count))
    rate = compute_rejection_rate(x, mean, 1, count)
    assert 0 < rate * count <= stats.binom.ppf(0.999, count, 0.05)


def test_threshold_matches_the_t_test_of_curvature():
    x = np.repeat([-1.0, 0.0, 1.0], 2)  # the cubic has the quadratic's span, so two tests agree
    noise = np.tile([-1.0, 1.0], 3)
    critical = stats.t.isf(0.05 / 2 / 2, 3) * np.sqrt(2 * 0.75)
    for factor, expected in [(0.99, False), (1.01, True)]:
        y = 3 * x + factor * critical * x**2 + noise
        assert is_line_rejected(x[:, None], y[:, None]) is expected


@pytest.mark.parametrize(
    ("name", "response", "sd"),
    [
        ("composite", lambda x: 80 - 3 * (x[0] - 0.3) ** 2 - 2 * (x[1] + 0.2) ** 2, 0.5),
        ("two levels", lambda x: x[0] + 2 * x[1] * x[2], 0.5),
        ("one input", lambda x: (2 * x[0] - 1) ** 3, 0.03),
        ("blend", lambda x: x[0] * x[1] / 500, 0.3),
        ("random", lambda x: np.exp(x.sum(0) / 2), 0.1),
        ("offset", lambda x: (x[0] - 1e8) ** 2, 0.2),
    ],
)
def test_curvature_is_rejected(name, response, sd):
    x = INPUTS[name]
    assert compute_rejection_rate(x, response(x.T)[:, None], sd) > 0.95


@pytest.mark.parametrize("name", INPUTS)
def test_exact_plane_is_not_rejected(name):
    x = INPUTS[name]
    y = x @ np.random.default_rng(3).normal(size=(x.shape[1], 20))
    assert not is_line_rejected(x, y)
    assert not is_line_rejected(x, y.round(6) + 1e6)
    assert not is_line_rejected(x, np.full((len(x), 1), 0.1))


def test_exact_quadratic_is_rejected():
    assert is_line_rejected(COMPOSITE, COMPOSITE[:, :1] ** 2)


def test_each_output_uses_its_own_complete_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 2))
    y = np.column_stack([x[:, 0], x[:, 1] ** 2, np.full(40, np.nan)])
    y[:20, 0] = y[20:, 1] = x[::7, 0] = np.nan
    assert is_line_rejected(x, y)
    assert not is_line_rejected(x, y[:, [0, 2]])


@pytest.mark.parametrize("shape", [(0, 2), (3, 1), (5, 3), (10, 40), (10, 0), (600, 501)])
def test_untestable_shapes_are_not_rejected(shape):
    x = np.random.default_rng(0).normal(size=shape)
    assert not is_line_rejected(x, np.square(x).sum(1, keepdims=True))


@pytest.mark.parametrize("shape", [(200_000, 2), (400, 100)])
def test_long_and_wide_tables_are_tested(shape):
    x = np.random.default_rng(0).uniform(size=shape)
    x[:, 0].sort()  # the first rows alone would look linear
    assert is_line_rejected(x, np.abs(x[:, :1] - 0.5))


def test_box_youle_is_rejected(load_table):
    table = load_table("box_youle")
    assert is_line_rejected(table[["x1", "x2", "x3"]].to_numpy(), table[["y2"]].to_numpy())
