"""`check` and `sensitivity`: checks on a model's results."""

import dataclasses
from collections.abc import Iterator
from typing import Annotated

import typer
lazy import pandas as pd

from jmvn.cli import phrases
from jmvn.cli.arguments import Conditions, Level, Targets, parse_assignments, parse_column_list
from jmvn.cli.commands.queries import build_prediction_report
from jmvn.cli.output import Output, Report
from jmvn.cli.source import Source
lazy from jmvn.cli import text_format


def check(
    source: Source,
    *,
    level: Level = 0.9,
    folds: Annotated[
        int | None,
        typer.Option(metavar="N", help="By default, each row of a small table in turn, or 5."),
    ] = None,
    cells: Annotated[
        bool, typer.Option("--cells", help="List each held-out prediction instead.")
    ] = False,
    output: Output,
) -> None:
    """Test a table's intervals on rows that are left out of the fit.

    Each cell is predicted from the rest of its row or, for a response surface, each output from
    the inputs alone. Coverage should be near the level.

    ```
    jmvn check runs.csv --log impurity
    ```
    """
    output.check_file(source)
    model = source.get_model()
    result = source.check_model(model, level=level, folds=folds)
    notes = phrases.describe_check(model, result)
    if cells:
        output.write_report(
            dataclasses.replace(build_prediction_report(result.predictions, level), notes=notes)
        )
    else:
        document = {"summary": result.summary, "level": level, "coverage": result.coverage}
        output.write_report(Report(result.summary, text_format.format_statistics, notes, document))


def sensitivity(
    source: Source, *, conditions: Conditions = None, targets: Targets = None, output: Output
) -> None:
    """Show how far the prior and single rows shift the results.

    The results are the columns' means or, with conditions, one prediction.

    ```
    jmvn sensitivity runs.csv temp=170 --prior yield=80+-1 --target yield
    ```
    """
    output.check_file(source)
    query = parse_assignments(conditions) or None
    model = source.get_model()
    result = model.sensitivity(query, targets=parse_column_list(targets, model.columns))
    shifts = result.prior.reset_index().melt("target", var_name="change", value_name="shift")
    if result.rows is not None:
        changes = result.rows.assign(change="without row " + result.rows["row"].astype(str))
        shifts = pd.concat([shifts, changes[shifts.columns]])
    frame = result.answers.reset_index().merge(shifts, on="target")

    def format_by_target(frame: pd.DataFrame) -> Iterator[str]:
        yield from text_format.format_estimates(result.answers.reset_index())
        yield from ("", "How far each answer moves, in its own standard deviations:")
        names = frame["target"].mask(frame["target"].duplicated())
        yield from text_format.format_fractions(
            frame[["change", "shift"]].set_index(names).reset_index()
        )

    notes = result.conflicts or ["The prior and the data do not conflict."]
    output.write_report(
        Report(frame, format_by_target, notes, {"shifts": frame, "conflicts": result.conflicts})
    )
