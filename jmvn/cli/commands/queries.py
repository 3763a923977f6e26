"""`predict` and `probability`."""

from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd

from jmvn.cli import phrases
from jmvn.cli.arguments import Conditions, Level, Targets, parse_assignments, parse_column_list
from jmvn.cli.output import Output, Report
from jmvn.cli.source import FILE_OPTIONS, Source
from jmvn.foundations.errors import InputError
lazy from jmvn.cli import text_format
lazy from jmvn.table.model import Model

EXTRAPOLATED_NOTE = (
    "Extrapolated: what is given lies far from the data, where the model may not hold."
)
_MULTIMODAL_NOTE = (
    "More than one mode: the likely values are near these, and the mean may lie between."
)

Given = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A table with a query in each row.")
]
Spec = Annotated[
    list[str],
    typer.Option(metavar="NAME=RANGE", help="A range to meet, as `yield=90..`; repeat for more."),
]


def predict(
    source: Source,
    *,
    conditions: Conditions = None,
    given: Given = None,
    targets: Targets = None,
    level: Level = 0.95,
    output: Output,
) -> None:
    """Predict columns of a new row from the others.

    ```
    jmvn predict runs.csv temp=170 time=6
    jmvn predict runs.jmvn --given plans.csv --target yield -o predictions.csv
    ```
    """
    output.check_file(source, given)
    model, queries = _read_model_and_queries(source, conditions, given)
    frame = model.predict(queries, targets=parse_column_list(targets, model.columns), level=level)
    output.write_report(
        build_prediction_report(frame if given else frame.drop(columns="row"), level)
    )


def probability(
    source: Source,
    *,
    conditions: Conditions = None,
    spec: Spec,
    given: Given = None,
    output: Output,
) -> None:
    """Give the probability that a new row meets a specification.

    It includes the parameters' uncertainty. The error is that of the numerical integration.

    ```
    jmvn probability runs.csv temp=170 --spec yield=90.. --spec impurity=..0.5
    ```
    """
    output.check_file(source, given)
    spec_ranges = parse_assignments(spec, "yield=90..")
    model, queries = _read_model_and_queries(source, conditions, given)
    estimate = model.probability(spec_ranges, queries)
    frame = model.extrapolated(queries).reset_index()
    frame.insert(1, "probability", estimate.value)
    frame.insert(2, "error", estimate.error)
    output.write_report(_build_probability_report(frame if given else frame.drop(columns="row")))


def build_prediction_report(frame: pd.DataFrame, level: float) -> Report:
    """Report a result of `Model.predict`, with notes on extrapolation and multiple modes."""

    def format_with_level(frame: pd.DataFrame) -> list[str]:
        return [*text_format.format_estimates(frame), phrases.describe_interval(level)]

    notes = [EXTRAPOLATED_NOTE] * bool(frame["extrapolated"].any())
    notes += [_MULTIMODAL_NOTE] * any(len(modes) > 1 for modes in frame.get("modes", ()))
    return Report(frame, format_with_level, notes)


def _read_model_and_queries(
    source: Source, conditions: list[str] | None, given: Path | None
) -> tuple[Model, Any]:
    if given and conditions:
        raise InputError("Give conditions or --given, not both. Add them to the file as columns.")
    queries = source.read_table(given) if given else parse_assignments(conditions)
    return source.get_model(allowed_options=FILE_OPTIONS if given else []), queries


def _build_probability_report(frame: pd.DataFrame) -> Report:
    notes = [EXTRAPOLATED_NOTE] * bool(frame["extrapolated"].any())
    return Report(frame, text_format.format_probabilities, notes)
