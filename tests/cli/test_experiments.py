"""The commands on a response surface, run in this process on one small design."""

import base64
import io
import itertools
import json
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import jax
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jmvn
from jmvn.cli import text_format
from jmvn.cli.app import app
from jmvn.cli.page import sections, tables

pytestmark = pytest.mark.filterwarnings("default::jmvn.Notice")


def compute_yield(runs):
    """The maximum, 86, is at temp 174, the longest time and catalyst B."""
    peak = 78 - (runs["temp"] - 174) ** 2 / 20
    return peak + (runs["time"] - 6) + 6 * (runs["catalyst"] == "B")


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    """A full factorial design of 18 runs, saved as runs.csv in the working directory."""
    settings = itertools.product([160, 170, 180], [4, 6, 8], "AB")
    frame = pd.DataFrame(settings, columns=["temp", "time", "catalyst"])
    frame["yield"] = (compute_yield(frame) + np.random.default_rng(0).normal(0, 0.2, 18)).round(2)
    monkeypatch.chdir(tmp_path)
    frame.to_csv("runs.csv", index=False)
    with jax.enable_x64(False):
        yield frame


@pytest.fixture(params=["runs.csv", "runs.jmvn"])
def source(request, runs):
    run_command("fit runs.csv -o runs.jmvn")
    return request.param


