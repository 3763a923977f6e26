"""`effects`, `optimize` and `suggest`: what matters, what is best, and what to run next."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
lazy import pandas as pd

from jmvn.cli import phrases
from jmvn.cli.arguments import Conditions, Level, Targets, parse_assignments, parse_column_list
from jmvn.cli.commands.rows import prepend_index
from jmvn.cli.goal import Goal
from jmvn.cli.output import Output, Report
from jmvn.cli.source import FILE_OPTIONS, Source
from jmvn.foundations.errors import InputError
lazy from jmvn.cli import text_format
lazy from jmvn.table.queries.optimization import Optimum

_PREDICTION_FIELDS = "mean", "sd", "median", "lower", "upper"


def effects(
    source: Source, *, targets: Targets = None, level: Level = 0.95, output: Output
) -> None:
    """Estimate how each input changes each output.

    A response surface gives main effects, curvature and interactions, the most important first.
    A joint model gives slopes and partial correlations.

    ```
    jmvn effects runs.csv --inputs temp,time,catalyst --target yield
    ```
    """
    output.check_file(source)
    model = source.get_model()
    frame = model.estimate_effects(targets=parse_column_list(targets, model.columns), level=level)

    def format_with_definitions(frame: pd.DataFrame) -> Iterator[str]:
        yield from text_format.format_effects(frame)
        yield phrases.describe_interval(level)
        yield from phrases.define_effects(frame)

    output.write_report(Report(frame, format_with_definitions))


def optimize(
    source: Source,
    *,
    conditions: Conditions = None,
    goal: Goal,
    level: Level = 0.95,
    output: Output,
) -> None:
    """Find the settings that give the best output, or are most likely to meet a specification.

    Without --over, a response surface sets every input that is not given or a block.

    ```
    jmvn optimize runs.csv --maximize yield --spec impurity=..0.5
    jmvn optimize runs.csv --spec yield=90.. --over temp=160..180 --over catalyst=A,B
    ```
    """
    output.check_file(source)
    if not goal.is_stated:
        raise InputError("optimize needs a goal. Give --maximize, --minimize or --spec.")
    query, model = parse_assignments(conditions), source.get_model()
    optimum = model.optimize(given=query, level=level, **goal.build_arguments(model))

    def format_optimum(frame: pd.DataFrame) -> Iterator[str]:
        settings = text_format.round_settings(optimum.settings, model.data_range)
        yield from text_format.format_statistics(
            pd.DataFrame(settings.items(), columns=["setting", "value"])
        )
        yield ""
        yield from text_format.format_estimates(optimum.predictions)
        yield phrases.describe_interval(level)
        if optimum.probability is not None:
            yield from ("", "To meet the specification:")
            yield from text_format.format_probabilities(frame[["probability", "error"]].head(1))

    notes = phrases.warn_of_bounds(model, optimum)
    notes += [phrases.warn_of_extrapolation("best")] * optimum.extrapolated
    notes += phrases.describe_averaging(model, optimum, query)
    output.write_report(Report(_tabulate_optimum(optimum), format_optimum, notes))


def suggest(
    source: Source,
    *,
    count: Annotated[int, typer.Option("-n", "--count", metavar="N", help="How many runs.")] = 4,
    goal: Goal,
    candidates: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A table of the only settings that may be chosen."),
    ] = None,
    output: Output,
) -> None:
    """Choose the next runs: those likely to improve on the best or, with no goal, to teach most.

    As CSV, the result is a run sheet. Fill in its outputs, and give it to `jmvn update`.

    ```
    jmvn suggest runs.csv -n 4 --maximize yield --over catalyst=A,B -o next.csv
    ```
    """
    output.check_file(source, candidates)
    table = source.read_table(candidates) if candidates else None
    model = source.get_model(allowed_options=FILE_OPTIONS if candidates else [])
    parse_goal = goal.build_optional_arguments if candidates else goal.build_arguments
    runs = model.suggest_runs(count, candidates=table, **parse_goal(model))
    unset = [name for name in (*model.blocks, *model.outputs) if name not in runs]
    sheet = runs.reindex(columns=[*runs, *unset])
    if candidates:
        sheet = prepend_index(sheet, "candidate_row")
    output.write_report(
        Report(
            sheet,
            lambda sheet: [
                *text_format.format_runs(sheet.drop(columns=unset)),
                "The most valuable run is first. For a sheet to fill in, give -o FILE.csv.",
            ],
        )
    )


def _tabulate_optimum(optimum: Optimum) -> pd.DataFrame:
    """A row for each setting, which repeats the results that all of them share."""
    probability = optimum.probability
    columns = {
        "setting": list(optimum.settings),
        "value": list(optimum.settings.values()),
        "probability": math.nan if probability is None else probability.value,
        "error": math.nan if probability is None else probability.error,
        "extrapolated": optimum.extrapolated,
        "at_bound": [name in optimum.at_bounds for name in optimum.settings],
    }
    for prediction in optimum.predictions.to_dict("records"):
        columns |= {f"{prediction['target']}_{key}": prediction[key] for key in _PREDICTION_FIELDS}
    return pd.DataFrame(columns)
