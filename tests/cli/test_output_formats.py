import csv
import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from jmvn.cli import data_formats, text_format
from jmvn.cli.app import app

LITERALS = [
    *("-1.5e-03", "+1E5", "-1,5", "+3%", "-3 %", "-.5", "-5.", "-1,234.5", "-1 234,5", "-1'234"),
    *(" -2 ", "-$5", "-5 €", "-20 °C", "-5 mg/L", "-1.5±0.2", "-Inf", "-", "--", "+", "+/-", "="),
]
FORMULAS = [
    *("=1+1", "=1", "-2+3", "-1/2", "+A1", "--A1", "-1e3+A1", "-1-1", "-SUM(A1)", "-1%*A1"),
    *("@SUM(A1)", " =A1", "\t=A1", "＝A1", "-1\n=A1", "-1,=A1", "-inf(A1)", "-$A$1", "-E1"),
]


def round_trip_csv(frame):
    return list(csv.reader("".join(data_formats.format_csv(frame)).splitlines(keepends=True)))


@pytest.mark.parametrize(("cells", "prefix"), [(LITERALS, ""), (FORMULAS, "'")])
def test_csv_escapes_only_formulas(cells, prefix):
    expected = [prefix + cell for cell in cells]
    assert round_trip_csv(pd.DataFrame([cells], columns=cells)) == [expected, expected]


def test_columns_with_one_name_are_all_written():
    names = ["x", "x", "x_2", "x"]
    frame = pd.DataFrame([[0.00125, 1000.5, "a", "b"], [0.00375, 3000.5, "c", "d"]], columns=names)
    assert round_trip_csv(frame)[:2] == [names, ["0.00125", "1000.5", "a", "b"]]
    header, _, row, _ = (line.split() for line in text_format.format_rows(frame))
    assert (header, row) == (names, ["0.00125", "1000", "a", "b"])
    record, _ = json.loads("".join(data_formats.format_json(frame)))
    assert record == {"x": 0.00125, "x_3": 1000.5, "x_2": "a", "x_4": "b"}


@pytest.mark.parametrize("command", ["fit a.csv", "update a.csv b.csv", "merge a.csv b.csv"])
def test_a_model_is_not_saved_under_another_formats_suffix(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "a.csv", "b.csv":
        (tmp_path / name).write_text("x\n1\n2.5\n4\n3\n")
    suffixes = "html PDF png svg md docx csv tsv txt json xlsx xlsm xls ods parquet pkl jmvn.gz"
    for suffix in suffixes.split():
        result = CliRunner().invoke(app, f"{command} -o report.{suffix}")
        assert result.exit_code == 1 and "another kind of file" in result.stderr, suffix
    assert not list(tmp_path.glob("report.*"))


def test_a_model_is_saved_under_any_other_name(tmp_path):
    (table := tmp_path / "a.csv").write_text("x\n1\n2.5\n4\n3\n")
    for name in "m.jmvn", "m", "runs.v2", "runs.2027", "runs.a", "runs.final", "runs.csv.jmvn":
        result = CliRunner().invoke(app, ["fit", str(table), "-o", str(tmp_path / name)])
        assert result.exit_code == 0 and (tmp_path / name).exists(), name
