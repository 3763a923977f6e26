"""The results that a report shows."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from jmvn.cli.arguments import parse_column_list
from jmvn.cli.goal import Goal
from jmvn.cli.source import Source
from jmvn.foundations.errors import InputError
from jmvn.foundations.notices import emit_warning
from jmvn.table.cross_validation import CrossValidation
from jmvn.table.model import Model
from jmvn.table.queries.optimization import Optimum

_MAX_TARGETS = 4


@dataclass(frozen=True)
class Analysis:
    """A model and its results. A string in place of a result says why there is none.

    Attributes:
        targets: the outputs whose effects are shown.
        effects: by target, as from `Model.estimate_effects`.
        optimum: the best settings for `goal`, if it is stated.
        extremes: if it is not, each target's highest and lowest settings on a response surface.
        next_runs: for `goal`, if it is stated.
    """

    model: Model
    goal: Goal
    level: float
    targets: list[str]
    check: CrossValidation | str
    effects: dict[str, pd.DataFrame] | str
    optimum: Optimum | None
    extremes: dict[str, tuple[Optimum, Optimum]]
    next_runs: pd.DataFrame | str | None


def analyze_source(
    source: Source, goal: Goal, requested: list[str] | None, level: float, run_count: int
) -> Analysis:
    model = source.get_model()
    targets = _select_targets(model, goal, requested)
    optimum, extremes = None, {}
    next_runs: pd.DataFrame | str | None = None
    if goal.is_stated:
        arguments = _build_search_arguments(model, goal)
        optimum = model.optimize(**arguments, level=level)
        try:
            next_runs = model.suggest_runs(run_count, **arguments)
        except InputError as error:
            next_runs = str(error)
    elif model.inputs or goal.over:
        over = _build_search_arguments(model, goal)["over"]
        settings = {model.get_column_index(name) for name in over}
        extremes = {
            name: (
                model.optimize(over=over, maximize=name, level=level),
                model.optimize(over=over, minimize=name, level=level),
            )
            for name in targets
            if model.get_column_index(name) not in settings
        }
    effects = _estimate_effects(model, targets, level)
    check = _check_model(source, model)
    return Analysis(model, goal, level, targets, check, effects, optimum, extremes, next_runs)


def _select_targets(model: Model, goal: Goal, requested: list[str] | None) -> list[str]:
    """The requested outputs or, by default, the first few, starting with those of the goal."""
    names = parse_column_list(requested, model.columns)
    if is_default := names is None:
        names = [*filter(None, [goal.objective]), *goal.parse_spec(), *model.outputs]
    targets = [*dict.fromkeys(model.columns[model.get_column_index(name)] for name in names or ())]
    if is_default and len(targets) > _MAX_TARGETS:
        emit_warning(
            f"The report details {_MAX_TARGETS} of {len(targets):,} columns. Choose others with "
            "--target."
        )
        return targets[:_MAX_TARGETS]
    return targets


def _build_search_arguments(model: Model, goal: Goal) -> dict[str, Any]:
    """The goal, over every input that can be set: `--over` only limits a surface's inputs."""
    arguments = goal.build_arguments(model)
    stated = arguments["over"] or {}
    ranges = {model.columns[model.get_column_index(name)]: each for name, each in stated.items()}
    settable = [name for name in model.inputs if name not in model.blocks]
    return arguments | {"over": dict.fromkeys(settable) | ranges}


def _estimate_effects(
    model: Model, targets: list[str], level: float
) -> dict[str, pd.DataFrame] | str:
    if len(model.columns) == 1:
        return "The model has only one column."
    groups = model.estimate_effects(targets=targets, level=level).groupby("target", sort=False)
    return {name: group for name, (_, group) in zip(targets, groups, strict=True)}


def _check_model(source: Source, model: Model) -> CrossValidation | str:
    if source.is_saved and not model.inputs:
        return "A joint model is checked on its table, and this report is of a saved model."
    try:
        return source.check_model(model)
    except InputError as error:
        return str(error)
