"""`sample`, `impute` and `membership`: the commands whose results are rows of a table."""

from pathlib import Path
from typing import Annotated

import typer
lazy import pandas as pd

from jmvn.cli.arguments import Conditions, Level, parse_assignments
from jmvn.cli.commands.queries import EXTRAPOLATED_NOTE, build_prediction_report
from jmvn.cli.output import Output, Report
from jmvn.cli.source import FILE_OPTIONS, Source
from jmvn.foundations.errors import InputError
lazy from jmvn.cli import text_format

OtherTable = Annotated[
    Path | None,
    typer.Argument(metavar="ROWS", help="The rows to process. By default, TABLE's own."),
]


def sample(
    source: Source,
    *,
    conditions: Conditions = None,
    count: Annotated[int, typer.Option("-n", metavar="N", help="How many rows.")] = 10,
    output: Output,
) -> None:
    """Draw new rows.

    Given a range of an output, the draws show which inputs go with it.

    ```
    jmvn sample runs.csv yield=90.. -n 1000 -o draws.csv
    ```
    """
    output.check_file(source)
    query = parse_assignments(conditions)
    model = source.get_model(allowed_options=["seed"])
    draws = model.sample(count, query, source.seed or 0)
    is_extrapolated = bool(query) and bool(model.extrapolated(query).any())
    output.write_report(
        Report(draws, text_format.format_rows, [EXTRAPOLATED_NOTE] * is_extrapolated)
    )


def impute(
    source: Source,
    *,
    rows: OtherTable = None,
    cells: Annotated[
        bool, typer.Option("--cells", help="List each missing cell with its uncertainty instead.")
    ] = False,
    level: Level = 0.95,
    count: Annotated[
        int | None,
        typer.Option("-n", metavar="N", help="Draw this many completed tables instead."),
    ] = None,
    output: Output,
) -> None:
    """Fill a table's missing values.

    ```
    jmvn impute runs.csv -o filled.csv
    jmvn impute runs.jmvn new.csv --cells
    ```
    """
    output.check_file(source, rows)
    if cells and count is not None:
        raise InputError("Choose --cells or -n, not both.")
    model = source.get_model(
        allowed_options=FILE_OPTIONS if count is None else [*FILE_OPTIONS, "seed"]
    )
    table = source.read_table(rows) if rows else source.read_own_rows(model)
    filled = model.impute(table, level=level)
    if cells:
        output.write_report(build_prediction_report(filled.cells, level))
    elif count is None:
        output.write_report(Report(filled.table, text_format.format_rows))
    else:
        tables = pd.concat(dict(enumerate(filled.draws(count, source.seed or 0), 1)))
        output.write_report(
            Report(prepend_index(tables.droplevel(1), "draw"), text_format.format_rows)
        )


def membership(source: Source, *, rows: OtherTable = None, output: Output) -> None:
    """Give each row's probability of belonging to each component.

    ```
    jmvn membership runs.csv --components 2
    ```
    """
    output.check_file(source, rows)
    table = source.read_table(rows) if rows else source.table
    model = source.get_model(allowed_options=FILE_OPTIONS)
    if model.inputs:
        raise InputError("A response surface has no components. Fit --components or --labels.")
    if model.components == 1:
        raise InputError("The model has one component. Fit more, with --components or --labels.")
    output.write_report(
        Report(prepend_index(model.membership(table), "row"), text_format.format_fractions)
    )


def prepend_index(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """Make the index the first column, under a name that no other column has."""
    while name in frame:
        name += "_"
    return frame.reset_index(names=name)
