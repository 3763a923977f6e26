"""A report's tables, with each number rounded by its uncertainty."""

from collections.abc import Mapping
from string.templatelib import Template
from typing import Any

import pandas as pd

from jmvn.cli.page.markup import build_table
from jmvn.cli.phrases import list_binding_bounds
from jmvn.cli.text_format import format_number, round_settings, sort_effects
from jmvn.table.cross_validation import CrossValidation
from jmvn.table.model import Model
from jmvn.table.queries.optimization import Optimum


def format_estimate(value: float, lower: float, upper: float, scale: float) -> tuple[str, str]:
    """An estimate and its interval, to two digits of `scale`.

    >>> format_estimate(84.512, 82.871, 86.153, 1.6)
    ('84.5', '82.9 to 86.2')
    """
    texts = [format_number(each, 10 * scale).replace("-", "−") for each in (value, lower, upper)]
    return texts[0], f"{texts[1]} to {texts[2]}"


def format_prediction(record: Mapping[str, Any]) -> tuple[str, str]:
    median, lower, upper = record["median"], record["lower"], record["upper"]
    return format_estimate(median, lower, upper, min(median - lower, upper - median))


def rank_effects(effects: pd.DataFrame) -> pd.DataFrame:
    """One target's effects by importance or, for a joint model, its slopes by partial correlation.

    This adds the `scale` to round each by, and `is_resolved`: whether its rounded interval excludes
    zero. A surface's posterior can have a spike at zero, which an interval ends just short of.
    """
    scales = (effects["upper"] - effects["lower"]) / 2
    if "importance" in effects:
        ranked = sort_effects(effects).assign(scale=scales.max())
    else:
        strengths = effects["estimate"][effects["effect"] == "partial correlation"].abs()
        slopes = effects.assign(scale=scales)[effects["effect"] == "slope"]
        ranked = slopes.iloc[(-strengths).argsort(kind="stable")]
    lower, upper = (
        ranked[end].combine(10 * ranked["scale"], format_number).astype(float)
        for end in ("lower", "upper")
    )
    return ranked.assign(is_resolved=(lower > 0) | (upper < 0))


def format_percent(fraction: float) -> str:
    """A whole percentage, which never rounds to 0 or 100.

    >>> format_percent(0.998), format_percent(0.5), format_percent(1e-9)
    ('> 99%', '50%', '< 1%')
    """
    return "< 1%" if fraction < 0.01 else "> 99%" if fraction > 0.99 else f"{fraction:.0%}"


def tabulate_summary(model: Model) -> Template:
    """The mean and standard deviation of each output, in each component."""
    summary = model.summary()
    if model.inputs:
        summary = summary[[name in model.outputs for name in model.data_range]]
    columns = {}
    if "component" in summary:
        columns = {
            "Component": summary["component"],
            "Weight": summary["weight"].map(format_percent),
        }
    columns["Output" if model.inputs else "Column"] = summary["column"]
    for heading, name in ("Mean", "mean"), ("Standard deviation", "sd"):
        columns[heading] = summary[name].combine(10 * summary["sd"], format_number)
    return build_table(pd.DataFrame(columns), ["Weight", "Mean", "Standard deviation"])


def tabulate_check(check: CrossValidation) -> Template:
    summary = check.summary
    columns = {
        "Predicted": summary["target"],
        "Values": summary["cells"],
        "Within interval": summary["coverage"].map("{:.0%}".format),
        "Typical error": summary["rmse"].combine(10 * summary["rmse"], format_number),
        "R²": summary["r2"].map("{:z.2f}".format),
    }
    return build_table(pd.DataFrame(columns), list(columns)[1:])


def tabulate_effects(effects: pd.DataFrame, level: float) -> Template:
    """Some rows of `rank_effects`."""
    rows = []
    for effect in effects.to_dict("records"):
        estimate, interval = format_estimate(
            effect["estimate"], effect["lower"], effect["upper"], effect["scale"]
        )
        # The spaces around an arrow do not break.
        change = effect.get("change", "").replace(" → ", "\N{NBSP}→\N{NBSP}")
        detail = [] if effect["effect"] in ("main", "slope") else [effect["effect"]]
        row = {"Component": effect["component"]} if "component" in effect else {}
        row["Term"] = t"{effect['input']} <small>{': '.join([*detail, change])}</small>"
        row["Slope" if effect["effect"] == "slope" else "Effect"] = (
            t"<strong>{estimate}</strong>" if effect["is_resolved"] else estimate
        )
        row[_name_interval(level)] = interval
        if "importance" in effect:
            row["Importance"] = format_percent(effect["importance"])
        rows.append(row)
    return build_table(pd.DataFrame(rows), ["Effect", "Slope", _name_interval(level), "Importance"])


def tabulate_settings(model: Model, optima: Mapping[str, Optimum]) -> Template:
    """A row for each setting, and a column for each of `optima`."""
    columns = {
        heading: {
            name: text + " *" * (name in list_binding_bounds(model, optimum))
            for name, text in round_settings(optimum.settings, model.data_range).items()
        }
        for heading, optimum in optima.items()
    }
    return build_table(pd.DataFrame(columns).reset_index(names="Input"))


def tabulate_predictions(predictions: pd.DataFrame, level: float) -> Template:
    rows = [(each["target"], *format_prediction(each)) for each in predictions.to_dict("records")]
    headings = ["Output", "Predicted", _name_interval(level)]
    return build_table(pd.DataFrame(rows, columns=headings), headings[1:])


def tabulate_runs(runs: pd.DataFrame) -> Template:
    cells = runs.map(lambda cell: cell if isinstance(cell, str) else f"{cell:z.15g}")
    cells.insert(0, "Run", range(1, len(runs) + 1), allow_duplicates=True)
    return build_table(cells, list(runs.select_dtypes("number")))


def _name_interval(level: float) -> str:
    return f"{100 * level:g}% interval"
