"""`fit`, `update` and `merge`: the commands whose result is a model."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer
lazy import pandas as pd

from jmvn.cli import phrases
from jmvn.cli.file_types import has_foreign_suffix
from jmvn.cli.locking import lock_file
from jmvn.cli.output import FormatOption, Output, Report, print_message
from jmvn.cli.source import FILE_OPTIONS, Source
from jmvn.foundations.errors import InputError
from jmvn.io.atomic_write import check_destination
from jmvn.io.column_names import quote_text
lazy from jmvn.cli import text_format
lazy from jmvn.table.model import Model, is_saved_model

_UNSAVED_NOTE = "The new model is not saved. To keep it, give -o FILE."


@dataclass(frozen=True)
class ModelOutput:
    format: FormatOption = None
    file: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="MODEL", help="Save the model.", rich_help_panel="Output"
        ),
    ] = None

    def check_file(self, *inputs: Path) -> None:
        """A model may replace another model, but nothing else."""
        if self.file is None:
            return
        check_destination(self.file, inputs)
        is_nonempty = self.file.exists() and self.file.stat().st_size > 0
        if has_foreign_suffix(self.file) or (is_nonempty and not is_saved_model(self.file)):
            raise InputError(
                f"-o saves the model here, and {quote_text(self.file, 200)} is another kind of "
                "file. Give a name such as model.jmvn."
            )

    def write_model(self, build_model: Callable[[], Model]) -> None:
        """Build, save and summarize a model. Building may read the file, so it holds the lock."""
        if self.file is None:
            model = build_model()
        else:
            with lock_file(self.file) as check_unchanged:
                model = build_model()
                check_unchanged()
                model.save(self.file)
        Output(self.format).write_report(_build_summary_report(model))


def fit(source: Source, *, output: ModelOutput) -> None:
    """Fit a table, and summarize the model.

    For each column, mean_sd is the standard deviation of its mean, and sd that of a new row.

    ```
    jmvn fit runs.csv --prior yield=80+-1 --log impurity -o runs.jmvn
    jmvn fit runs.csv --inputs temp,time,catalyst
    ```
    """
    output.check_file(*source.files)
    output.write_model(source.get_model)


def update(
    source: Source,
    *,
    rows: Annotated[Path, typer.Argument(metavar="ROWS", help="A table of new rows.")],
    output: ModelOutput,
) -> None:
    """Add rows to a model. The result is that of a fit to all the rows.

    ```
    jmvn update runs.jmvn tuesday.csv -o runs.jmvn
    ```
    """
    output.check_file(rows)
    table = source.read_table(rows)

    def build_model() -> Model:
        model = source.get_model(allowed_options=["labels", "weights", *FILE_OPTIONS])
        return model.update(table, labels=source.labels, weights=source.weights)

    output.write_model(build_model)
    if not output.file:
        print_message(_UNSAVED_NOTE)


def merge(
    source: Source,
    *,
    others: Annotated[
        list[Path], typer.Argument(metavar="OTHERS", help="More models, or more tables.")
    ],
    output: ModelOutput,
) -> None:
    """Pool models of the same columns, with their prior counted once.

    ```
    jmvn merge north.jmvn south.jmvn -o both.jmvn
    ```
    """
    output.check_file()
    paths = [source.path, *others]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A file is named twice, so its rows would count twice. Name each once.")
    sources = [replace(source, path=path) for path in paths]
    # If any source is a table, the fit options apply to it.
    options = [] if all(each.is_saved for each in sources) else list(vars(source))
    models = (each.get_model(allowed_options=options) for each in sources)
    output.write_model(lambda: functools.reduce(Model.merge, models))
    if not output.file:
        print_message(_UNSAVED_NOTE)


def _build_summary_report(model: Model) -> Report:
    summary = model.summary()
    document = {
        "summary": summary,
        "rows": model.count,
        "components": model.components,
        "set_aside": model.set_aside,
        "diagnostics": model.diagnostics,
    }
    if not model.inputs:
        return Report(summary, text_format.format_estimates, phrases.describe_fit(model), document)
    document |= {
        "inputs": model.inputs,
        "outputs": model.outputs,
        "levels": model.categories,
        "blocks": model.blocks,
        "blends": [{"inputs": parts, "total": total} for parts, total in model.blends.items()],
    }

    def format_surface(summary: pd.DataFrame) -> Iterator[str]:
        yield from text_format.format_statistics(phrases.describe_inputs(model))
        yield ""
        outputs = summary[[name in model.outputs for name in model.data_range]]
        yield from text_format.format_estimates(outputs.rename(columns={"column": "output"}))

    return Report(summary, format_surface, phrases.describe_fit(model), document)