def run_command(line, code=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def run_to_frame(line):
    return pd.read_csv(io.StringIO(run_command(f"{line} --format csv").stdout))


def run_to_json(line):
    return json.loads(run_command(f"{line} --format json").stdout, parse_constant=pytest.fail)


class Page(HTMLParser):
    """A report's tags, its text, its sections' headings, and the text of its figures."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.headings, self.text, self.figure_texts = [], [], "", []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        assert set(dict(attrs)).isdisjoint(["href", "onerror", "style"])
        if tag == "img":
            svg = base64.b64decode(dict(attrs)["src"].removeprefix("data:image/svg+xml;base64,"))
            self.figure_texts.append("".join(ElementTree.fromstring(svg).itertext()))

    def handle_data(self, data):
        self.text += data
        if self.tags[-1:] == ["h2"] and data.strip():
            self.headings.append(data)


def test_fit_shows_inputs_levels_and_outputs(source):
    lines = [line.split() for line in run_command(f"fit {source}").stdout.splitlines()]
    assert ["temp", "numeric", "160,", "170,", "180"] in lines
    assert ["catalyst", "categorical", "A,", "B"] in lines
    assert [line[0] for line in lines[6:9]] == ["output", "------", "yield"]
    document = run_to_json(f"fit {source}")
    assert (document["levels"], document["outputs"]) == ({"catalyst": ["A", "B"]}, ["yield"])


def test_fit_options_choose_the_inputs(runs):
    runs.assign(catalyst=np.where(runs["catalyst"] == "A", 1, 2)).to_csv("coded.csv", index=False)
    document = run_to_json("fit coded.csv --inputs temp,time --categorical catalyst")
    assert document["inputs"] == ["temp", "time", "catalyst"]
    assert document["levels"] == {"catalyst": ["1", "2"]}
    assert "Fitted one Gaussian" in run_command("fit runs.csv --joint").stdout


def test_queries_take_a_level(source):
    given = f"{source} temp=170 time=6 catalyst=B"
    (prediction,) = run_to_json(f"predict {given}")
    assert prediction["mean"] == pytest.approx(83.2, abs=0.4)
    (result,) = run_to_json(f"probability {given} --spec yield={prediction['median']}..")
    assert result["probability"] == pytest.approx(0.5, abs=0.01)
    draws = run_to_frame(f"sample {given} -n 5")
    assert (draws["catalyst"] == "B").all() and (abs(draws["yield"] - 83.2) < 2).all()
    assert run_to_json(f"sensitivity {given}")["shifts"][0]["mean"] == pytest.approx(83.2, abs=0.4)


def test_impute_defaults_to_the_rows_of_a_saved_surface(runs):
    runs.assign(**{"yield": runs["yield"].mask(runs.index == 9)}).to_csv("some.csv", index=False)
    run_command("fit some.csv -o some.jmvn")
    filled = run_to_frame("impute some.jmvn")
    assert filled["catalyst"].equals(runs["catalyst"])
    assert filled["yield"][9] == pytest.approx(83.2, abs=0.6)


def test_check_of_a_saved_surface_equals_that_of_its_table():
    run_command("fit runs.csv --seed 3 --log yield -o runs.jmvn")
    result = run_command("check runs.jmvn --folds 6")
    assert "from the inputs alone" in result.stdout
    assert result.stdout == run_command("check runs.csv --seed 3 --log yield --folds 6").stdout


def test_optimize_finds_the_peak_and_reports_a_bound():
    line = "optimize runs.csv --maximize yield"
    temp, time, catalyst = run_to_json(line)
    assert temp["value"] == pytest.approx(174, abs=1) and not temp["at_bound"]
    assert (time["value"], time["at_bound"], catalyst["value"]) == (8, True, "B")
    assert temp["yield_lower"] < 86 < temp["yield_upper"] and temp["probability"] is None
    output = run_command(f"{line} --spec yield=85.. --level 0.8").stdout
    assert all(text in output for text in ("At a bound: time.", "80% interval", "probability"))


def test_optimize_keeps_to_the_given_levels_and_ranges():
    line = "optimize runs.csv --minimize yield --over temp=165..180"
    assert run_to_frame(f"{line} --over CATALYST=B,a")["value"].tolist() == ["165.0", "A"]
    assert run_to_frame(f"{line} --over catalyst=B")["value"].tolist() == ["165.0", "B"]
    assert "the runs' values of time." in run_command(f"{line} catalyst=A").stdout
    assert "far from every run" in run_command(f"{line} --over time=30..40").stdout


def test_optimize_starts_with_the_fields_of_a_specification():
    frame = run_to_frame("optimize runs.csv --spec yield=85.. --over temp time=8 catalyst=B")
    assert list(frame)[:5] == ["setting", "value", "probability", "error", "extrapolated"]
    assert frame["setting"].tolist() == ["temp"] and frame["probability"][0] > 0.9


def test_settings_are_rounded_by_their_range_or_their_size():
    data_range = pd.DataFrame({"a": [1e8, 1e8 + 2], "b": [1e-6, 1], "c": [-1, 1]})
    settings = {"a": 1e8 + 1.23456, "b": 1.23456e-5, "c": -1e-12, "d": "1.0"}
    expected = {"a": "100000001.235", "b": "1.235e-05", "c": "0", "d": "1.0"}
    assert text_format.round_settings(settings, data_range) == expected


def test_effects_are_ordered_by_importance():
    effects = run_to_frame("effects runs.csv").set_index(["input", "effect"])["estimate"]
    expected = {
        ("temp", "main"): 8,
        ("catalyst", "main"): 6,
        ("temp", "curvature"): -5,
        ("time", "main"): 4,
    }
    assert effects[list(expected)].tolist() == pytest.approx(list(expected.values()), abs=0.4)
    lines = run_command("effects runs.csv").stdout.splitlines()
    assert [tuple(line.split()[1:3]) for line in lines[2:6]] == list(expected)


def test_effects_of_a_joint_model_are_slopes():
    output = run_command("effects runs.csv --joint --target yield").stdout
    target, name, effect, _, lower, upper = output.splitlines()[2].split()
    assert (target, name, effect) == ("yield", "temp", "slope") and "partial correlation" in output
    assert 0 < float(lower) < 0.4 < float(upper)


def test_a_filled_run_sheet_updates_the_model(source):
    run_command(f"suggest {source} -n 3 --maximize yield --over catalyst=A -o next.csv")
    sheet = pd.read_csv("next.csv")
    assert list(sheet) == ["temp", "time", "catalyst", "yield"] and sheet["yield"].isna().all()
    assert (sheet["catalyst"] == "A").all() and sheet["temp"][0] == pytest.approx(174, abs=3)
    sheet.assign(**{"yield": compute_yield(sheet)}).to_csv("next.csv", index=False)
    assert run_to_json(f"update {source} next.csv")["rows"] == 21


def test_merge_pools_surfaces(runs):
    runs.assign(**{"yield": runs["yield"] + 0.3})[::2].to_csv("other.csv", index=False)
    document = run_to_json("merge runs.csv other.csv --inputs temp,time,catalyst")
    assert (document["rows"], document["outputs"]) == (27, ["yield"])


def test_suggest_gives_the_line_of_each_candidate(source):
    Path("options.csv").write_text("catalyst,temp,time\nA,160,4\nB,174,8\nA,165,5\n")
    line = f"suggest {source} -n 1 --maximize yield --candidates options.csv"
    expected = {"candidate_row": 3, "temp": 174, "time": 8, "catalyst": "B", "yield": None}
    assert run_to_json(line) == [expected]
    assert run_command(line).stdout.splitlines()[2].split() == ["3", "174", "8", "B"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--kind effects --level 0.8", "80%"),
        ("--kind contour --along time,temp catalyst=B", "catalyst = B"),
        ("--spec yield=80..", "robability"),
        ("--kind residuals --target yield", "esidual"),
        ("--kind check", "held-out"),
        ("--kind pairs", "yield"),
        ("--kind prior", "yield"),
        ("--kind sensitivity catalyst=B", "What moves"),
        ("--along temp catalyst=B", "catalyst = B"),
    ],
)
def test_plot_draws_a_saved_surface(options, expected):
    run_command("fit runs.csv -o runs.jmvn")
    run_command(f"plot runs.jmvn {options} -o figure.svg")
    assert expected in Path("figure.svg").read_text()


def test_report_with_a_goal():
    run_command("fit runs.csv -o runs.jmvn")
    goal = "--maximize yield --spec yield=80.. --over catalyst=A"
    run_command(f"report runs.jmvn {goal} -o report.html")
    page = Page("report.html")
    assert page.headings[:4] == ["Summary", "Best settings", "Next runs", "Effects"]
    pattern = r"at least 80, set temp = (.+), time = 8, catalyst = A. There, .* to be (\S+) "
    temp, predicted = map(float, re.search(pattern, page.text).groups())
    assert temp == pytest.approx(174, abs=1) and predicted == pytest.approx(80, abs=0.4)
    assert "yield depends most on temp, catalyst and time." in page.text
    assert "At a bound" in page.text and "from the inputs alone" in page.text
    assert len(page.figure_texts) == 4


def test_report_keeps_user_text_as_text(runs):
    names = {"temp": "<script>a</script>", "time": '$x$ & "t"', "yield": '"><b>温度'}
    levels = runs["catalyst"].map({"A": "<i>A", "B": "&amp;"})
    table = runs.assign(catalyst=levels, **{"<u>": "same"}).rename(columns=names)
    table.to_csv("R&amp;D.csv", index=False)
    result = run_command("report 'R&amp;D.csv' -o report.html")
    page = Page("report.html")
    assert set(page.tags).isdisjoint(["script", "b", "i", "u", "link"])
    expected = [
        *names.values(),
        "<i>A",
        "&amp;",
        "Set aside: <u>",
        "is a design",
        "Analysis of R&amp;D.csv",
    ]
    assert all(text in page.text for text in expected)
    assert all(name in "".join(page.figure_texts) for name in names.values())
    assert "Highest and lowest settings" in page.headings and "Glyph" not in result.stderr


def test_report_of_a_joint_model():
    run_command("report runs.csv --joint -o table.html")
    assert Page("table.html").headings[1:3] == ["Effects", "Check of the predictions"]
    assert "yield is most closely related to temp" in Page("table.html").text
    run_command("fit runs.csv --joint -o joint.jmvn")
    run_command("report joint.jmvn --maximize yield --over temp -o saved.html")
    text = Page("saved.html").text
    assert "set temp = 180" in text and "could not be checked" in text


def test_an_interval_that_ends_at_a_spike_at_zero_is_not_resolved():
    columns = {"estimate": [2, 4e-9], "lower": [1.5, 1e-9], "upper": [2.5, 0.6], "importance": 0.1}
    ranked = tables.rank_effects(pd.DataFrame({"target": "y", **columns}))
    assert ranked["is_resolved"].tolist() == [True, False]
    assert tables.format_estimate(4e-9, 1e-9, 0.6, ranked["scale"][1]) == ("0.00", "0.00 to 0.60")


def test_report_of_a_blend_has_no_bound_at_a_pure_part():
    parts = [(a, b, 4 - a - b) for a in range(5) for b in range(5 - a)] + [(1, 1, 2)] * 3
    blend = pd.DataFrame(parts, columns=["a", "b", "c"]) * 25
    blend["y"] = np.random.default_rng(0).normal(blend["a"] / 10 + blend["b"] / 50, 0.1)
    blend.to_csv("blend.csv", index=False)
    run_command("report blend.csv --inputs a,b,c --maximize y -o report.html")
    page = Page("report.html")
    assert "a = 100, b = 0, c = 0" in page.text and "At a bound" not in page.text
    assert "a, b and c are a blend that sums to 100." in page.text


def test_failed_report_keeps_the_old_page(monkeypatch):
    def raise_error(*_):
        raise jmvn.InputError("no figure")

    monkeypatch.setattr(sections, "embed_figure", raise_error)
    Path("report.html").write_text("original")
    run_command("report runs.csv --joint -o report.html", code=1)
    assert Path("report.html").read_text() == "original"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit runs.csv --joint --inputs temp", "--joint has no inputs"),
        ("predict runs.csv catalyst=Z", "has no level 'Z'"),
        ("membership runs.csv", "has no components"),
        ("optimize runs.csv", "Give --maximize, --minimize or --spec"),
        ("optimize runs.csv --joint --maximize yield", "with --over"),
        ("optimize runs.csv --maximize yield --over catalyst=A,Z", "has no level 'Z'"),
        ("suggest runs.csv --candidates runs.html -o runs.html --format csv", "is an input"),
        ("plot runs.csv --kind region -o figure.png", "Give --spec"),
        ("plot runs.csv --kind contour --along temp,time,yield -o figure.png", "two axes"),
        ("report runs.html -o ./runs.html", "is an input"),
        ("report runs.csv -o report.pdf", "in .html"),
    ],
)
def test_error_names_its_cause_and_changes_no_file(runs, line, message):
    runs.to_csv("runs.html", index=False)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run_command(line, code=1).stderr
    assert before == {path: path.read_bytes() for path in Path().iterdir()}
