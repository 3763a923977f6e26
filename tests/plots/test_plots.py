import shlex
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.path import Path as Polygon
from typer.testing import CliRunner

import jmvn
from jmvn import plots
from jmvn.cli.app import app
from tests.plots.helpers import find_artist, get_legend_texts, render_figure

COST = r"coût $\oops$"


@pytest.fixture(scope="module")
def table():
    a, b, c = np.random.default_rng(0).normal(size=(3, 40))
    return pd.DataFrame({"temp": 170 + 5 * a, "time": 6 + b, COST: np.exp(a + b + c / 2)})


@pytest.fixture(scope="module")
def model(table):
    return jmvn.fit(table, log=[COST])


@pytest.fixture(scope="module")
def mixture(table):
    group = np.arange(len(table)) % 2
    separated = table.assign(time=table["time"] + 20 * group)
    return jmvn.fit(separated, labels=np.choose(group, ["_near", "$far_$"]))


def test_contours_cover_their_level(table, model):
    figure = render_figure(plots.pairs(model, columns=["TEMP", COST]))
    panel = figure.axes[1]
    assert (panel.get_xlabel(), panel.get_yscale()) == ("temp", "log")
    np.testing.assert_allclose(panel.collections[0].get_offsets(), table[["temp", COST]])
    new = model.sample(16000)[["temp", COST]].to_numpy()
    coverage = [Polygon(line.get_xydata()).contains_points(new).mean() for line in panel.lines]
    assert coverage == pytest.approx([0.5, 0.9], abs=0.015)


def test_a_loaded_mixture_has_points_only_if_given_a_table(table, mixture, tmp_path):
    mixture.save(tmp_path / "m.jmvn")
    loaded, pair = jmvn.load(tmp_path / "m.jmvn"), ["temp", "time"]
    figure = render_figure(plots.pairs(loaded, columns=pair))
    assert get_legend_texts(figure) == [r"\$far_\$", "_near", "all together"]
    assert len(figure.axes[1].lines) == 4 and not figure.axes[1].collections
    panel = plots.pairs(loaded, columns=pair, table=table).axes[1]
    colors = panel.collections[0].get_facecolors()[:, :3]
    assert (colors == plt.matplotlib.colors.to_rgb(panel.lines[2].get_color())).all()


def test_one_column_is_a_density(model):
    (panel,) = render_figure(plots.pairs(model, columns=["time"])).axes
    x, density = panel.lines[0].get_data()
    assert np.trapezoid(density, x) == pytest.approx(0.98, abs=1e-3)


def test_excess_columns_are_truncated_with_a_notice():
    names = [f"x{index}" for index in range(50)]
    with pytest.warns(jmvn.Notice, match="first 12 of 50"):
        assert plots.figures.select_names(names, None) == names[:12]


def test_the_posterior_lies_between_the_prior_and_the_data(table):
    informed_model = jmvn.fit(table, prior={"temp": (173, 1)}, log=[COST])
    panel, _, log_panel = render_figure(plots.prior_posterior(informed_model)).axes
    modes = {line.get_label(): line.get_xdata()[line.get_ydata().argmax()] for line in panel.lines}
    expected = {
        "prior": 173,
        "data alone": table["temp"].mean(),
        "posterior": informed_model.summary()["mean"][0],
    }
    assert modes == pytest.approx(expected, abs=0.03)
    assert log_panel.get_xscale() == "log"


def test_a_posterior_curve_has_the_width_of_the_summary(mixture):
    (panel,) = render_figure(plots.prior_posterior(mixture, columns=["temp"])).axes
    x, density = panel.lines[0].get_data()
    assert np.sqrt(np.cov(x, aweights=density)) == pytest.approx(
        mixture.summary()["mean_sd"][0], 0.05
    )


def test_a_band_follows_the_model_and_marks_extrapolation(model):
    figure = render_figure(plots.prediction(model, "temp", {"time": 6}, span=(165, 250), level=0.8))
    (panel,) = figure.axes
    x, median = find_artist(panel, "median").get_data()
    expected = model.predict({"temp": x, "time": 6}, level=0.8)
    np.testing.assert_allclose(median, expected["median"])
    band = find_artist(panel, "80% interval").get_paths()[0].vertices
    assert band[:, 1].max() == pytest.approx(expected["upper"].max())
    hatched = find_artist(panel, "extrapolated").get_paths()[0].vertices
    assert hatched[:, 0].min() == x[expected["extrapolated"]].min() > 175


def test_band_marks_both_modes(mixture):
    (panel,) = render_figure(plots.prediction(mixture, "temp", targets=["time"])).axes
    modes = find_artist(panel, "separate modes").get_ydata()
    assert np.quantile(modes, [0.25, 0.75]) == pytest.approx([6, 26], abs=1)


