"""A report's text and figures, section by section."""

import math
from collections.abc import Iterator, Mapping, Sequence
from string.templatelib import Template

import pandas as pd
from scipy import stats

from jmvn import __version__, plots
from jmvn.cli import phrases
from jmvn.cli.goal import Goal
from jmvn.cli.page import tables
from jmvn.cli.page.analysis import Analysis
from jmvn.cli.page.markup import (
    build_document,
    build_list,
    build_paragraph,
    build_section,
    build_table,
    embed_figure,
)
from jmvn.cli.text_format import round_settings
from jmvn.io.cell_parser import parse_condition
from jmvn.table.cross_validation import CrossValidation
from jmvn.table.model import Model
from jmvn.table.queries.optimization import Optimum

_MAX_EFFECTS = 10
_MAX_LEADING_EFFECTS = 3
_MIN_IMPORTANCE = 0.01  # of a listed effect that may be zero
_MIN_USEFUL_R2 = 0.3
_UNDERCOVERAGE_P_VALUE = 0.01


def build_page(file_name: str, analysis: Analysis, notices: Sequence[str]) -> Template:
    """The page. `notices` is read last, so that it may grow as the figures are drawn."""
    sections = {
        "Summary": _summarize_findings(analysis),
        "Best settings": _describe_optimum(analysis),
        "Highest and lowest settings": _describe_extremes(analysis),
        "Next runs": _describe_next_runs(analysis),
        "Effects": _describe_effects(analysis),
        "Check of the predictions": _describe_check(analysis),
        "Data and model": _describe_fit(analysis, notices),
    }
    title = f"Analysis of {file_name}"
    subtitle = f"{phrases.describe_fit(analysis.model)[0]} Written by jmvn {__version__}."
    body = [t"<h1>{title}</h1>\n", build_paragraph(subtitle, style="aside")]
    for heading, blocks in sections.items():
        if content := list(blocks):
            body.append(build_section(heading, content))
    return build_document(title, body)


def _summarize_findings(analysis: Analysis) -> Iterator[Template]:
    model, findings = analysis.model, list[object]()
    if optimum := analysis.optimum:
        settings = round_settings(optimum.settings, model.data_range)
        text = ", ".join(f"{name} = {value}" for name, value in settings.items())
        outcomes = [
            _state_prediction(optimum, name, analysis.level)
            for name in analysis.targets[:1]
            if name in optimum.predictions["target"].tolist()
        ]
        outcomes += _state_probability(optimum)
        findings.append(
            t"To {_state_goal(analysis.goal)}, set <strong>{text}</strong>. {' '.join(outcomes)}"
        )
    if isinstance(analysis.effects, dict) and model.components == 1:
        findings += [_state_leading_effects(*item) for item in analysis.effects.items()]
    if isinstance(check := analysis.check, CrossValidation):
        scores = check.summary.set_index("target")["r2"]
        text = phrases.join_names(
            f"{scores[name]:z.2f} for {name}" for name in analysis.targets if name in scores
        )
        findings.append(f"On rows left out of the fit, R² is {text}.")
    if findings:
        yield build_list(findings)
    cautions = [phrases.warn_of_extrapolation("best")] if optimum and optimum.extrapolated else []
    if cautions := cautions + _list_check_cautions(analysis):
        yield build_paragraph(*cautions, style="caution")


def _describe_optimum(analysis: Analysis) -> Iterator[Template]:
    if (optimum := analysis.optimum) is None:
        return
    model, goal = analysis.model, analysis.goal
    yield build_paragraph(f"The goal is to {_state_goal(goal)}.", *_state_probability(optimum))
    yield from _describe_settings(model, {"Best": optimum})
    yield tables.tabulate_predictions(optimum.predictions, analysis.level)
    yield build_paragraph("Each interval is for the result of one new run.", style="aside")
    if goal.objective is not None:
        yield from _draw_response(analysis, goal.objective, optimum)
    if goal.spec and (axes := _choose_axes(analysis, analysis.targets[0], optimum))[1:]:
        yield embed_figure(
            plots.region(model, goal.parse_spec(), *axes, given=_fix_others(model, optimum, axes)),
            f"The probability of meeting the specification, against {phrases.join_names(axes)}.",
        )


