"""The arguments that several commands share: conditions, column lists and a level."""

import re
from collections.abc import Sequence
from typing import Annotated

import typer

from jmvn.foundations.errors import InputError
from jmvn.io.column_names import match_column, quote_text

Conditions = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="NAME=VALUE",
        help="What is given: `temp=170`, or a range such as `temp=160..175` or `temp=160..`",
        show_default=False,
    ),
]
Targets = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        metavar="NAMES",
        help="The columns to report. By default, all that are not given.",
    ),
]
Level = Annotated[
    float, typer.Option(metavar="P", help="The probability that each interval holds.")
]

# A name may contain an equals sign, and a value may start with <= or >=.
_ASSIGNMENT = re.compile(r"(.+)(?<![<>])=(.*)", re.DOTALL)


def parse_assignments(arguments: Sequence[str] | None, example: str = "temp=170") -> dict[str, str]:
    """Split NAME=VALUE arguments. The values stay text, for `Model` to parse.

    >>> parse_assignments(["temp=160..175", "x=-3", "lead=<=0.05"])
    {'temp': '160..175', 'x': '-3', 'lead': '<=0.05'}
    """
    values: dict[str, str] = {}
    for argument in arguments or ():
        if not (match := _ASSIGNMENT.fullmatch(argument)):
            raise InputError(f"{quote_text(argument)} is not NAME=VALUE. Write it like {example}")
        if match[1] in values:
            raise InputError(f"Column {quote_text(match[1])} is given twice. Give it once.")
        values[match[1]] = match[2]
    return values


def parse_column_list(arguments: Sequence[str] | None, columns: Sequence[str]) -> list[str] | None:
    """Split arguments at commas, except those that match one of `columns` whole.

    >>> parse_column_list(["a,b", "mass, kg"], ["a", "b", "mass, kg"])
    ['a', 'b', 'mass, kg']
    """
    names = []
    for argument in arguments or ():
        try:
            names.append(match_column(argument, columns))
        except InputError:
            names += [name.strip() for name in argument.split(",")]
    return names or None
