"""A command's first argument: a table and how to fit it, or a saved model."""

import dataclasses
import functools
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd

from jmvn.cli.arguments import parse_assignments, parse_column_list
from jmvn.foundations.errors import InputError
from jmvn.io.column_names import quote_text
lazy from jmvn.io.raw_table import RawTable
lazy from jmvn.io.sources import open_table
lazy from jmvn.table.cross_validation import CrossValidation, cross_validate
lazy from jmvn.table.fitting.fit import fit
lazy from jmvn.table.model import Model, is_saved_model, load

FILE_OPTIONS = ("decimal", "encoding", "sheet", "lines")
_FIT_PANEL = "Fitting a table"


def _create_fit_option(metavar: str, help_text: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text, rich_help_panel=_FIT_PANEL)


@dataclass(frozen=True)
class Source:
    path: Annotated[
        Path,
        typer.Argument(metavar="TABLE|MODEL", help="A CSV, TSV or xlsx file, or a saved model."),
    ]
    columns: Annotated[
        list[str] | None,
        _create_fit_option(
            "NAMES", "The columns to model, as `a,b,c`. By default, every numeric one."
        ),
    ] = None
    inputs: Annotated[
        list[str] | None,
        _create_fit_option(
            "NAMES", "The columns that were set, for a response surface. A design's are detected."
        ),
    ] = None
    categorical: Annotated[
        list[str] | None, _create_fit_option("NAMES", "Inputs whose numbers are only codes.")
    ] = None
    joint: Annotated[
        bool | None,
        typer.Option(
            "--joint",
            help="Fit a joint model, with no inputs, even to a design.",
            rich_help_panel=_FIT_PANEL,
        ),
    ] = None
    prior: Annotated[
        list[str] | None,
        _create_fit_option(
            "PRIOR", "Of a mean, as `yield=80+-1`; repeat for more. Or an earlier model."
        ),
    ] = None
    components: Annotated[
        str | None,
        _create_fit_option("N|auto", "How many Gaussians. By default, one for each label, or 1."),
    ] = None
    labels: Annotated[
        str | None, _create_fit_option("NAME", "The column with each row's group.")
    ] = None
    weights: Annotated[
        str | None, _create_fit_option("NAME", "The column with how many times each row counts.")
    ] = None
    log: Annotated[
        list[str] | None,
        _create_fit_option("NAMES", "Columns to model on a log scale, to stay positive."),
    ] = None
    seed: Annotated[int | None, _create_fit_option("N", "The random seed. By default, 0.")] = None
    decimal: Annotated[
        str | None,
        _create_fit_option(".|,", "The decimal mark, where a file could be read either way."),
    ] = None
    encoding: Annotated[
        str | None, _create_fit_option("NAME", "Of a text file. By default, it is detected.")
    ] = None
    sheet: Annotated[
        str | None, _create_fit_option("NAME", "Of a workbook. By default, the first with a table.")
    ] = None
    lines: Annotated[
        str | None, _create_fit_option("RANGE", "The table's lines in its file, as `7..12`.")
    ] = None

    @functools.cached_property
    def is_saved(self) -> bool:
        return is_saved_model(self.path)

    @functools.cached_property
    def table(self) -> RawTable:
        return self.read_table(self.path)

    @property
    def files(self) -> list[Path]:
        """The input files, which no output may replace."""
        return [self.path, *map(Path, self.prior or ())]

    def read_table(self, path: Path) -> RawTable:
        """Open the table at `path` with this source's options for files."""
        if is_saved_model(path):
            raise InputError(
                f"{quote_text(path, 200)} is a saved model, but this needs rows. Give a table."
            )
        # A sheet and a range of lines describe one file: the first table that the command reads.
        sheet, lines = (
            (self.sheet, self.lines) if self.is_saved or path == self.path else (None, None)
        )
        return open_table(path, self.decimal, encoding=self.encoding, sheet=sheet, lines=lines)

    def get_model(self, allowed_options: Collection[str] = ()) -> Model:
        """Fit or load. With a saved model, fit options are errors unless in `allowed_options`."""
        if not self.is_saved:
            return fit(self.table, **self.get_fit_options())
        for option in dataclasses.fields(self)[1:]:
            if getattr(self, option.name) is not None and option.name not in allowed_options:
                raise InputError(
                    f"--{option.name} is for fitting a table, but {quote_text(self.path, 200)} "
                    "is a saved model. Leave it out, or give the table."
                )
        return load(self.path)

    def get_fit_options(self) -> dict[str, Any]:
        components = self.components or "1"
        return {
            "columns": parse_column_list(self.columns, self.table.names),
            "inputs": self._parse_inputs(),
            "categorical": parse_column_list(self.categorical, self.table.names) or (),
            "prior": self._parse_prior(),
            "components": int(components) if components.isdecimal() else components,
            "labels": self.labels,
            "weights": self.weights,
            "log": parse_column_list(self.log, self.table.names) or (),
            "seed": self.seed or 0,
        }

    def read_own_rows(self, model: Model) -> RawTable | pd.DataFrame:
        """The table or, for a saved response surface, the rows that it stores."""
        if self.is_saved and model.inputs and (rows := model.read_rows()):
            return rows.cells
        return self.table

    def check_model(self, model: Model, **options: Any) -> CrossValidation:
        """Cross-validate `model`, the result of `get_model`, with `cross_validate`'s `options`."""
        if not (self.is_saved and model.inputs and (rows := model.read_rows())):
            return cross_validate(self.table, **options, **self.get_fit_options())
        return cross_validate(
            rows.cells,
            **options,
            columns=model.columns,
            inputs=model.inputs,
            categorical=list(model.categories),
            weights=rows.weights.to_numpy(),
            log=model.log_columns,
            seed=model.seed,
        )

    def _parse_inputs(self) -> list[str] | None:
        if self.joint and (self.inputs or self.categorical):
            raise InputError(
                "--joint has no inputs, so it cannot go with --inputs or --categorical."
            )
        return [] if self.joint else parse_column_list(self.inputs, self.table.names)

    def _parse_prior(self) -> Model | dict[str, str] | None:
        match self.prior:
            case [argument] if argument.endswith(".jmvn") or is_saved_model(Path(argument)):
                return load(argument)
        return parse_assignments(self.prior, "yield=80+-1, or give one saved model alone.") or None
