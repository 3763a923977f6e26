"""The specification of a model: its columns, scales, components and priors."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from jmvn.conjugate.mean_prior import MeanPrior
from jmvn.conjugate.mixture_family import MixturePosterior
from jmvn.foundations.errors import InputError
from jmvn.io.column_names import match_column, quote_text


@dataclass(frozen=True)
class ModelSpec:
    """The options of a fit. Priors are on the model's scale: logarithmic for the `log` columns."""

    columns: tuple[str, ...]
    log: tuple[str, ...] = ()
    components: int = 1
    prior: MixturePosterior | None = None
    mean_prior: MeanPrior | None = None
    label_column: str | None = None
    label_names: tuple[str, ...] = ()
    weight_column: str | None = None
    set_aside: dict[str, str] = field(default_factory=dict)
    seed: int = 0
    inputs: tuple[str, ...] = ()  # of a surface, in the order of `columns`
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)  # of the last columns

    @property
    def outputs(self) -> tuple[str, ...]:
        """The columns that are not inputs: for a joint model, all of them."""
        return tuple(name for name in self.columns if name not in self.inputs)

    @property
    def numeric_columns(self) -> tuple[str, ...]:
        return self.columns[: len(self.columns) - len(self.categories)]

    @property
    def scale_names(self) -> list[str]:
        """Each column's name on the model's scale."""
        return [f"log {name}" if name in self.log else name for name in self.columns]

    @property
    def input_indices(self) -> np.ndarray:
        return np.flatnonzero([name in self.inputs for name in self.columns])

    @property
    def output_indices(self) -> np.ndarray:
        return np.flatnonzero([name not in self.inputs for name in self.columns])

    @property
    def is_categorical(self) -> np.ndarray:
        return np.array([name in self.categories for name in self.columns])

    @property
    def is_log(self) -> np.ndarray:
        """Whether each column is modeled on a log scale."""
        log = set(self.log)
        return np.array([name in log for name in self.columns])

    @property
    def component_names(self) -> tuple[str | int, ...]:
        """The labels or, if there are none, the components' indices."""
        return self.label_names or tuple(range(self.components))

    def get_column_index(self, name: str) -> int:
        """The index of the modeled column that matches `name`."""
        try:
            return self.columns.index(match_column(name, self.columns))
        except InputError:
            reason = self.set_aside[match_column(name, [*self.columns, *self.set_aside])]
            raise InputError(f"Column {quote_text(name)} is not in the model ({reason}).") from None

    def get_column_indices(self, names: str | Iterable[str]) -> list[int]:
        """`get_column_index` of each name. A string is one name."""
        names = [names] if isinstance(names, str) else names
        return [self.get_column_index(name) for name in names]

    def to_table_units(
        self, values: np.ndarray, columns: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Exponentiate the log columns. `columns` holds the column indices of the last axis."""
        if not self.log:
            return values
        with np.errstate(over="ignore"):
            return np.where(self.is_log[columns], np.exp(values), values)
