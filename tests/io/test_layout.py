"""Finding a table among titles, units, summaries and notes, and its variables among identifiers."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from jmvn import InputError, Notice
from jmvn.io.reader import read_table

VALUES = np.array([[12.1, 340], [14.6, 310], [11.3, 395], [17.9, 280], [13.2, 362], [15.5, 301]])
HEADER = "sample,ph,mass\n"
BODY = "".join(f"S{index},{ph},{mass:.0f}\n" for index, (ph, mass) in enumerate(VALUES, 1))
UNLABELED = "ph,mass\n" + "".join(f"{ph},{mass:.0f}\n" for ph, mass in VALUES)
STATISTICS = "Mittel,14.1,331.33\nsd,2.42,42.6\nmin,11.3,280\nmax,17.9,395\nn,6,6\nkurt,0.2,-1\n"

SKIPPED_LINES = {
    "unlabeled sum": (UNLABELED + "84.6,1988\n", "line 8 .* summary"),
    "sum with an empty label": (HEADER + BODY + ",84.6,1988\n", "line 8 .* summary"),
    "sum in Chinese": (HEADER + BODY + "合计 (n=6),84.6,1988\n", "line 8 .* summary"),
    "sum at the top": (HEADER + "Summe,84.6,1988\n" + BODY, "line 2 .* summary"),
    "sum of unrounded values": (HEADER + BODY + "Total,84.7,1989\n", "line 8 .* summary"),
    "sum beside a mean": (HEADER + BODY + "All,14.1,1988\n", "line 8 .* summary"),
    "sd alone": (HEADER + BODY + "écart type,2.42,42.6\n", "line 8 .* summary"),
    "mean alone": (HEADER + BODY + "Moyenne,14.1,331.33\n", "line 8 .* summary"),
    "mean below a blank line": (UNLABELED + "\n14.1,331\n", "line 9 .* summary"),
    "many statistics": (HEADER + BODY + STATISTICS, "lines 8..13 .* summary"),
    "units": (HEADER + ",Einheit,mg/cm²\n" + BODY, "line 2 .* units"),
    "notes": (HEADER + BODY + "\nWeighed twice\nScale 4, room 2\n", "lines 9..10 .* note"),
    "title": ("Study 7\n\n" + HEADER + BODY, "line 1 .* title"),
}


@pytest.mark.parametrize(("content", "message"), SKIPPED_LINES.values(), ids=SKIPPED_LINES)
def test_skipped_lines_are_reported_once(read_content, content, message):
    with pytest.warns(Notice, match=message) as notices:
        assert_array_equal(read_content(content).values, VALUES)
    assert len(notices) == 1


def test_sum_below_a_long_table_is_skipped(read_content):
    values = np.random.default_rng(0).integers(10, 99, (3000, 2))
    rows = "".join(f"{x},{y}\n" for x, y in [*values, values.sum(0)])
    with pytest.warns(Notice, match="line 3002"):
        assert_array_equal(read_content("x,y\n" + rows).values, values)


@pytest.mark.parametrize("labels", ["12345", ["R1", "R2", "R3", "R4", "R5"], [*"abcd", "center"]])
def test_center_point_is_kept(read_content, labels):
    runs = ["10,1,50", "20,1,54", "10,3,56", "20,3,60", "15,2,55"]
    rows = "".join(f"{label},{run}\n" for label, run in zip(labels, runs, strict=True))
    assert read_content("run,a,b,y\n" + rows).values[-1].tolist() == [15, 2, 55]


@pytest.mark.parametrize(
    "doses", [[1, 2, 3], [0, 100, 200, 300], [1, 2, 4, 8, 16, 32], [640, 320, 160, 80, 40, 20]]
)
def test_grids_and_dilution_series_are_kept(read_content, doses):
    names = ["Ash", "Birch", "Cedar", "Hawthorn", "Maple", "Willow"][: len(doses)]
    frame = pd.DataFrame({"dose": doses, "signal": 7 * np.array(doses), "name": names})
    for columns in ["dose"], ["dose", "signal"], ["name", "dose", "signal"]:
        assert len(read_content(frame[columns].to_csv(index=False)).rows) == len(doses)


@pytest.mark.parametrize("run", ["1.5,2.5,55", "2,3,60"])
def test_center_point_or_replicate_below_a_blank_line_is_kept(read_content, run):
    assert len(read_content(f"a,b,y\n1,2,50\n2,2,54\n1,3,56\n2,3,60\n\n{run}\n").rows) == 5


@pytest.mark.parametrize("run", ["S0,lost,lost", ",ND,ND", ",<LOD,<LOD"])
def test_first_run_without_numbers_is_not_a_units_row(read_content, run):
    with pytest.raises(InputError, match="Column 'ph', line 2"):
        read_content(f"{HEADER}{run}\n{BODY}")


def test_random_runs_are_never_skipped(read_content):
    rng = np.random.default_rng(1)
    for _ in range(100):
        values = rng.integers(1, 10, (rng.integers(5, 15), rng.integers(1, 4)))
        frame = pd.DataFrame(values).add_prefix("x")
        frame.insert(0, "name", rng.choice(["Ash", "Birch", "Cedar", "Hawthorn"], len(frame)))
        assert len(read_content(frame.to_csv(index=False)).rows) == len(frame)


@pytest.mark.parametrize("total", ["81.2,1910", "55.9,1325"])
def test_outdated_total_is_ambiguous_until_lines_are_given(read_content, total):
    content = f"{HEADER}{BODY}Total,{total}\n"
    with pytest.raises(InputError, match=r"Line 8 .*--lines"):
        read_content(content)
    assert_array_equal(read_content(content, lines="..7").values, VALUES)
    assert len(read_content(content, lines="1..8").rows) == 7


def test_two_tables_are_ambiguous_until_lines_are_given(read_content):
    content = "dose,signal\n1,2\n2,5\n4,9\n\n" + HEADER + BODY
    with pytest.raises(InputError, match=r"2 tables, on lines '1\.\.4', '6\.\.12'"):
        read_content(content)
    assert_array_equal(read_content(content, lines="6..").values, VALUES)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("Lot ID", [107, 212, 340, 355, 402, 518], "row numbers"),
        ("run", [3, 1, 2, 6, 5, 4], "row numbers"),
        ("taken", [20240130, 20240131, 20240201, 20240201, 20240305, 20240306], "dates"),
        ("cetane number", [48, 51, 55, 43, 60, 52], None),
        ("dose", [1, 2, 3, 4, 5, 6], None),
    ],
)
def test_identifiers_are_set_aside_unless_requested(name, cells, reason):
    table = {name: cells, "ph": VALUES[:, 0]}
    assert read_table(table).set_aside.get(name) == reason
    assert read_table(table, columns=[name]).values[:, 0].tolist() == cells


def test_arrow_index_is_set_aside():
    table = pa.Table.from_pandas(pd.DataFrame({"ph": VALUES[:, 0]}, [9, 4, 7, 1, 3, 20]))
    assert read_table(table).set_aside == {"__index_level_0__": "row numbers"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decimal": ";"}, "decimal is ';'"),
        ({"lines": "7-12"}, "lines is '7-12'"),
        ({"encoding": "klingon"}, "encoding is 'klingon'"),
        ({"sheet": "Runs"}, "sheet is for a workbook"),
    ],
)
def test_invalid_option_is_named(read_content, options, message):
    with pytest.raises(InputError, match=message):
        read_content(UNLABELED, **options)