def _describe_extremes(analysis: Analysis) -> Iterator[Template]:
    for name, (highest, lowest) in analysis.extremes.items():
        yield t"<h3>{name}</h3>\n"
        yield build_paragraph(
            f"At its highest, {_state_value(highest, name, analysis.level)}.",
            f"At its lowest, {_state_value(lowest, name, analysis.level)}.",
        )
        yield from _describe_settings(analysis.model, {"Highest": highest, "Lowest": lowest})
        yield from _draw_response(analysis, name, highest)


def _describe_next_runs(analysis: Analysis) -> Iterator[Template]:
    if isinstance(runs := analysis.next_runs, str):
        yield build_paragraph("No runs could be suggested.", runs)
    elif runs is not None:
        yield build_paragraph(
            "These runs weigh a good predicted result against what is still unknown.",
            "The most valuable is first.",
        )
        yield tables.tabulate_runs(runs)


def _describe_effects(analysis: Analysis) -> Iterator[Template]:
    if isinstance(analysis.effects, str):
        yield build_paragraph("No effects could be estimated.", analysis.effects)
        return
    model, shown = analysis.model, []
    yield build_paragraph("An estimate is in bold if its interval excludes zero.")
    for name, effects in analysis.effects.items():
        ranked = tables.rank_effects(effects)
        is_notable = ranked["is_resolved"] | (ranked.get("importance", 1) >= _MIN_IMPORTANCE)
        is_notable.iloc[:_MAX_LEADING_EFFECTS] = True
        shown.append(ranked[is_notable].head(_MAX_EFFECTS * model.components))
        yield t"<h3>{effects['target'].iloc[0]}</h3>\n"
        yield tables.tabulate_effects(shown[-1], analysis.level)
        if omitted_count := len(ranked) - len(shown[-1]):
            yield build_paragraph(f"Smaller terms not listed: {omitted_count:,}.", style="aside")
        if model.inputs:
            figure = plots.effects(model, targets=[name], level=analysis.level)
            yield embed_figure(figure, f"The effects on {name}, with their intervals.")
    yield build_paragraph(*phrases.define_effects(pd.concat(shown)), style="aside")


def _describe_check(analysis: Analysis) -> Iterator[Template]:
    if isinstance(check := analysis.check, str):
        yield build_paragraph("The predictions could not be checked.", check)
        return
    yield build_paragraph(
        "Each row was left out, and predicted by a model of other rows.",
        *["Each value is predicted from the rest of its row."] * (not analysis.model.inputs),
        *phrases.describe_check(analysis.model, check),
    )
    yield tables.tabulate_check(check)
    yield build_paragraph(
        "The typical error is the root mean square.",
        "R² is 1 for perfect predictions, and 0 for ones no better than the mean.",
        style="aside",
    )
    for name in analysis.targets:
        if name in check.summary["target"].tolist():
            cells = check.predictions[check.predictions["target"] == name]
            figure = plots.predicted_observed(CrossValidation(cells, check.level))
            yield embed_figure(figure, f"Predicted against observed {name}, for left-out rows.")


def _describe_fit(analysis: Analysis, notices: Sequence[str]) -> Iterator[Template]:
    model = analysis.model
    yield build_paragraph(*phrases.describe_fit(model))
    if model.inputs:
        yield build_table(phrases.describe_inputs(model).rename(columns=str.capitalize))
    yield tables.tabulate_summary(model)
    if not model.inputs:
        yield embed_figure(
            plots.pairs(model, columns=analysis.targets),
            "The fitted model of each pair of columns.",
        )
    if model.set_aside:
        names = (f"{name} ({reason})" for name, reason in model.set_aside.items())
        yield build_paragraph(f"Not modeled: {phrases.join_names(names)}.")
    if notices:
        yield t"<h3>Notices</h3>\n{build_list(notices)}"


def _describe_settings(model: Model, optima: Mapping[str, Optimum]) -> Iterator[Template]:
    yield tables.tabulate_settings(model, optima)
    notes = phrases.describe_averaging(model, next(iter(optima.values())))
    if any(phrases.list_binding_bounds(model, optimum) for optimum in optima.values()):
        notes.insert(0, "* At a bound of the range searched. A better setting may lie beyond it.")
    yield build_paragraph(*notes, style="aside")
    if distant := [name.lower() for name, optimum in optima.items() if optimum.extrapolated]:
        yield build_paragraph(phrases.warn_of_extrapolation(*distant), style="caution")


