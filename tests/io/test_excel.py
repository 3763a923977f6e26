"""Workbooks as other programs write them."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import xlsxwriter

from jmvn import InputError, Notice, open_table
from jmvn.io.reader import read_table

ROWS = [["dose", "signal"], [1, 2.5], [2, 4.25], [4, 9.5], [8, 17.0]]


@pytest.fixture
def workbook(tmp_path):
    workbook = xlsxwriter.Workbook(tmp_path / "runs.xlsx")
    sheet = workbook.add_worksheet("Standards")
    for index, row in enumerate(ROWS):
        sheet.write_row(index, 0, row)
    return workbook


def read_workbook(workbook, **options):
    workbook.close()
    return read_table(open_table(workbook.filename, **options))


def test_sheet_is_reported_and_can_be_chosen(workbook):
    workbook.add_worksheet("Runs").write_column(0, 0, ["mass", 7, 9, 4])
    with pytest.warns(Notice, match="read sheet 'Standards' of 'Standards', 'Runs'"):
        assert read_workbook(workbook).columns == ("dose", "signal")
    assert read_table(open_table(workbook.filename, sheet="runs")).columns == ("mass",)
    with pytest.raises(InputError, match="no sheet 'Blanks'"):
        open_table(workbook.filename, sheet="Blanks")


def test_formula_with_a_placeholder_result_is_refused(workbook):
    workbook.worksheets()[0].write_formula("B5", "=B4*2")
    with pytest.raises(InputError, match="B5 holds a formula but not its result"):
        read_workbook(workbook)


def test_formula_with_a_result_is_read(workbook):
    workbook.worksheets()[0].write_formula("B5", "=B4*2", None, 19)
    assert read_workbook(workbook).values[-1, 1] == 19


def test_merged_cells_hidden_rows_and_line_breaks(workbook):
    sheet = workbook.worksheets()[0]
    sheet.merge_range("A2:A3", 1.5)
    sheet.set_row(3, options={"hidden": True})
    sheet.write("B1", "signal\r\n(mV)")
    with pytest.warns(Notice, match="hidden rows '4'"):
        table = read_workbook(workbook)
    assert table.columns == ("dose", "signal (mV)")
    assert table.values[:, 0].tolist() == [1.5, 1.5, 4, 8]


def test_sum_row_is_skipped(workbook):
    workbook.worksheets()[0].write_row("A6", [15, 33.25])
    with pytest.warns(Notice, match="line 6 .* summary"):
        assert read_workbook(workbook).values.tolist() == ROWS[1:]


def test_threads_leave_warning_filters_unchanged(workbook):
    read_workbook(workbook)
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read_table, [workbook.filename] * 40))
    assert warnings.filters == filters
