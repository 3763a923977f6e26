import numpy as np
import pandas as pd
import pytest
from scipy.stats import qmc

import jmvn
from jmvn import plots
from tests.plots.helpers import find_artist, get_legend_texts, render_figure

TEMP, YIELD = r"temp $\oops$", r"yield <$\oops$>"
LEVELS = "A", r"$\B$", "C"
PARTS = ["oil", "wax", "salt", "water"]


def compute_yield(temp, time, is_second_level=False):
    return 80 - (temp - 170) ** 2 / 20 + 3 * np.log(time) + 5 * is_second_level


@pytest.fixture(scope="module")
def runs():
    rng = np.random.default_rng(0)
    speed, temp, time = qmc.Halton(3, rng=rng).random(31).T
    # The runs leave one corner empty.
    temp, time = 160 + 20 * temp, np.exp(4 * time * (0.15 + 0.85 * temp))
    catalyst = np.resize([*LEVELS, "C"], 31)
    table = pd.DataFrame({"speed": speed, TEMP: temp, "time": time, "catalyst": catalyst})
    table[YIELD] = compute_yield(temp, time, catalyst == LEVELS[1]) + rng.normal(0, 0.05, 31)
    return table.assign(cost=10 * speed - temp / 5 + rng.normal(0, 0.5, 31))


@pytest.fixture(scope="module")
def surface(runs):
    return jmvn.fit(runs, inputs=runs.columns[:4].tolist(), log=["time"])


@pytest.fixture(scope="module")
def blend():
    rng = np.random.default_rng(1)
    parts = 100 * np.vstack([np.eye(4), rng.dirichlet([1, 1, 1, 2], 26)])
    table = pd.DataFrame(parts, columns=PARTS)
    hardness = parts @ [-0.1, 0.3, 0.1, 0] + rng.normal(0, 0.02, 30)
    return jmvn.fit(table.assign(hardness=hardness), inputs=PARTS)


@pytest.fixture(scope="module")
def joint(runs):
    return jmvn.fit(runs[["speed", TEMP, "cost"]], inputs=[])


def get_subtitle(figure):
    return figure.artists[0].get_text().replace("\n", " ")


def get_contour_points(panel):
    """The level, x and y of each point on the labeled lines."""
    (lines,) = (each for each in panel.collections if getattr(each, "labelTexts", None))
    paths = zip(lines.levels, lines.get_paths(), strict=True)
    return np.array([(level, *point) for level, path in paths for point in _list_points(path)]).T


def _list_points(path):
    return path.vertices[path.codes != path.CLOSEPOLY]


def test_effects_are_sorted_capped_and_counted(surface):
    panel, _ = render_figure(plots.effects(surface, level=0.8)).axes
    table = surface.estimate_effects(targets=[YIELD], level=0.8)
    expected = table.iloc[np.argsort(-table["estimate"].abs())][:15]
    intervals, markers = panel.collections
    np.testing.assert_allclose(markers.get_offsets()[:, 0], expected["estimate"])
    limits = np.array(intervals.get_segments())[..., 0]
    np.testing.assert_allclose(limits, expected[["lower", "upper"]])
    is_hollow = (markers.get_facecolors() == 1).all(1)
    np.testing.assert_array_equal(is_hollow, limits.prod(1) <= 0)
    assert panel.get_title().endswith(f"the largest 15 of {len(table)}") and panel.yaxis_inverted()
    labels = [label.get_text() for label in panel.get_yticklabels()]
    assert len(set(labels)) == 15 and any(label.endswith("curvature") for label in labels[:4])


def test_a_joint_models_effects_are_partial_correlations(joint):
    (panel,) = render_figure(plots.effects(joint, targets=["cost"])).axes
    precision = np.linalg.inv(joint.read_rows().values.cov())
    expected = -precision[2, :2] / np.sqrt(precision[2, 2] * precision.diagonal()[:2])
    np.testing.assert_allclose(panel.collections[1].get_offsets()[:, 0], expected, atol=0.03)


