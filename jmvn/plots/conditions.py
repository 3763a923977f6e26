"""The queries behind a figure: what is given, what is held, and how blends keep their totals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jmvn.foundations.errors import InputError
from jmvn.io.column_names import format_list, quote_text
from jmvn.plots.model_data import to_model_scale, to_table_units
from jmvn.table.model import Model

_BLEND_TOLERANCE = 0.021  # of the total, which covers parts that were rounded
_SLICE_TOLERANCE = 0.1  # of an input's data range


@dataclass(frozen=True)
class Remainder:
    """The parts of a blend that make up its total, as its other parts vary."""

    axes: list[str]  # the parts that vary
    total: float  # less the parts that are given
    fractions: dict[str, float]  # of what the `axes` leave, by part


@dataclass(frozen=True)
class Slice:
    """The settings of a model's other columns, while some vary along a figure's axes."""

    model: Model
    given: dict[str, Any]  # values, (lower, upper) ranges and levels
    held: dict[str, Any]
    remainders: list[Remainder]

    @property
    def has_range(self) -> bool:
        return any(isinstance(value, tuple) for value in self.given.values())

    def compute_limits(self, name: str, margin: float) -> np.ndarray:
        """An axis's data range, widened by the fraction `margin` at each end."""
        limits = to_model_scale(self.model, name, self.model.data_range[name].to_numpy())
        limits = limits + np.ptp(limits) * np.array([-margin, margin])
        limits = self.clip_to_blend(name, to_table_units(self.model, name, limits))
        if not limits[0] < limits[1]:
            raise InputError(f"Column {quote_text(name)} has no range of values to put on an axis.")
        return limits

    def clip_to_blend(self, name: str, values: np.ndarray) -> np.ndarray:
        for remainder in self.remainders:
            if name in remainder.axes:
                return np.clip(values, 0, remainder.total)
        return values

    def build_queries(self, axes: Mapping[str, Any]) -> pd.DataFrame:
        """A query for each point, whose coordinates are the arrays in `axes`."""
        queries = pd.DataFrame({name: np.ravel(values) for name, values in axes.items()})
        for name, value in (self.given | self.held).items():
            queries[name] = [value] * len(queries) if isinstance(value, tuple) else value
        for remainder in self.remainders:
            amount = remainder.total - queries[remainder.axes].sum(axis=1)
            for name, fraction in remainder.fractions.items():
                queries[name] = fraction * amount
        return queries

    def find_feasible(self, queries: pd.DataFrame) -> np.ndarray:
        """Whether each of `build_queries`' rows leaves no part of a blend negative."""
        is_feasible = np.ones(len(queries), bool)
        for remainder in self.remainders:
            is_feasible &= queries[remainder.axes].to_numpy().sum(1) <= remainder.total * (1 + 1e-9)
        return is_feasible

    def find_nearby_runs(self, runs: pd.DataFrame, axes: Sequence[str]) -> np.ndarray:
        """Whether each run has about the settings that the figure shows at its coordinates."""
        model, is_nearby = self.model, np.ones(len(runs), bool)
        queries = self.build_queries({name: runs[name] for name in axes})
        for name in set(model.inputs) & set(queries) - set(axes):
            values, expected = runs[name].to_numpy(), queries[name].to_numpy()
            if name in model.categories:
                is_nearby &= values == expected
            elif isinstance(bounds := self.given.get(name), tuple):
                is_nearby &= (bounds[0] <= values) & (values <= bounds[1])
            else:
                values, expected, limits = (
                    to_model_scale(model, name, each)
                    for each in (values, expected, model.data_range[name].to_numpy())
                )
                is_nearby &= abs(values - expected) <= _SLICE_TOLERANCE * np.ptp(limits)
        return is_nearby

    def format_settings(self) -> str:
        """The settings as a subtitle, which is empty if there are none."""
        clauses = [
            f"{verb} {format_conditions(conditions)}"
            for verb, conditions in (("given", self.given), ("held at", self.held))
            if conditions
        ]
        for remainder in self.remainders:
            parts = ", ".join(f"{each:.0%} {name}" for name, each in remainder.fractions.items())
            parts = parts if len(remainder.fractions) > 1 else next(iter(remainder.fractions))
            clauses.append(f"the rest of the blend is {parts}")
        return "; ".join(clauses)


