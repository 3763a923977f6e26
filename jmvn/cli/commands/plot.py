"""`plot`."""

import enum
import importlib
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import matplotlib
lazy from matplotlib.figure import Figure

from jmvn.cli.arguments import Conditions, parse_assignments, parse_column_list
from jmvn.cli.source import FILE_OPTIONS, Source
from jmvn.foundations.errors import InputError
from jmvn.io.atomic_write import check_destination, write_atomically
from jmvn.io.column_names import quote_text
lazy from jmvn import plots
lazy from jmvn.table.model import Model

_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


class Kind(enum.StrEnum):
    pairs = "pairs"
    prior = "prior"
    prediction = "prediction"
    check = "check"
    traces = "traces"
    sensitivity = "sensitivity"
    effects = "effects"
    contour = "contour"
    region = "region"
    residuals = "residuals"


_KINDS_BY_OPTION = {
    "NAME=VALUE": (Kind.prediction, Kind.sensitivity, Kind.contour, Kind.region),
    "--along": (Kind.prediction, Kind.contour, Kind.region),
    "--level": (Kind.prediction, Kind.check, Kind.effects, Kind.residuals),
    "--rows": (Kind.pairs, Kind.prediction),
    "--spec": (Kind.region,),
    "--target": tuple(kind for kind in Kind if kind is not Kind.region),
}


def plot(
    source: Source,
    *,
    conditions: Conditions = None,
    file: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", help="A .png, .svg or .pdf file.")
    ],
    kind: Annotated[
        Kind | None,
        typer.Option(
            "--kind",
            metavar="KIND",
            help="By default pairs, or prediction with --along, or region with --spec.",
        ),
    ] = None,
    along: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=RANGE]",
            help="The input that a prediction is drawn against, or the two axes of a contour or "
            "region, as `temp,time`.",
        ),
    ] = None,
    spec: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=RANGE", help="A region's range to meet; repeat for more."),
    ] = None,
    targets: Annotated[
        list[str] | None, typer.Option("--target", metavar="NAMES", help="The columns to draw.")
    ] = None,
    level: Annotated[
        float | None, typer.Option(metavar="P", help="The probability that each interval holds.")
    ] = None,
    rows: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The rows to draw as points. By default, TABLE's own."),
    ] = None,
) -> None:
    """Draw a model.

    - pairs: the fitted contours over the data
    - prior: each mean, before and after the data
    - prediction: against one input, with its band
    - check: predicted against observed, for held-out rows
    - residuals: the errors of those predictions
    - effects: each effect, with its interval
    - contour: an output against two inputs
    - region: the probability of meeting a specification, against two inputs
    - traces: the chains and their autocorrelation
    - sensitivity: what shifts each result most

    ```
    jmvn plot runs.csv -o pairs.png
    jmvn plot runs.csv time=6 --along temp=150..190 --target yield -o yield.png
    jmvn plot runs.csv catalyst=B --kind contour --along temp,time -o contour.png
    ```
    """
    kind = kind or (Kind.region if spec else Kind.prediction if along else Kind.pairs)
    values = conditions, along, level, rows, spec, targets
    for option, value in zip(_KINDS_BY_OPTION, values, strict=True):
        if value is not None and kind not in _KINDS_BY_OPTION[option]:
            raise InputError(
                f"{option} is for --kind {' or '.join(_KINDS_BY_OPTION[option])}, not {kind}."
            )
    if kind is Kind.prediction and len(along or ()) != 1:
        raise InputError("A prediction is drawn against one input. Give --along NAME once.")
    if kind is Kind.region and not spec:
        raise InputError("A region needs a specification. Give --spec NAME=RANGE.")
    check_destination(file, [*source.files, rows])
    if file.suffix.lower() not in _SUFFIXES:
        raise InputError(f"End {quote_text(file, 200)} in one of {', '.join(_SUFFIXES)}.")
    given, ranges = parse_assignments(conditions), parse_assignments(spec, "yield=90..")
    import_plots()
    figure = _create_figure(kind, source, given, along or [], ranges, targets, level, rows)
    with write_atomically(file) as temporary_path:
        figure.savefig(temporary_path, dpi=150)


def import_plots() -> None:
    """Load `jmvn.plots` with a non-interactive backend, or say what to install."""
    try:
        importlib.import_module("jmvn.plots")
    except ImportError as error:
        raise InputError(str(error)) from error
    matplotlib.use("agg")


def _create_figure(
    kind: Kind,
    source: Source,
    given: dict[str, str],
    along: list[str],
    spec: dict[str, str],
    targets: list[str] | None,
    level: float | None,
    rows: Path | None,
) -> Figure:
    level_option: dict[str, Any] = {} if level is None else {"level": level}
    table = source.read_table(rows) if rows else None
    model = source.get_model(allowed_options=FILE_OPTIONS if rows else [])
    names = parse_column_list(targets, model.columns)
    match kind:
        case Kind.pairs:
            return plots.pairs(model, columns=names, table=table)
        case Kind.prior:
            return plots.prior_posterior(model, columns=names)
        case Kind.traces:
            return plots.traces(model, columns=names)
        case Kind.sensitivity:
            return plots.sensitivity(model.sensitivity(given or None, targets=names))
        case Kind.check:
            return plots.predicted_observed(
                source.check_model(model, **level_option), targets=names
            )
        case Kind.residuals:
            return plots.residuals(source.check_model(model, **level_option), targets=names)
        case Kind.effects:
            return plots.effects(model, targets=names, **level_option)
        case Kind.region:
            return plots.region(model, spec, *_parse_axes(along, model), given=given)
        case Kind.contour:
            if names and len(names) > 1:
                raise InputError("A contour shows one output. Give --target one name.")
            target = names[0] if names else None
            return plots.contour(model, *_parse_axes(along, model), target=target, given=given)
    has_range = "=" in along[0] and along[0] not in model.columns
    name, span = parse_assignments(along).popitem() if has_range else (along[0], None)
    return plots.prediction(
        model, name, given, targets=names, span=span, table=table, **level_option
    )


def _parse_axes(along: list[str], model: Model) -> list[str]:
    axes = parse_column_list(along, model.columns) or []
    if len(axes) > 2:
        raise InputError(f"--along names {len(axes)} columns, but the plot has two axes.")
    return axes