def test_contour_follows_the_true_surface_over_the_most_important_inputs(runs, surface):
    figure = render_figure(plots.contour(surface))
    panel = figure.axes[0]
    assert panel.get_xlabel().startswith("temp") and panel.get_ylabel() == "time"
    assert panel.get_yscale() == "log"
    assert get_subtitle(figure) == f"held at speed = {runs['speed'].median():.6g}, catalyst = C"
    level, temp, time = get_contour_points(panel)
    assert np.quantile(abs(level - compute_yield(temp, time)), 0.9) < 0.25

    (overlay,) = (each for each in panel.collections if getattr(each, "hatches", ()) == ["///"])
    is_hatched = overlay.get_paths()[0].contains_points
    assert is_hatched([(161, runs["time"].max())]) and not is_hatched(runs[[TEMP, "time"]]).any()
    is_nearby = abs(runs["speed"] - runs["speed"].median()) <= 0.1 * np.ptp(runs["speed"])
    nearby = runs[is_nearby & (runs["catalyst"] == "C")]
    np.testing.assert_allclose(find_artist(panel, "runs").get_offsets(), nearby[[TEMP, "time"]])


def test_default_axes_depend_on_the_target(surface):
    panel = plots.contour(surface, y=TEMP, target="COST").axes[0]
    assert panel.get_xlabel() == "speed"