def build_slice(model: Model, axes: Sequence[str], given: dict[str, Any]) -> Slice:
    """Hold each input that is not in `axes` or `given` at its median or most frequent level."""
    for name in set(axes) & set(given):
        raise InputError(f"Column {quote_text(name)} is on an axis, so it cannot also be given.")
    held: dict[str, Any] = {}
    remainders = []
    if model.inputs and (rows := model.read_rows()):
        runs = rows.values[rows.weights > 0]
        for name in (name for name in model.inputs if name not in {*axes, *given}):
            if name in model.categories:
                held[name] = runs[name].mode()[0]
            else:  # midway between two levels there may be no run, and so a wide interval
                held[name] = runs[name].quantile(0.5, interpolation="lower")
        for parts, total in model.blends.items():
            means = runs[[name for name in parts if name in held]].mean()
            remainder = Remainder(
                [name for name in parts if name in axes],
                total - _sum_given_parts(parts, given),
                (means / means.sum()).to_dict(),
            )
            _check_remainder(remainder, parts, total)
            if remainder.axes:
                remainders.append(remainder)
                held = {name: value for name, value in held.items() if name not in parts}
            else:
                amount = max(remainder.total, 0)
                held |= {name: each * amount for name, each in remainder.fractions.items()}
    return Slice(model, given, held, remainders)


def parse_conditions(model: Model, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """`given`, with the model's own names, and a value, level or (lower, upper) range for each."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"given must map columns to values, but is a {type(given).__name__}.")
    # In one query a list is a range, where `read_rows` would take it for a column.
    query = {name: tuple(each) if np.ndim(each) else each for name, each in (given or {}).items()}
    rows = model.read_rows(query)
    assert rows is not None
    conditions = rows.cells.iloc[0].dropna().to_dict()
    if pd.notna(label := rows.labels.iloc[0]):
        conditions[next(name for name, why in model.set_aside.items() if why == "the labels")] = (
            label
        )
    return conditions


def format_conditions(conditions: Mapping[str, Any]) -> str:
    """The result of `parse_conditions`, as text."""

    def format_condition(name: str, value: Any) -> str:
        if not isinstance(value, tuple):
            return f"{name} = {value:.6g}" if isinstance(value, float) else f"{name} = {value}"
        lower, upper = value
        if np.isfinite(value).all():
            return f"{lower:g} ≤ {name} ≤ {upper:g}"
        return f"{name} ≥ {lower:g}" if np.isfinite(lower) else f"{name} ≤ {upper:g}"

    return ", ".join(format_condition(*item) for item in conditions.items())


def _sum_given_parts(parts: Sequence[str], given: Mapping[str, Any]) -> float:
    for name in parts:
        if isinstance(given.get(name), tuple):
            raise InputError(
                f"Column {quote_text(name)} is part of a blend, so give it one value, not a range."
            )
    return sum(given.get(name, 0) for name in parts)


def _check_remainder(remainder: Remainder, parts: Sequence[str], total: float) -> None:
    blend = f"Inputs {format_list(parts)} are a blend that sums to {total:g}"
    tolerance = _BLEND_TOLERANCE * total
    if remainder.axes and not remainder.fractions:
        raise InputError(
            f"{blend}, so {format_list(remainder.axes)} cannot vary freely. Leave one part that is "
            "neither on an axis nor given."
        )
    is_excessive = remainder.total <= (0 if remainder.axes else -tolerance)
    if is_excessive or (not remainder.fractions and remainder.total > tolerance):
        raise InputError(f"{blend}, but the given parts sum to {total - remainder.total:g}.")
