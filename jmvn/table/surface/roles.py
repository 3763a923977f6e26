"""Reading a table whose columns are inputs and outputs, as declared or as detected."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from jmvn.foundations.errors import InputError
from jmvn.io.column_names import format_list, match_column
from jmvn.io.column_parser import read_column, read_labels
from jmvn.io.raw_table import RawTable
from jmvn.io.reader import NumericTable, find_column_index, read_table
from jmvn.regression.posterior import MIN_ROWS
from jmvn.table.categories import add_levels
from jmvn.table.ingestion import find_column, read_model_columns
from jmvn.table.model_spec import ModelSpec
from jmvn.table.surface.detection import MAX_ROW_COUNT, detect_inputs, is_block_name
from jmvn.table.surface.runs import MAX_INPUTS, MAX_OUTPUTS

# Design software adds a column that marks the center points, and others that order the runs.
_POINT_TYPE_NAME = re.compile(r"(cent(er|re)|ctr)[\W_]*(pt|point)s?|(pt|point)[\W_]*type", re.I)
_ORDER_NAME = re.compile(r".*order|std", re.I)


def detect_design(table: NumericTable, categorical: Sequence[str], prior: object) -> list[str]:
    """The inputs of a table that is plainly a design, and that a surface can fit; or []."""
    if len(table.rows) > MAX_ROW_COUNT or len(table.columns) > MAX_INPUTS + MAX_OUTPUTS:
        return []
    raw, ignored = table.source, _explain_design_columns(table)
    numeric = dict(zip(table.columns, table.values.T, strict=True))
    numeric = {name: values for name, values in numeric.items() if name not in ignored}
    texts = [name for name, reason in table.set_aside.items() if reason == "text"]
    inputs = detect_inputs(
        numeric,
        {
            name: read_labels(np.asarray(raw.columns[raw.names.index(name)])[table.source_indices])
            for name in [*texts, *categorical]
            if raw.names.count(name) == 1
        },
    )
    counts = [np.isfinite(values).sum() for name, values in numeric.items() if name not in inputs]
    if not inputs or len(counts) > MAX_OUTPUTS or min(counts) < MIN_ROWS:
        return []
    # A prior on a column's mean says that the column is measured, and not set.
    with_priors = [find_column(name, raw) for name in prior] if isinstance(prior, Mapping) else []
    return [] if set(with_priors) & set(inputs) else inputs


def read_design(
    raw: RawTable,
    inputs: Sequence[str],
    categorical: Sequence[str],
    columns: Sequence[str] | None,
    extras: Sequence[str],
) -> tuple[ModelSpec, NumericTable]:
    """The spec of a surface, and its cells. The outputs are `columns`, or all other numbers."""
    if len(set(inputs)) < len(inputs):
        raise InputError("inputs names a column twice. Name each once.")
    inputs = [*dict.fromkeys([*inputs, *categorical])]
    if both := [name for name in match_columns(extras, raw) if name in inputs]:
        raise InputError(f"Column {format_list(both)} holds weights, so it cannot be an input.")
    factors = [
        name
        for name in raw.names
        if name in inputs and (name in categorical or is_block_name(name) or _is_text(raw, name))
    ]
    if columns is None:
        if not set(raw.names) - {*inputs, *match_columns(extras, raw)}:
            raise InputError("Every column is an input. Leave at least one as an output.")
        others = read_table(raw, extras=[*extras, *inputs])
        set_aside = others.set_aside | _explain_design_columns(others)
        outputs = [name for name in others.columns if name not in set_aside]
    else:
        set_aside, outputs = {}, match_columns(columns, raw)
    order = raw.names if columns is None else [*outputs, *inputs]
    numeric = [name for name in dict.fromkeys(order) if name in [*inputs, *outputs]]
    names = (*(name for name in numeric if name not in factors), *factors)
    spec = ModelSpec(
        names,
        inputs=tuple(name for name in names if name in inputs),
        categories=dict.fromkeys(factors, ()),
    )
    spec = add_levels(spec, raw)
    return spec, replace(read_model_columns(spec, raw, names, extras), set_aside=set_aside)


def match_columns(names: str | Sequence[str], raw: RawTable) -> list[str]:
    """The table's own spelling of each name. A string is one name."""
    names = [names] if isinstance(names, str) else names
    return [match_column(name, [*dict.fromkeys(filter(None, raw.names))]) for name in names]


def _is_text(raw: RawTable, name: str) -> bool:
    return isinstance(read_column(raw, find_column_index(raw, name)), str)


def _explain_design_columns(table: NumericTable) -> dict[str, str]:
    """The numeric columns that describe the design, and are neither inputs nor outputs."""
    reasons, row_numbers = {}, np.arange(1, len(table.rows) + 1)
    for name, values in zip(table.columns, table.values.T, strict=True):
        if _POINT_TYPE_NAME.fullmatch(name):
            reasons[name] = "point types"
        elif _ORDER_NAME.fullmatch(name) and np.array_equal(np.sort(values), row_numbers):
            reasons[name] = "row numbers"
    return reasons
