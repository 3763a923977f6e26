"""The options that say what to aim for, and which columns may be set."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from jmvn.cli.arguments import parse_assignments, parse_column_list
from jmvn.foundations.errors import InputError
lazy from jmvn.table.model import Model


def _create_goal_option(metavar: str, help_text: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text, rich_help_panel="Goal")


@dataclass(frozen=True)
class Goal:
    maximize: Annotated[str | None, _create_goal_option("NAME", "The output to raise.")] = None
    minimize: Annotated[str | None, _create_goal_option("NAME", "The output to lower.")] = None
    spec: Annotated[
        list[str] | None,
        _create_goal_option("NAME=RANGE", "A range to meet, as `yield=90..`; repeat for more."),
    ] = None
    over: Annotated[
        list[str] | None,
        _create_goal_option(
            "NAME[=RANGE]",
            "A column to set: within the data, or as `temp=160..180` or `catalyst=A,B`; "
            "repeat for more.",
        ),
    ] = None

    @property
    def objective(self) -> str | None:
        return self.minimize if self.maximize is None else self.maximize

    @property
    def is_stated(self) -> bool:
        return bool(self.spec) or self.objective is not None

    def parse_spec(self) -> dict[str, str]:
        return parse_assignments(self.spec, "yield=90..")

    def build_arguments(self, model: Model) -> dict[str, Any]:
        """The keywords that `Model.optimize` and `Model.suggest_runs` share."""
        if not (model.inputs or self.over):
            raise InputError(
                "This model has no inputs. Name the columns to set with --over, or fit the table "
                "with --inputs."
            )
        return self.build_optional_arguments(model)

    def build_optional_arguments(self, model: Model) -> dict[str, Any]:
        return {
            "spec": self.parse_spec() or None,
            "maximize": self.maximize,
            "minimize": self.minimize,
            "over": self._parse_over(model) or None,
        }

    def _parse_over(self, model: Model) -> dict[str, Any]:
        arguments = self.over or []
        with_range = [each for each in arguments if "=" in each and each not in model.columns]
        names = parse_column_list(
            [each for each in arguments if each not in with_range], model.columns
        )
        ranges: dict[str, Any] = parse_assignments(with_range)
        for name, text in ranges.items():
            if levels := model.categories.get(model.columns[model.get_column_index(name)]):
                ranges[name] = parse_column_list([text], levels)
        return dict.fromkeys(names or ()) | ranges