def _draw_response(analysis: Analysis, target: str, optimum: Optimum) -> Iterator[Template]:
    """The target against its one or two leading numeric inputs, through the optimum."""
    if not (axes := _choose_axes(analysis, target, optimum)):
        return
    model = analysis.model
    given = _fix_others(model, optimum, axes)
    if len(axes) == 1:
        figure = plots.prediction(model, axes[0], given, targets=[target], level=analysis.level)
    else:
        figure = plots.contour(model, *axes, target=target, given=given)
    yield embed_figure(figure, f"Predicted {target} against {phrases.join_names(axes)}.")


def _choose_axes(analysis: Analysis, target: str, optimum: Optimum) -> list[str]:
    """Up to two numeric settings, by importance. A joint model's optimum has no figure."""
    model = analysis.model
    if not model.inputs or isinstance(analysis.effects, str):
        return []
    target = model.columns[model.get_column_index(target)]
    effects = analysis.effects.get(target, analysis.effects[analysis.targets[0]])
    importance = effects.groupby("input")["importance"].sum()
    names = [name for name in optimum.settings if name in model.data_range and name in importance]
    names.sort(key=importance.get, reverse=True)
    # The other parts of a blend determine its last one.
    last_parts = [name for parts in model.blends for name in [n for n in names if n in parts][-1:]]
    return [name for name in names if name not in last_parts][:2]


def _fix_others(model: Model, optimum: Optimum, axes: Sequence[str]) -> dict[str, float | str]:
    """The settings that are not `axes`, less the largest part of a blend that has an axis.

    There are none if the optimum is extrapolated, so that a figure stays near the runs.
    """
    if optimum.extrapolated:
        return {}
    given = {name: value for name, value in optimum.settings.items() if name not in axes}
    for parts in model.blends:
        if set(parts) & set(axes):
            del given[max((name for name in parts if name in given), key=given.__getitem__)]
    return given


def _list_check_cautions(analysis: Analysis) -> list[str]:
    if isinstance(check := analysis.check, str):
        return ["The predictions could not be checked."]
    cautions, summary = [], check.summary
    is_poor = (summary["r2"] < _MIN_USEFUL_R2) & summary["target"].isin(analysis.targets)
    if is_poor.any():
        names = phrases.join_names(summary["target"][is_poor])
        cautions.append(f"Little of the variation in {names} is predictable from these data.")
    covered = check.predictions["covered"]
    if stats.binom.cdf(covered.sum(), len(covered), check.level) < _UNDERCOVERAGE_P_VALUE:
        cautions.append("The intervals miss left-out values more often than they should.")
    return cautions


def _state_goal(goal: Goal) -> str:
    limits = []
    for name, condition in goal.parse_spec().items():
        match parse_condition(condition, name):
            case low, math.inf:
                limits.append(f"{name} at least {low:.15g}")
            case low, high if low == -math.inf:
                limits.append(f"{name} at most {high:.15g}")
            case low, high:
                limits.append(f"{name} from {low:.15g} to {high:.15g}")
    if goal.objective is None:
        return f"keep {phrases.join_names(limits)}"
    objective = f"{'maximize' if goal.minimize is None else 'minimize'} {goal.objective}"
    return f"{objective} with {phrases.join_names(limits)}" if limits else objective


def _state_value(optimum: Optimum, name: str, level: float) -> str:
    value, interval = tables.format_prediction(optimum.predictions.set_index("target").loc[name])
    return f"{name} is predicted to be {value} ({100 * level:g}% interval {interval})"


def _state_prediction(optimum: Optimum, name: str, level: float) -> str:
    return f"There, {_state_value(optimum, name, level)}."


def _state_probability(optimum: Optimum) -> list[str]:
    if optimum.probability is None:
        return []
    percent = tables.format_percent(float(optimum.probability.value))
    return [f"The probability that a new run meets the specification is {percent}."]


def _state_leading_effects(name: str, effects: pd.DataFrame) -> str:
    ranked = tables.rank_effects(effects)
    resolved = ranked[ranked["is_resolved"]]
    if resolved.empty:
        return f"No effect on {name} is clearly different from zero."
    is_interaction = resolved["effect"] == "interaction"
    terms = resolved["input"].mask(is_interaction, "the " + resolved["input"] + " interaction")
    verb = "depends most on" if "importance" in effects else "is most closely related to"
    return f"{name} {verb} {phrases.join_names(terms.unique()[:_MAX_LEADING_EFFECTS])}."
