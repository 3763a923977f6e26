"""`fit`: from a table to a model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jmvn.conjugate.mixture_family import MixturePosterior
from jmvn.distributions.normal_inverse_wishart import NormalInverseWishart
from jmvn.foundations.arguments import check_nonnegative_int, check_positive_int
from jmvn.foundations.errors import InputError
from jmvn.foundations.notices import emit_warning
from jmvn.io.column_names import format_list
from jmvn.io.identifiability import build_unusable_error
from jmvn.io.raw_table import RawTable
from jmvn.io.reader import NumericTable, read_table
from jmvn.io.sources import open_table
from jmvn.table.fitted_state import FittedState
from jmvn.table.fitting.estimation import fit_observations
from jmvn.table.fitting.options import (
    apply_options,
    check_follow_up_options,
    find_joint_option,
    read_surface,
)
from jmvn.table.fitting.priors import add_prior, build_follow_up_spec
from jmvn.table.host import with_float64
from jmvn.table.ingestion import (
    MAX_LABELS,
    find_column,
    find_unknown_numeric_columns,
    open_table_for_model,
    read_columns,
)
from jmvn.table.model import Model
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import Observations
from jmvn.table.surface.roles import detect_design, match_columns
from jmvn.table.surface.state import SurfaceState
lazy from jmvn.table.fitting.component_count import choose_component_count
lazy from jmvn.table.surface.fitting import fit_follow_up, fit_surface


@with_float64
def fit(
    table: Any,
    *,
    columns: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    categorical: Sequence[str] = (),
    prior: Any = None,
    components: int | str = 1,
    labels: Any = None,
    weights: Any = None,
    seed: int = 0,
    log: Sequence[str] = (),
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    lines: str | None = None,
) -> Model:
    """Fit a response surface, a joint Gaussian, or a mixture of Gaussians to a table.

    Args:
        table: a path, a data frame, a mapping of columns or an array. Cells may be missing, or
            ranges such as "<0.05".
        columns: the columns to model. By default, every numeric one that varies.
        inputs: the columns that were set, numeric or text. The other columns are then outputs, on a
            response surface. By default, a table that is plainly a design has its inputs detected,
            with a `Notice`; `[]` always gives a joint model.
        categorical: inputs whose numbers are only codes of levels.
        prior: a mean and a standard deviation for some columns' means, as {"yield": (80, 1)}; an
            earlier `Model`; or a `NormalInverseWishart`. The default is chosen from the table.
        components: how many Gaussians, or "auto" to choose by held-out score.
        labels: each row's component, as a column's name or an array. Some may be missing.
        weights: how many times each row counts, as a column's name or an array. With `inputs`, a
            row is the mean of that many repeats.
        seed: for models that need sampling: those with missing or censored cells, or with
            unknown labels.
        log: columns to model on a log scale. Queries and results stay in the table's units.
        decimal: "." or ",", for a file whose numbers could be read either way.
        encoding, sheet, lines: for a file, as for `open_table`.

    Returns:
        A `Model`. A `Notice` names any column or row that it does not use.

    Raises:
        InputError: if the table cannot be read or has too few rows, or an argument is invalid.
        ConvergenceError: if the model needs sampling and its chains do not converge.

    Example:
        >>> import jmvn
        >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
        >>> print(f"{model.predict({'dose': 2.5})['mean'][0]:.1f}")
        5.0
    """
    raw = open_table(table, decimal, encoding=encoding, sheet=sheet, lines=lines)
    columns = [columns] if isinstance(columns, str) else columns
    earlier = prior.fitted_state if isinstance(prior, Model) else None
    seed = check_nonnegative_int(seed, "seed")
    inputs = None if inputs is None else match_columns(inputs, raw)
    categorical = match_columns(categorical or (), raw)
    joint_option = find_joint_option(prior, components, labels)
    if joint_option and (inputs or categorical or isinstance(earlier, SurfaceState)):
        raise InputError(
            f"{joint_option} is for a joint model, so it cannot be used with a response surface's "
            "inputs. Make a group's column an input, and give an earlier surface as the prior."
        )
    if isinstance(earlier, SurfaceState):
        check_follow_up_options(earlier.spec, columns, inputs, categorical, log)
        return Model(fit_follow_up(earlier, raw, weights, seed))
    if inputs:
        return Model(
            fit_surface(*read_surface(raw, inputs, categorical, columns, prior, weights, seed, log))
        )
    is_conjugate = isinstance(prior, Model | NormalInverseWishart | MixturePosterior)
    if earlier is not None:
        raw = open_table_for_model(earlier.spec, raw)
        labels = find_column(earlier.spec.label_column, raw) if labels is None else labels
    extras = [name for name in (labels, weights) if isinstance(name, str)]
    if earlier is None:
        numeric_table = read_table(
            raw,
            columns=columns and [name for name in columns if name not in categorical],
            extras=[*extras, *categorical],
            keep_constant=len(raw.rows) == 1 or is_conjugate,
            # An array of labels or weights has entries for the empty rows too.
            keep_empty_rows=not all(isinstance(extra, str | None) for extra in (labels, weights)),
        )
        spec = ModelSpec(numeric_table.columns)
        is_detectable = inputs is None and weights is None and not joint_option
        if is_detectable and (detected := detect_design(numeric_table, categorical, prior)):
            spec, rows = read_surface(raw, detected, categorical, columns, prior, None, seed, log)
            emit_warning(
                "This table is a design, so it is fitted as a response surface with inputs "
                f"{format_list(spec.inputs)}. To change that, give inputs (--inputs). For a joint "
                "model, give inputs=[] (--joint)."
            )
            return Model(fit_surface(spec, rows))
        if categorical:
            raise InputError("categorical marks inputs, so give inputs as well.")
    else:
        spec, numeric_table = _read_follow_up_table(earlier, raw, columns, extras)
    if not spec.columns:
        raise InputError("There is no column to model. Choose at least one.")
    spec, rows = apply_options(spec, numeric_table, labels, weights, seed, log)
    if not is_conjugate and len(rows) > 1:
        # Zero weights or a log scale can leave less information than the reader saw.
        for column, reason in rows.find_unidentified().items():
            raise build_unusable_error(spec.columns[column], reason)
    if labels is None and earlier is None:
        spec = replace(
            spec, components=_resolve_component_count(components, prior, rows, spec.seed)
        )
    elif components not in (1, "auto", spec.components):
        raise InputError(f"components must be {spec.components}, as in the labels or the prior.")
    if earlier is None:
        return Model(fit_observations(add_prior(spec, prior), rows))
    data_range = earlier.data_range[:, [earlier.spec.columns.index(name) for name in spec.columns]]
    return Model(fit_observations(spec, rows).extend_data_range(data_range))


def _resolve_component_count(
    components: int | str, prior: Any, rows: Observations, seed: int
) -> int:
    if components == "auto":
        if prior is not None:
            raise InputError('components="auto" needs the default prior. Give a number instead.')
        return choose_component_count(rows, seed)
    if isinstance(components, str) or check_positive_int(components, "components") > MAX_LABELS:
        raise InputError(
            f'components must be "auto" or an integer from 1 to {MAX_LABELS}, not {components!r}.'
        )
    return int(components)


def _read_follow_up_table(
    earlier: FittedState, raw: RawTable, columns: Sequence[str] | None, extras: list[str]
) -> tuple[ModelSpec, NumericTable]:
    """Match a table to an earlier model's columns, by name."""
    earlier_spec = earlier.spec
    if columns is None:
        if new := find_unknown_numeric_columns(earlier_spec, raw, extras):
            raise InputError(
                f"The earlier model has no column {format_list(new)}. Choose the shared ones with "
                f"columns (--columns); it has {format_list(earlier_spec.columns)}."
            )
        columns = [name for name in earlier_spec.columns if find_column(name, raw)]
    if not columns:
        raise InputError(
            "The table has none of the earlier model's columns: "
            f"{format_list(earlier_spec.columns)}."
        )
    spec = build_follow_up_spec(earlier, earlier_spec.get_column_indices(columns))
    return spec, read_columns(raw, spec.columns, extras)
