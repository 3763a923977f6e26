"""`report`."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from jmvn.cli.arguments import Level
from jmvn.cli.commands.plot import import_plots
from jmvn.cli.goal import Goal
from jmvn.cli.source import Source
from jmvn.foundations.errors import InputError
from jmvn.foundations.notices import Notice
from jmvn.io.atomic_write import check_destination, write_atomically
from jmvn.io.column_names import quote_text
lazy from jmvn.cli.page.analysis import analyze_source
lazy from jmvn.cli.page.markup import render_html
lazy from jmvn.cli.page.sections import build_page


def report(
    source: Source,
    *,
    file: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="An .html file.")],
    goal: Goal,
    targets: Annotated[
        list[str] | None,
        typer.Option(
            "--target", metavar="NAMES", help="The outputs to detail. By default, the first four."
        ),
    ] = None,
    level: Level = 0.95,
    count: Annotated[
        int, typer.Option("-n", "--count", metavar="N", min=1, help="How many next runs.")
    ] = 4,
) -> None:
    """Write one self-contained page with the fit, its check, its effects and the best settings.

    With a goal, it also suggests the next runs.

    ```
    jmvn report runs.csv --maximize yield -o report.html
    ```
    """
    check_destination(file, source.files)
    if file.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"End {quote_text(file, 200)} in .html.")
    import_plots()
    with _record_notices() as notices:
        analysis = analyze_source(source, goal, targets, level, count)
        page = render_html(build_page(source.path.name, analysis, notices))
    with write_atomically(file) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


@contextlib.contextmanager
def _record_notices() -> Iterator[list[str]]:
    """Collect each distinct `Notice`, and show it as usual."""
    notices: list[str] = []
    show_warning = warnings.showwarning

    def record_notice(message: Warning | str, *details: Any, **options: Any) -> None:
        if isinstance(message, Notice) and str(message) not in notices:
            notices.append(str(message))
        show_warning(message, *details, **options)

    with warnings.catch_warnings(action="always", category=Notice):
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the browser draws the text
        warnings.showwarning = record_notice
        yield notices
