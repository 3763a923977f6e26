"""A result's destination and format."""

import enum
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd

from jmvn.cli.source import Source
from jmvn.foundations.errors import InputError
from jmvn.io.atomic_write import check_destination, write_atomically
from jmvn.io.column_names import escape_controls, quote_text
lazy from jmvn.cli import data_formats
lazy from jmvn.table.model import is_saved_model


class Format(enum.StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


_FORMAT_BY_SUFFIX = {".txt": Format.table, ".csv": Format.csv, ".json": Format.json}
_UNINDENTED_TEXT = re.compile(r"[^\t\n]+")

type Frame = pd.DataFrame  # a dataclass reads its annotations, which would import pandas

FormatOption = Annotated[
    Format | None,
    typer.Option(help="CSV and JSON keep every digit.", rich_help_panel="Output"),
]


@dataclass(frozen=True)
class Report:
    """A command's result.

    Attributes:
        frame: the result itself.
        format_text: formats the frame as lines of text.
        notes: sentences printed below that text or, with CSV and JSON, to standard error.
        document: the JSON output, if it is more than the frame.
    """

    frame: Frame
    format_text: Callable[[Frame], Iterable[str]]
    notes: Sequence[str] = ()
    document: dict[str, Any] = field(default_factory=dict)

    def render_chunks(self, format: Format) -> Iterable[str]:
        if format is Format.csv:
            return data_formats.format_csv(self.frame)
        if format is Format.json:
            return data_formats.format_json(self.document or self.frame)
        lines = *self.format_text(self.frame), *[""] * bool(self.notes), *self.notes
        return (f"{escape_controls(line)}\n" for line in lines)


@dataclass(frozen=True)
class Output:
    format: FormatOption = None
    file: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--output",
            metavar="FILE",
            help="Write to a .csv, .json or .txt file.",
            rich_help_panel="Output",
        ),
    ] = None

    def check_file(self, source: Source, *inputs: Path | None) -> None:
        """Reject an output file that is unwritable, an input, a model or of unknown format."""
        if self.file is None:
            return
        check_destination(self.file, [*source.files, *inputs])
        name = quote_text(self.file, 200)
        if is_saved_model(self.file):
            raise InputError(
                f"{name} is a saved model, and would be overwritten. Give -o another name."
            )
        if not self.format and self.file.suffix.lower() not in _FORMAT_BY_SUFFIX:
            raise InputError(f"End {name} in .csv, .json or .txt, or choose a --format.")

    def write_report(self, report: Report) -> None:
        format = self.format or (
            _FORMAT_BY_SUFFIX[self.file.suffix.lower()] if self.file else Format.table
        )
        if self.file:
            with write_atomically(self.file) as path, path.open("w", encoding="utf-8") as file:
                file.writelines(report.render_chunks(format))
        else:
            sys.stdout.writelines(map(_escape_for_terminal, report.render_chunks(format)))
            sys.stdout.flush()
        if format is not Format.table:
            for note in report.notes:
                print_message(note)


def print_message(message: str) -> None:
    print(escape_controls(message), file=sys.stderr)


def _escape_for_terminal(text: str) -> str:
    return _UNINDENTED_TEXT.sub(
        lambda match: match[0] if match[0].isprintable() else escape_controls(match[0]), text
    )
