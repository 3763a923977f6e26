"""The Typer application: command registration, and the handling of warnings and errors."""

import contextlib
import dataclasses
import functools
import inspect
import warnings
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer

from jmvn import __version__
from jmvn.cli.commands import experiments, models, plot, queries, report, rows, validation
from jmvn.cli.output import print_message
from jmvn.foundations.errors import ConvergenceError, InputError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"jmvn {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Fit a joint Gaussian, a mixture or a response surface. Ask for any columns given any others.

    ```
    jmvn predict runs.csv temp=170 time=6
    ```
    """


@contextlib.contextmanager
def _report_messages() -> Iterator[None]:
    """Print each warning once, and a one-line error message instead of a traceback."""
    print_once = functools.cache(print_message)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print_once(f"Note: {message}")
        try:
            yield
        except BrokenPipeError:
            raise  # Typer exits silently
        except (InputError, ConvergenceError, OSError, MemoryError) as error:
            print_message(f"Error: {str(error) or 'Out of memory.'}")
            raise typer.Exit(1) from error


def _wrap_command(function: Callable[..., None]) -> Callable[..., None]:
    """Expand each dataclass parameter into its fields, so that options are declared once."""
    declared = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in declared.items()
        if dataclasses.is_dataclass(parameter.annotation)
    }

    @functools.wraps(function)
    def run_command(**values: Any) -> None:
        with _report_messages():
            for name, group in groups.items():
                fields = dataclasses.fields(group)
                values[name] = group(**{field.name: values.pop(field.name) for field in fields})
            function(**values)

    parameters = [
        member.replace(kind=member.KEYWORD_ONLY)
        for name, parameter in declared.items()
        for member in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]
        )
    ]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


_COMMANDS_BY_HELP_PANEL: dict[str, tuple[Callable[..., None], ...]] = {
    "Ask": (queries.predict, queries.probability),
    "Experiment": (experiments.effects, experiments.optimize, experiments.suggest),
    "Make rows": (rows.sample, rows.impute, rows.membership),
    "Keep a model": (models.fit, models.update, models.merge),
    "Examine it": (validation.check, validation.sensitivity, plot.plot, report.report),
}
for panel, functions in _COMMANDS_BY_HELP_PANEL.items():
    for function in functions:
        app.command(rich_help_panel=panel)(_wrap_command(function))