def test_a_band_may_be_given_a_label(table):
    groups = np.resize(["near", "far"], len(table))
    separated = table.assign(group=groups, time=table["time"] + 20 * (groups == "far"))
    labeled = jmvn.fit(separated, labels="group")
    panel = plots.prediction(labeled, "temp", {"Group": "far"}, targets=["time"]).axes[0]
    assert find_artist(panel, "median").get_ydata() == pytest.approx(26, abs=1.5)


def test_predicted_against_observed(table):
    result = jmvn.cross_validate(table, folds=4, log=[COST])
    (panel,) = render_figure(plots.predicted_observed(result, targets=[COST])).axes
    missed = result.predictions.query("target == @COST and not covered")[["observed", "median"]]
    assert sorted(find_artist(panel, "missed").get_offsets().tolist()) == sorted(
        missed.values.tolist()
    )


def test_sensitivity_bars(model):
    result = model.sensitivity()
    panel = render_figure(plots.sensitivity(result)).axes[0]
    expected = [*result.prior.loc["temp"], *result.rows.query("target == 'temp'")["shift"]]
    assert [bar.get_width() for bar in panel.patches] == pytest.approx(expected)


def test_traces_of_chains_name_each_entry():
    x = np.random.default_rng(0).normal(size=(4, 2000, 3))
    chains = jmvn.Chains({"b": x[..., :2], "s": x[..., 2]}, None, np.ones(4, bool), {}, None, 0)
    trace, correlation = render_figure(plots.traces(chains, columns=["s", "b[1]", "b[0]"])).axes[
        2:4
    ]
    assert trace.get_title("left") == "b[1]" and "R-hat 1.00" in correlation.get_title("right")
    np.testing.assert_array_equal([line.get_ydata() for line in trace.lines], x[..., 1])


def test_sampled_model_plots_kept_draws_and_rows(table, tmp_path):
    incomplete = table.assign(time=table["time"].mask(table.index < 8))
    incomplete.to_csv(tmp_path / "missing.csv", index=False)
    arguments = ["fit", str(tmp_path / "missing.csv"), "-o", str(tmp_path / "missing.jmvn")]
    result = CliRunner().invoke(app, arguments)
    assert "R-hat is at most 1.0" in result.stdout and "raw rows" in result.stderr

    sampled = jmvn.load(tmp_path / "missing.jmvn")
    trace, _ = render_figure(plots.traces(sampled)).axes
    assert trace.get_title("left") == "mean of time"
    kept = np.concatenate([line.get_ydata() for line in trace.lines])
    np.testing.assert_array_equal(kept, sampled.fitted_state.summaries.mean[:, 0, 1])
    points = render_figure(plots.pairs(sampled, columns=["temp", "time"])).axes[1].collections[0]
    assert np.ma.compress_rows(np.ma.masked_invalid(points.get_offsets())).shape == (32, 2)


@pytest.mark.parametrize(
    ("options", "title"),
    [
        ("", "The density of a new row"),
        ("--kind prior", "before and after"),
        ("--along temp=160..180", "Predicted from temp"),
        ("--kind check --level 0.8", "80% intervals cover"),
        ("--kind traces", "Gibbs chains"),
        ("--kind sensitivity", "What moves each answer"),
    ],
)
def test_each_kind_from_the_command_line(table, tmp_path, monkeypatch, options, title):
    monkeypatch.chdir(tmp_path)
    table.to_csv("runs.csv", index=False)
    result = CliRunner().invoke(
        app, shlex.split(f"plot runs.csv --target time -o out.svg {options}")
    )
    assert (result.exit_code, result.output) == (0, "")
    assert title in (tmp_path / "out.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (lambda model: plots.pairs(model, columns=["tmp"]), "Did you mean 'temp'"),
        (lambda model: plots.pairs(model.summary()), "Give a Model"),
        (lambda model: plots.prediction(model, "temp", {"temp": 1}), "cannot also be given"),
        (lambda model: plots.prediction(model, "temp", targets=["temp"]), "cannot be a target"),
        (lambda model: plots.prediction(model, "temp", span=170), "is empty"),
        (lambda model: plots.prediction(model, "temp", {"time": 1, COST: 1}), "nothing to plot"),
    ],
)
def test_bad_input_names_its_cause(model, plot, message):
    with pytest.raises(jmvn.InputError, match=message):
        plot(model)


def test_without_matplotlib(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "jmvn.plots")
    monkeypatch.delitem(vars(jmvn), "plots")
    result = CliRunner().invoke(app, ["plot", "runs.csv", "-o", str(tmp_path / "out.png")])
    assert result.exit_code == 1 and "pip install matplotlib" in result.stderr
