import itertools

import numpy as np
import pandas as pd
import pytest

from jmvn.table.surface.blends import find_blends

CENTROID = np.vstack([np.eye(3), (1 - np.eye(3)) / 2, np.full(3, 1 / 3)])


def find_groups(*columns):
    return [
        (blend.columns.tolist(), blend.total) for blend in find_blends(np.column_stack(columns))
    ]


@pytest.mark.parametrize(("total", "decimals"), [(100, 1), (100, 0), (1, 5), (1, 2), (1e-6, 9)])
def test_rounded_centroid_is_on_the_blend(total, decimals):
    assert find_groups((total * CENTROID).round(decimals)) == [([0, 1, 2], pytest.approx(total))]


@pytest.mark.parametrize("row_count", [6, 7, 8, 12, 1000])
def test_two_blends_are_separated_from_process_variables(row_count):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        first = (100 * rng.dirichlet(np.ones(3), row_count)).round(2)
        second = rng.dirichlet(np.ones(3), row_count).round(4)
        process = rng.uniform([150, 0], [200, 0.01], (row_count, 2))
        groups = find_groups(first[:, :2], process, second, first[:, 2])
        assert groups == [
            ([0, 1, 7], pytest.approx(100, 1e-3)),
            ([4, 5, 6], pytest.approx(1, 1e-3)),
        ]


def test_crossed_process_variables_and_constants_are_excluded():
    rows = [
        (*blend, *rest, 0, 7) for blend in CENTROID for rest in itertools.product([0, 1], [1, 2])
    ]
    assert find_groups(np.array(rows)) == [([0, 1, 2], 1)]


def test_linear_function_of_the_parts_is_excluded():
    assert find_groups(CENTROID, CENTROID @ [3.0, 5.0, 11.0]) == [([0, 1, 2], 1)]


def test_trace_part_is_included():
    major, trace = np.random.default_rng(0).uniform([20, 0], [80, 0.1], (15, 2)).T
    assert find_groups(major, trace, 100 - major - trace) == [([0, 1, 2], pytest.approx(100))]


@pytest.mark.parametrize("row_count", [5, 10, 1000])
def test_large_offset_is_not_a_blend(row_count):
    for seed in range(20):
        assert not find_groups(np.random.default_rng(seed).normal(1000, 1, (row_count, 4)))


def test_other_linear_constraints_are_not_blends():
    assert not find_groups(CENTROID - 0.1)
    assert not find_groups(CENTROID * [1, 2, 3])
    assert not find_groups(CENTROID[:, :2], CENTROID[:, :2].sum(1))


def test_one_row_off_the_total_prevents_a_blend():
    values = np.random.default_rng(0).dirichlet(np.ones(3), 5000)
    values[-1] *= 0.9
    assert not find_groups(values)


@pytest.mark.parametrize("shape", [(0, 3), (1, 3), (5, 0), (5, 1)])
def test_degenerate_shapes_have_no_blend(shape):
    assert find_blends(np.random.default_rng(0).random(shape)) == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("experiments/p3ht", [([0, 1, 2, 3, 4], pytest.approx(100, abs=0.02))]),
        ("designs/pesticide_blend", [([0, 1, 2], 1)]),
        ("box_youle", []),
        ("mvnbayesian_1", []),
        ("concrete_slump", []),
    ],
)
def test_real_tables(real_table, name, expected):
    assert find_groups(pd.read_csv(real_table(name)).to_numpy(float)) == expected
