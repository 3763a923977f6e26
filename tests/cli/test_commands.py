"""The commands, run in this process."""

import io
import json
import shlex
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from rich.cells import cell_len
from scipy import stats
from typer.main import get_command
from typer.testing import CliRunner

import jmvn
from jmvn.cli import data_formats, text_format
from jmvn.cli.app import app


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    """A table of 25 runs in two batches, saved as runs.csv in the working directory."""
    temp, time, noise = np.random.default_rng(0).normal(size=(3, 25))
    columns = {"temp": 170 + 5 * temp, "time": 6 + time, "yield": 80 + 2 * temp + time + noise / 2}
    frame = pd.DataFrame(columns).round(2)
    monkeypatch.chdir(tmp_path)
    frame.to_csv("runs.csv", index=False)
    batch = np.arange(25) % 2
    grouped = frame.assign(
        **{"yield": frame["yield"] + 40 * batch, "batch": np.choose(batch, ["a", "b"])}
    )
    grouped.to_csv("batches.csv", index=False)
    with jax.enable_x64(False):
        yield frame


def run_command(line, code=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def run_to_frame(line):
    return pd.read_csv(io.StringIO(run_command(f"{line} --format csv").stdout), engine="pyarrow")


def run_to_json(line):
    return json.loads(run_command(f"{line} --format json").stdout, parse_constant=pytest.fail)


def read_files():
    return {path: path.read_bytes() for path in Path().iterdir()}


def test_predict_agrees_with_least_squares(runs):
    design = np.column_stack([np.ones(25), runs[["temp", "time"]]])
    coefficients, (residual_sum,), *_ = np.linalg.lstsq(design, runs["yield"])
    query = np.array([1, 172, 6.5])
    leverage = query @ np.linalg.solve(design.T @ design, query)
    residual_sd = np.sqrt(residual_sum / 22)
    expected = stats.t(22, query @ coefficients, residual_sd * np.sqrt(1 + leverage))
    (result,) = run_to_json("predict runs.csv temp=172 time=6.5")
    assert result["target"] == "yield"
    # The default prior shrinks the fit by less than its standard error.
    assert result["mean"] == pytest.approx(expected.mean(), abs=residual_sd * np.sqrt(leverage) / 2)
    assert result["sd"] == pytest.approx(expected.std(), rel=0.1)


def test_predict_on_a_real_table(real_table):
    (result,) = run_to_json(f"predict '{real_table('mvnbayesian_1')}' fac2=13 fac3=4")
    assert result["target"] == "fac1"
    assert (result["mean"], result["sd"]) == pytest.approx((79.2, 0.45), abs=0.03)


def test_csv_and_json_keep_every_digit(runs):
    expected = jmvn.fit(runs).predict({"time": -3}, level=0.8).drop(columns="row")
    line = "predict runs.csv TIME=-3 --level 0.8"
    assert run_to_json(line) == run_to_frame(line).to_dict("records") == expected.to_dict("records")


def test_predict_with_a_table_of_queries(runs):
    Path("plans.csv").write_text("temp;time\n170,5;6\n;7\n")
    run_command("fit runs.csv -o runs.jmvn")
    results = run_to_frame("predict runs.jmvn --given plans.csv --target yield --decimal ,")
    expected = jmvn.fit(runs).predict({"temp": [170.5, None], "time": [6, 7]}, targets=["yield"])
    assert results["row"].tolist() == [2, 3]
    np.testing.assert_allclose(results["mean"], expected["mean"])


def test_wide_table_resolves_sd_far_from_zero(runs):
    name = "温度 " + "very long " * 8 + "name"
    runs.assign(temp=runs["temp"] + 1e8).rename(columns={"temp": name}).to_csv(
        "far.csv", index=False
    )
    (result,) = run_to_json("predict far.csv time=6 yield=80")
    header, rule, row = run_command("predict far.csv time=6 yield=80").stdout.splitlines()[:3]
    assert row.startswith(name) and cell_len(header) == cell_len(rule) == cell_len(row)
    expected = [result[key] for key in ("mean", "sd", "median", "lower", "upper")]
    np.testing.assert_allclose(np.array(row.split()[-5:], float), expected, 0, result["sd"] / 100)


def test_a_probability_near_one_is_not_shown_as_one():
    frame = pd.DataFrame({"probability": [1 - 2e-7, 3e-30], "error": 0.0})
    shown = [line.split()[0] for line in text_format.format_probabilities(frame)]
    assert shown[2:] == ["0.999999800", "3.00e-30"]


@pytest.mark.parametrize("command", ["predict", "sample", "probability --spec yield=80.."])
def test_extrapolation_is_reported(command):
    assert "xtrapolated" not in run_command(f"{command} runs.csv temp=170").output
    assert "Extrapolated" in run_command(f"{command} runs.csv temp=400").stdout
    assert "Extrapolated" in run_command(f"{command} runs.csv temp=400 --format csv").stderr


def test_multiple_modes_are_reported():
    line = "predict batches.csv temp=170 time=6 --labels batch"
    output = run_command(line).stdout
    assert "More than one mode" in output and " or " in output.splitlines()[2]
    np.testing.assert_allclose(run_to_frame(line)[["modes_1", "modes_2"]], [[80, 120]], atol=1)
    assert "one mode" not in run_command(f"{line} batch=a").stdout


def test_membership_of_new_rows():
    Path("new.csv").write_text("temp,time,yield\n170,6,120\n170,6,80\n")
    responsibilities = run_to_frame("membership batches.csv new.csv --labels batch")
    np.testing.assert_allclose(
        responsibilities[["row", "a", "b"]], [[2, 0, 1], [3, 1, 0]], atol=1e-3
    )


def test_probability_and_the_best_settings(runs):
    expected = jmvn.fit(runs).probability({"yield": (82, None)}, {"temp": 172, "time": 6})
    line = "runs.csv time=6 --spec yield=82.."
    assert run_to_json(f"probability {line} temp=172")[0]["probability"] == expected.value
    (best,) = run_to_json(f"optimize {line} --over temp=165..172")
    assert (best["value"], best["probability"]) == pytest.approx((172, expected.value))
    assert f"{runs['temp'].max():g}" in run_command(f"optimize {line} --over temp").stdout


def test_samples_follow_the_seed_with_a_saved_model_too():
    run_command("fit runs.csv -o runs.jmvn")
    draws = run_to_frame("sample runs.csv temp=170 -n 50 --seed 1")
    assert draws.shape == (50, 3) and (draws["temp"] == 170).all()
    assert draws.equals(run_to_frame("sample runs.jmvn temp=170 -n 50 --seed 1"))
    assert not draws.equals(run_to_frame("sample runs.jmvn temp=170 -n 50"))


def test_impute():
    Path("missing.csv").write_text("note,temp,time,yield\nx,170.123456789,6,\ny,171,7,81\n")
    (cell,) = run_to_json("impute runs.csv missing.csv --cells")
    run_command("impute runs.csv missing.csv -o filled.json")
    first, second = json.loads(Path("filled.json").read_text())
    assert first == {"note": "x", "temp": 170.123456789, "time": 6, "yield": cell["mean"]}
    assert (cell["row"], second["yield"]) == (2, 81)
    assert run_to_frame("impute runs.csv missing.csv -n 2")["draw"].tolist() == [1, 1, 2, 2]


def test_update_and_merge_equal_one_fit(runs):
    runs[:12].to_csv("early.csv", index=False)
    runs[12:].to_csv("late.csv", index=False)
    run_command("fit early.csv -o early.jmvn")
    whole = run_to_frame("fit runs.csv")
    pd.testing.assert_frame_equal(run_to_frame("merge early.jmvn late.csv"), whole)
    assert "not saved" in run_command("update early.jmvn late.csv").stderr
    run_command("update early.jmvn late.csv -o early.jmvn")
    pd.testing.assert_frame_equal(run_to_frame("fit early.jmvn"), whole)


def test_fit_options_reach_the_fit(runs):
    table = runs.assign(n=np.arange(25) % 3, spare=np.arange(25)).rename(columns={"time": "t, h"})
    table.to_csv("more.csv", index=False)
    line = "fit more.csv --columns yield,temp --columns 't, h' --log temp --weights n"
    model = jmvn.fit(table, columns=["yield", "temp", "t, h"], log=["temp"], weights="n")
    pd.testing.assert_frame_equal(run_to_frame(line), model.summary(), check_dtype=False)


def test_an_earlier_model_as_the_prior():
    alone = run_to_frame("fit runs.csv -o earlier.jmvn")
    assert (run_to_frame("fit runs.csv --prior earlier.jmvn")["mean_sd"] < alone["mean_sd"]).all()


def test_check(runs):
    report = run_to_json("check runs.csv --folds 5")
    assert report["coverage"] == jmvn.cross_validate(runs, folds=5).coverage
    assert [row["cells"] for row in report["summary"]] == [25] * 3
    assert run_to_frame("check runs.csv --folds 5 --cells")["covered"].mean() == report["coverage"]


def test_sensitivity_states_a_conflict():
    line = "sensitivity runs.csv --prior yield=90+-1 --prior temp=170±2 --target yield"
    report = run_to_json(line)
    shifts = {row["change"]: row["shift"] for row in report["shifts"]}
    assert shifts["yield +1 sd"] > 0 and len(shifts) == 8
    assert "conflict on 'yield'" in report["conflicts"][0]
    assert report["conflicts"][0] in run_command(line).stdout


def test_a_notice_goes_to_standard_error_once():
    result = run_command("check batches.csv --folds 3 --format json")
    assert result.stderr.count("Set aside: batch (text).") == 1
    assert "Set aside" not in result.stdout


def test_markup_controls_and_formulas_are_not_interpreted(runs):
    names = {"temp": "[red]t[/red]", "time": "\x1b[2Jtime\u202e", "yield": "=1+1"}
    notes = ["@SUM(A1)", "-2+3", " =A1", "-3.5", "plain"] * 5
    runs.rename(columns=names).assign(**{"+note\x07": notes}).to_csv("odd.csv", index=False)
    for format in "table", "csv", "json":
        output = run_command(f"impute odd.csv --format {format}").output
        assert "[red]t[/red]" in output and output.replace("\n", "").isprintable()
    written = run_to_frame("impute odd.csv")
    assert list(written.columns[2:]) == ["'=1+1", r"'+note\x07"]
    assert written.iloc[:5, 3].tolist() == ["'@SUM(A1)", "'-2+3", "' =A1", "-3.5", "plain"]
    assert run_to_frame("predict odd.csv")["target"][2] == "'=1+1"
    assert len(run_to_json("predict odd.csv =1+1=80")) == 2


def test_json_is_strict():
    frame = pd.DataFrame({"sd": [np.inf, np.nan], "modes": [(1.0, -np.inf), ()]})
    parsed = json.loads("".join(data_formats.format_json(frame)), parse_constant=pytest.fail)
    assert parsed == [{"sd": None, "modes": [1, None]}, {"sd": None, "modes": []}]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict absent.csv", "There is no file 'absent.csv'"),
        ("predict runs.csv temp", "'temp' is not NAME=VALUE"),
        ("predict runs.csv tmp=170", "Did you mean 'temp'"),
        ("predict runs.csv temp=1 temp=2", "given twice"),
        ("predict runs.csv temp=175..160 -o kept.csv", "reversed range"),
        ("predict runs.csv temp=1 --given batches.csv", "not both"),
        ("predict runs.jmvn --log temp", "--log is for fitting a table"),
        ("predict runs.jmvn --seed 0", "--seed is for fitting a table"),
        ("check runs.jmvn", "this needs rows"),
        ("membership runs.csv", "one component"),
        ("fit runs.csv --components two -o runs.jmvn", "components must be"),
        ("fit runs.csv --prior yield=80", "like 80+-1.5"),
        ("merge runs.jmvn ./runs.jmvn", "count twice"),
        ("impute runs.csv -o ./runs.csv", "is an input"),
        ("predict runs.jmvn --given runs.csv -o runs.csv", "is an input"),
        ("predict runs.csv --format csv -o runs.jmvn", "is a saved model"),
        ("predict runs.csv -o results.xlsx", "choose a --format"),
        ("predict runs.csv -o absent/results.csv", "does not exist"),
        ("fit runs.csv -o runs.csv", "is an input"),
        ("fit runs.csv -o kept.csv", "another kind of file"),
        ("plot runs.csv -o plot.doc", "End 'plot.doc' in"),
        ("plot runs.csv temp=1 -o plot.png", "is for --kind prediction or sensitivity"),
        ("plot runs.csv --kind prediction -o plot.png", "--along"),
    ],
)
def test_error_prints_one_line_and_changes_no_file(line, message):
    run_command("fit runs.csv -o runs.jmvn")
    Path("kept.csv").write_text("original")
    before, result = read_files(), run_command(line, code=1)
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert not result.stdout and read_files() == before


def test_interrupted_write_is_silent_and_keeps_the_old_file(monkeypatch):
    def interrupt_write(frame):
        yield "half"
        raise KeyboardInterrupt

    monkeypatch.setattr(data_formats, "format_csv", interrupt_write)
    Path("kept.csv").write_text("original")
    before = read_files()
    assert not run_command("predict runs.csv -o kept.csv", code=130).output
    assert read_files() == before


@pytest.mark.parametrize("command", get_command(app).commands)
def test_help_has_an_example_and_the_fit_options(command):
    shown = get_command(app).commands[command]
    assert f"jmvn {command} " in shown.help
    assert {"columns", "prior", "log", "decimal"} <= {option.name for option in shown.params}


def test_version():
    assert run_command("--version").stdout == f"jmvn {jmvn.__version__}\n"