@pytest.mark.parametrize("spec", [{YIELD: (88, None)}, {YIELD: (80, None), "cost": (None, -29)}])
def test_region_lines_have_their_probability(surface, spec):
    given = {"catalyst": LEVELS[1], "speed": 0.5}
    figure = render_figure(plots.region(surface, spec, TEMP, "time", given=given))
    assert {"50%", "90%"} <= {text.get_text() for text in figure.axes[0].texts}
    points = get_contour_points(figure.axes[0])
    level, temp, time = points[:, :: len(points.T) // 14]
    queries = pd.DataFrame({TEMP: temp, "time": time, **given})
    np.testing.assert_allclose(surface.probability(spec, queries).value, level, atol=0.03)


def test_contour_and_region_of_a_joint_model(joint):
    points = get_contour_points(plots.contour(joint, "speed", TEMP).axes[0])
    level, speed, temp = points[:, :: len(points.T) // 200]
    medians = joint.predict({"speed": speed, TEMP: temp})["median"]
    np.testing.assert_allclose(medians, level, atol=1e-6)
    spec = {"cost": (-30, None)}
    points = get_contour_points(plots.region(joint, spec, "speed", TEMP).axes[0])
    level, speed, temp = points[:, :: len(points.T) // 14]
    probabilities = joint.probability(spec, {"speed": speed, TEMP: temp}).value
    np.testing.assert_allclose(probabilities, level, atol=0.005)


def test_two_parts_of_a_blend_are_drawn_on_a_triangle(blend):
    figure = render_figure(plots.contour(blend, "oil", "wax", given={"water": 20}))
    level, x, y = get_contour_points(figure.axes[0])
    oil = 80 * y / 0.75**0.5
    salt = 80 * x - oil / 2
    wax = 80 - oil - salt
    assert min(oil.min(), salt.min(), wax.min()) > -1e-6
    np.testing.assert_allclose(0.3 * wax + 0.1 * (salt - oil), level, atol=0.2)


def test_a_narrow_part_of_a_blend_goes_on_an_axis(blend):
    table = blend.read_rows().values.assign(salt=lambda rows: rows["salt"] / 100)
    table = table.assign(water=100 - table[PARTS[:3]].sum(axis=1))
    narrow = jmvn.fit(table, inputs=PARTS)
    with pytest.raises(jmvn.InputError, match="along a line"):
        plots.contour(narrow, "oil", "wax", given={"water": 20})
    assert plots.contour(narrow, "wax", given={"water": 20}).axes[0].get_ylabel() == "salt"


def test_the_other_parts_of_a_blend_share_its_remainder(blend):
    figure = render_figure(plots.prediction(blend, "wax", {"oil": 10}, span=(-5, 200)))
    wax, median = find_artist(figure.axes[0], "median").get_data()
    means = blend.read_rows().values[["salt", "water"]].mean()
    salt_fraction = means["salt"] / means.sum()
    assert (wax[0], wax[-1]) == (0, 90) and f"{salt_fraction:.0%} salt" in get_subtitle(figure)
    np.testing.assert_allclose(median, 0.3 * wax + 0.1 * salt_fraction * (90 - wax) - 1, atol=0.2)


def test_prediction_is_the_surfaces_curve(surface):
    panel, _ = render_figure(plots.prediction(surface, TEMP, {"time": 2})).axes
    temp, median = find_artist(panel, "median").get_data()
    np.testing.assert_allclose(median, compute_yield(temp, 2), atol=0.4)


def test_prediction_along_a_categorical_input(runs, surface):
    figure = plots.prediction(surface, "catalyst", {TEMP: 170, "time": 2}, targets=[YIELD])
    (panel,) = render_figure(figure).axes
    is_second = np.array(surface.categories["catalyst"]) == LEVELS[1]
    medians = find_artist(panel, "median").get_ydata()
    np.testing.assert_allclose(medians, compute_yield(170, 2, is_second), atol=0.2)
    lower, upper = np.array(find_artist(panel, "95% interval").get_segments())[..., 1].T
    assert ((lower < medians) & (medians < upper)).all()
    assert sum(len(each.get_offsets()) for each in panel.collections[1:]) == len(runs)


def test_pairs_of_a_surface_shows_its_draws(surface):
    figure = render_figure(plots.pairs(surface, columns=["speed", "cost"]))
    assert get_legend_texts(figure) == ["runs", "new runs"] and not figure.axes[1].lines
    runs, draws = (each.get_offsets() for each in figure.axes[1].collections)
    np.testing.assert_allclose(np.polyfit(*draws.T, 1), np.polyfit(*runs.T, 1), atol=0.5)


def test_a_surface_has_priors_on_its_outputs_only(surface):
    assert len(render_figure(plots.prior_posterior(surface)).axes) == len(surface.outputs)


def test_residuals_include_censored_cells():
    predictions = pd.DataFrame(
        {
            "row": [2, 3, 5],
            "target": YIELD,
            "median": [10.0, 20, 30],
            "lower": [8.0, 17, 29],
            "upper": [13.0, 21, 32],
            "observed": [11, 25, np.nan],
            "imputed": [np.nan, np.nan, 29.5],
            "covered": [True, False, True],
        }
    )
    left, right = render_figure(plots.residuals(jmvn.CrossValidation(predictions, 0.9))).axes
    for panel, x in (left, [10, 20, 30]), (right, [2, 3, 5]):
        labels = "covered", "missed", "covered, imputed"
        points = np.vstack([find_artist(panel, label).get_offsets() for label in labels])
        np.testing.assert_array_equal(points.T, [x, [1, 5, -0.5]])
    bars = sorted(bar.tolist() for bar in find_artist(right, "interval").get_segments())
    assert bars == [[[2, -2], [2, 3]], [[3, -3], [3, 1]], [[5, -1], [5, 2]]]


@pytest.mark.parametrize(
    ("name", "plot", "message"),
    [
        ("surface", lambda m: plots.contour(m, "catalyst"), "is categorical"),
        ("surface", lambda m: plots.contour(m, "cost"), "is an output"),
        ("surface", lambda m: plots.contour(m, "time", "TIME"), "are both"),
        ("surface", lambda m: plots.contour(m, target="time"), "cannot be a target"),
        ("surface", lambda m: plots.contour(m, given={"catalyst": "D"}), "has no level"),
        ("surface", lambda m: plots.contour(m, given={"time": 2, "speed": 1}), "plots.prediction"),
        ("surface", lambda m: plots.contour(m, "time", TEMP, given={"time": 2}), "also be given"),
        ("surface", lambda m: plots.region(m, {"cost": 3}, "time", TEMP), "one exact value"),
        ("surface", lambda m: plots.effects(m, targets=["time"]), "must be outputs"),
        ("surface", lambda m: plots.prediction(m, "cost"), "is an output"),
        ("surface", lambda m: plots.prediction(m, "catalyst", span=(0, 1)), "takes no span"),
        ("surface", lambda m: plots.pairs(m, columns=["catalyst"]), "is categorical"),
        ("surface", lambda m: plots.prior_posterior(m, columns=["time"]), "must be outputs"),
        ("surface", plots.traces, "no traces"),
        ("surface", plots.residuals, "CrossValidation"),
        ("joint", plots.contour, "name both x and y"),
        ("blend", lambda m: plots.contour(m, "oil", "wax", given={"salt": 101}), "sum to 101"),
        ("blend", lambda m: plots.contour(m, "oil", "wax", given={"salt": (1, 2)}), "not a range"),
        ("blend", lambda m: plots.prediction(m, "oil", dict.fromkeys(PARTS[1:], 9)), "vary freely"),
        ("blend", lambda m: plots.contour(m, given={"oil": 1, "wax": 1}), "vary independently"),
    ],
)
def test_bad_input_names_its_cause(request, name, plot, message):
    with pytest.raises(jmvn.InputError, match=message):
        plot(request.getfixturevalue(name))
