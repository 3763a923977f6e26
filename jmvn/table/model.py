"""`Model`: the queries on a fitted table."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from jmvn.distributions.mixture import Mixture
from jmvn.distributions.student_t import StudentT
from jmvn.foundations.arguments import check_positive_int
from jmvn.foundations.errors import InputError
from jmvn.foundations.estimate import Estimate
from jmvn.io.column_names import format_list
from jmvn.regression.surface import Surface
from jmvn.table import serialization
from jmvn.table.categories import decode_levels
from jmvn.table.fitted_state import FittedState
from jmvn.table.host import check_level, with_float64
from jmvn.table.queries import prediction
from jmvn.table.queries.conditions import is_single_query, read_queries, read_single_query
from jmvn.table.queries.extrapolation import flag_extrapolation
from jmvn.table.states import ModelState
from jmvn.table.surface.runs import find_blocks
from jmvn.table.surface.state import SurfaceState
lazy from jmvn.table.fitting import updating
lazy from jmvn.table.queries import description, imputation, sampling
lazy from jmvn.table.queries.censoring import compute_responsibilities
lazy from jmvn.table.queries.goals import GoalRequest
lazy from jmvn.table.queries.optimization import Optimum, optimize_settings
lazy from jmvn.table.queries.probability import compute_probability
lazy from jmvn.table.queries.sensitivity import Sensitivity, compute_sensitivity
lazy from jmvn.table.queries.slopes import estimate_slopes
lazy from jmvn.table.surface import description as surface_description
lazy from jmvn.table.surface import effects, suggestion
lazy from jmvn.table.surface.fitting import merge_surfaces, update_surface
lazy from jmvn.table.surface.sensitivity import compute_surface_sensitivity


class Model:
    """An immutable posterior over a table's columns, from `jmvn.fit` or `jmvn.load`.

    Wherever a method takes `given`, that maps columns to exact values or to ranges, such as
    `{"temp": 170, "time": (5, None)}`. Where the method says so, it may be a table with a query in
    each row, and each row may give different columns. "The model's scale" is the table's units,
    except that each of the `log_columns` is its natural logarithm.

    A model with `inputs` is a response surface. Its queries give a categorical input by its level,
    and average over the runs' values of any input that is not given.

    Example:
        >>> import jmvn
        >>> jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
        <jmvn.Model: one Gaussian, 5 rows, columns 'dose', 'effect'>
    """

    def __init__(self, state: ModelState) -> None:
        self.fitted_state = state

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the modeled columns. Any categorical inputs are last."""
        return self.fitted_state.spec.columns

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that a response surface takes as set. A joint model has none."""
        return self.fitted_state.spec.inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        """The columns that are not `inputs`."""
        return self.fitted_state.spec.outputs

    @property
    def categories(self) -> dict[str, tuple[str, ...]]:
        """Each categorical input's levels. In `surface`, a level's code is its index here."""
        return dict(self.fitted_state.spec.categories)

    @property
    def blocks(self) -> tuple[str, ...]:
        """The categorical inputs that are named as blocks, which a search does not set."""
        return tuple(itertools.compress(self.inputs, find_blocks(self.fitted_state.spec)))

    @property
    def blends(self) -> dict[tuple[str, ...], float]:
        """Each group of inputs that sum to a constant, and that constant."""
        state = self.fitted_state
        blends = state.blends if isinstance(state, SurfaceState) else ()
        return {tuple(self.inputs[part] for part in parts): total for parts, total in blends}

    @property
    def log_columns(self) -> tuple[str, ...]:
        """The columns that are modeled on a log scale."""
        return self.fitted_state.spec.log

    @property
    def count(self) -> float:
        """The weighted number of fitted rows, excluding those behind the prior."""
        return self.fitted_state.count

    @property
    def components(self) -> int:
        """The number of Gaussian components."""
        return self.fitted_state.spec.components

    @property
    def component_names(self) -> tuple[description.ComponentName, ...]:
        """Each component's label or, for a model without labels, its index."""
        return self.fitted_state.spec.component_names

    @property
    def set_aside(self) -> dict[str, str]:
        """The table's other columns, and why each is not modeled."""
        return dict(self.fitted_state.spec.set_aside)

    @property
    def seed(self) -> int:
        """The seed of the fit."""
        return self.fitted_state.spec.seed

    @property
    def data_range(self) -> pd.DataFrame:
        """Each numeric column's extremes in the fitted data, in rows "min" and "max"."""
        extremes = self.fitted_state.spec.to_table_units(self.fitted_state.data_range)
        return pd.DataFrame(extremes, ["min", "max"], list(self.columns)).drop(
            columns=[*self.categories]
        )

    @property
    def diagnostics(self) -> dict[str, float] | None:
        """For a sampled model, each chain's steps and the worst R-hat and ESS. Otherwise None."""
        run = self.fitted_state.sampling
        return None if run is None else run.diagnostics

    @property
    def kept_draws(self) -> description.KeptDraws | None:
        """For a sampled model, each kept draw's row counts and means, by chain. Otherwise None."""
        if self.fitted_state.sampling is None:
            return None
        return description.get_kept_draws(self._joint_state)

    @property
    def distribution(self) -> StudentT | Mixture:
        """The core predictive over `columns`, on the model's scale, in the caller's precision.

        A response surface has no such distribution, so it gives the joint Gaussian model of its
        numeric columns: their straight-line approximation. Its own predictions are from `surface`.
        """
        # Copies, since JAX caches the dtype that it gave a NumPy array under float64.
        return jax.device_put(jax.tree.map(np.array, self._joint_state.predictive))

    @property
    def surface(self) -> Surface | None:
        """The core surface from `inputs` to `outputs`, likewise; or None for a joint model."""
        state = self.fitted_state
        return state.build_surface() if isinstance(state, SurfaceState) else None

    @with_float64
    def predict(
        self, given: Any = None, *, targets: Sequence[str] | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Predict columns of a new row from the others.

        Args:
            given: one query, or a table of them.
            targets: the columns to predict. By default, every numeric one without an exact value.
                A target's own value, if a query has one, is not used.
            level: the probability between `lower` and `upper`.

        Returns:
            A row for each query and target: row, target, mean, sd, median, lower, upper and
            extrapolated. A mixture adds modes, the local maxima of the predictive density.

        Raises:
            InputError: if a column, a value or `level` is invalid, or every column is given.
            ConvergenceError: if the given ranges are jointly too improbable to sample.

        Example:
            >>> import jmvn
            >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> model.predict({"dose": 2.5})["mean"].round(1).tolist()
            [5.0]
        """
        queries = read_queries(self.fitted_state.spec, given)
        return prediction.predict_targets(self.fitted_state, queries, targets, level)

    @with_float64
    def sample(self, n: int, given: Any = None, seed: int = 0) -> pd.DataFrame:
        """Draw new rows. Given ranges of the outputs, they show which inputs go with those.

        Args:
            n: the number of rows.
            given: one query.
            seed: the random seed.

        Returns:
            A frame of `n` rows over `columns`, in the table's units.

        Raises:
            InputError: if `given` is invalid, or `n` is not positive or is too large.
            ConvergenceError: if the given ranges are jointly too improbable to sample.

        Example:
            >>> import jmvn
            >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> model.sample(3, {"dose": 2.5})["dose"].tolist()
            [2.5, 2.5, 2.5]
        """
        spec = self.fitted_state.spec
        if check_positive_int(n, "n") * len(self.columns) > sampling.MAX_CELLS:
            raise InputError(
                f"n={n} with {len(self.columns)} columns exceeds the limit of "
                f"{sampling.MAX_CELLS:,} cells. Reduce n to request fewer draws."
            )
        rows = sampling.draw_rows(self.fitted_state, read_single_query(spec, given), n, seed)
        frame = pd.DataFrame(spec.to_table_units(rows), columns=list(self.columns), copy=False)
        for name in spec.categories:
            frame[name] = decode_levels(spec, name, frame[name].to_numpy())
        return frame

    @with_float64
    def probability(self, spec: Mapping[str, Any], given: Any = None) -> Estimate:
        """Compute the probability that a new row meets `spec`, with parameter uncertainty.

        Args:
            spec: a range for each of some columns, such as `{"yield": (90, None)}`.
            given: one query, or a table of them.

        Returns:
            The probability as `value`, and the `error` of the numerical integration alone. For a
            table of queries, both are arrays.

        Raises:
            InputError: if `given` is invalid, or `spec` has an exact value or no finite bound.

        Example:
            >>> import jmvn
            >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> round(model.probability({"dose": (3, None)}).value, 2)
            0.5
        """
        queries = read_queries(self.fitted_state.spec, given)
        result = compute_probability(self.fitted_state, spec, queries)
        return jax.tree.map(np.ndarray.item, result) if is_single_query(given) else result

    @with_float64
    def optimize(
        self,
        spec: Mapping[str, Any] | None = None,
        over: Any = None,
        given: Any = None,
        *,
        maximize: str | None = None,
        minimize: str | None = None,
        level: float = 0.95,
    ) -> Optimum:
        """Find the settings that are most likely to meet `spec`, or that give the best output.

        If a joint model's rows reject its straight line, the answer is from a response surface
        whose inputs are `over` and `given`, with a `Notice`.

        Args:
            spec: a range for each of some columns, as for `probability`.
            over: the columns to set within `data_range`, or a mapping from each to its own range
                or list of levels. For a surface, the default is every input that is not given or a
                block.
            given: one query on other columns.
            maximize, minimize: a column to optimize. With `spec`, the settings keep at least 90% of
                the greatest probability of meeting it.
            level: the probability within the intervals of the predictions.

        Returns:
            The best `settings`, their `probability` and `predictions`, those that are `at_bounds`,
            and whether they are `extrapolated`.

        Raises:
            InputError: if an argument is invalid, a column of `over` is also in `spec` or `given`,
                or `given` contradicts `spec`.

        Example:
            >>> import jmvn
            >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> model.optimize({"effect": (9, None)}, over=["dose"]).settings
            {'dose': 5.0}
        """
        query = read_single_query(self.fitted_state.spec, given)
        request = GoalRequest(spec, maximize, minimize)
        return optimize_settings(self.fitted_state, request, over, query, level)

    @with_float64
    def suggest_runs(
        self,
        count: int,
        spec: Mapping[str, Any] | None = None,
        *,
        maximize: str | None = None,
        minimize: str | None = None,
        over: Any = None,
        candidates: Any = None,
    ) -> pd.DataFrame:
        """Choose the next runs, by expected improvement or, with no objective, by information.

        Args:
            count: the number of runs, at most 100.
            spec: ranges that the outputs should meet. Each run's value is weighted by their
                probability.
            maximize, minimize: the output to improve.
            over: ranges, fixed values or lists of levels for some inputs. The others range over the
                data. For a joint model, it names the inputs of a surface through its rows.
            candidates: a table of the only settings that may be chosen.

        Returns:
            `count` distinct runs, the most valuable first, with a column for each input that is not
            a block. Runs from `candidates` keep their index.

        Raises:
            InputError: if an argument is invalid, or fewer than `count` distinct runs are allowed.

        Example:
            >>> import jmvn
            >>> table = {"dose": [1, 2, 3, 4, 5], "effect": [2.1, 5.9, 7.2, 5.8, 2.2]}
            >>> model = jmvn.fit(table, inputs=["dose"])
            >>> model.suggest_runs(1, maximize="effect", candidates={"dose": [1.5, 2.9, 4.5]})
               dose
            1   2.9
        """
        request = GoalRequest(spec, maximize, minimize)
        return suggestion.suggest_runs(self.fitted_state, count, request, over, candidates)

    @with_float64
    def estimate_effects(
        self, *, targets: Sequence[str] | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Estimate how each column changes the others, on the model's scale.

        Args:
            targets: the columns whose changes to estimate. By default, the `outputs`.
            level: the probability between `lower` and `upper`.

        Returns:
            A row for each `target`, `input` and `effect`, with its `estimate`, `lower` and `upper`.
            A surface's effects are "main", "curvature" and "interaction", each with the `change` of
            settings that defines it, and its `importance`: the fraction of the target's variance
            that it accounts for. A joint model's are "slope" and "partial correlation".

        Raises:
            InputError: if `targets` or `level` is invalid.

        Example:
            >>> import jmvn
            >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> print(f"{model.estimate_effects(targets=['effect'])['estimate'][0]:.1f}")
            2.0
        """
        if isinstance(state := self.fitted_state, SurfaceState):
            return effects.estimate_effects(state, level, targets)
        return estimate_slopes(state, level, targets)

    @with_float64
    def extrapolated(self, given: Any) -> pd.Series:
        """Test whether each query is far outside the data, as `predict` does.

        Args:
            given: one query, or a table of them.

        Returns:
            A boolean for each query, indexed by row.

        Raises:
            InputError: if `given` has an unknown column or an invalid value.

        Example:
            >>> import jmvn
            >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> model.extrapolated({"dose": 50}).tolist()
            [True]
        """
        state = self.fitted_state
        queries = read_queries(state.spec, given)
        flags = flag_extrapolation(state, queries)
        return pd.Series(flags, pd.Index(queries.index, name="row"), name="extrapolated")

    @with_float64
    def impute(self, table: Any, *, level: float = 0.95) -> imputation.Imputation:
        """Fill a table's missing and censored cells.

        Args:
            table: a table with some of the model's columns.
            level: the probability within each cell's interval.

        Returns:
            The completed `table`, the imputed `cells` with their uncertainty, and `draws(count)`
            for multiple imputation.

        Raises:
            InputError: if `table` or `level` is invalid.

        Example:
            >>> import jmvn
            >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> model.impute({"dose": [2.5], "effect": [None]}).table["effect"].round(1).tolist()
            [5.0]
        """
        return imputation.Imputation(self.fitted_state, table, check_level(level))

    @with_float64
    def membership(self, table: Any) -> pd.DataFrame:
        """Compute each row's probability of each component, given its values and ranges.

        Args:
            table: one query, or a table of them.

        Returns:
            A row for each query, and a column for each of the `component_names`.

        Raises:
            InputError: if `table` has an unknown numeric column or an invalid value.

        Example:
            >>> import jmvn
            >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> model.membership({"dose": 2.5}).to_numpy()
            array([[1.]])
        """
        queries = read_queries(self.fitted_state.spec, table)
        responsibilities = (
            1.0 if self.inputs else compute_responsibilities(self._joint_state, queries)
        )
        return pd.DataFrame(responsibilities, queries.index, list(self.component_names))

    @with_float64
    def summary(self) -> pd.DataFrame:
        """Summarize the posterior, on the model's scale.

        Returns:
            A row for each component and column, with the posterior `mean`, its `mean_sd`, and a
            new row's `sd`. A column on a log scale is named "log" and its name. A surface's
            means are over its runs, for the numeric columns.

        Example:
            >>> import jmvn
            >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> model.summary()["mean"].round(2).tolist()
            [3.0, 6.02]
        """
        if isinstance(state := self.fitted_state, SurfaceState):
            return surface_description.build_surface_summary(state)
        return description.build_summary(state)

    @with_float64
    def describe_components(self) -> dict[description.ComponentName, tuple[float, Mixture]]:
        """Split `distribution` by component.

        Returns:
            By component name, its weight and its predictive: a mixture with one Student-t for each
            kept draw. Under the default prior, components that hold no rows are left out.

        Example:
            >>> import jmvn
            >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> weight, predictive = model.describe_components()[0]
            >>> weight, predictive.dim
            (1.0, 2)
        """
        return description.describe_components(self._joint_state)

    @with_float64
    def describe_mean(
        self, column: str
    ) -> dict[description.ComponentName, description.MeanDistributions]:
        """Give the distribution of a column's mean under the prior, the data and both.

        Args:
            column: the column's name.

        Returns:
            By component name, the `priors`, `data_alone` and `posterior`, on the model's scale.

        Raises:
            InputError: if `column` is not modeled, or is categorical.

        Example:
            >>> import jmvn
            >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> print(model.describe_mean("dose")[0].posterior.mean)
            [3.]
        """
        state, column_index = self.fitted_state, self.get_column_index(column)
        if state.spec.is_categorical[column_index]:
            raise InputError(f"Column {format_list([column])} is categorical, so it has no mean.")
        if isinstance(state, SurfaceState):
            return {0: surface_description.describe_surface_mean(state, column_index)}
        return {
            name: description.describe_mean(state, component, column_index)
            for component, name in enumerate(self.component_names)
        }

    @with_float64
    def sensitivity(
        self, given: Any = None, *, targets: Sequence[str] | None = None
    ) -> Sensitivity:
        """Measure how the prior and each row shift the posterior means, or one prediction.

        Args:
            given: one query of exact values. By default, the means are examined.
            targets: the columns to examine. By default, all that are not given.

        Returns:
            First-order shifts for changes to the `prior` and for omitted `rows`, and `conflicts`.

        Raises:
            InputError: if a column is unknown, `given` has a range, or every target is given.

        Example:
            >>> import jmvn
            >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> model.sensitivity().conflicts
            ()
        """
        query = None if given is None else read_single_query(self.fitted_state.spec, given)
        if isinstance(state := self.fitted_state, SurfaceState):
            return compute_surface_sensitivity(state, query, targets)
        return compute_sensitivity(state, query, targets)

    def get_column_index(self, name: str) -> int:
        """Find a column as every method does, ignoring case and outer spaces.

        Args:
            name: the column's name.

        Returns:
            Its index in `columns`, and so in `distribution`.

        Raises:
            InputError: if the column is unknown or was set aside.

        Example:
            >>> import jmvn
            >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> model.get_column_index("Effect")
            1
        """
        return self.fitted_state.spec.get_column_index(name)

    def read_rows(self, table: Any = None) -> description.ParsedRows | None:
        """Parse rows as the model does, or return those that it stores.

        Args:
            table: one query, or a table, whose other columns are ignored. By default, the stored
                rows: after `load`, only those that the file holds.

        Returns:
            The rows' `cells`, `values`, `weights` and `labels`. None if `table` is None and the
            model stores no rows.

        Raises:
            InputError: if `table` has none of the model's columns, or an invalid value.

        Example:
            >>> import jmvn
            >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> model.read_rows().values["dose"].tolist()
            [1.0, 2.0, 3.0, 4.0, 5.0]
        """
        spec, stored = self.fitted_state.spec, self.fitted_state.rows
        if table is not None:
            return description.build_parsed_rows(spec, read_queries(spec, table, strict=False))
        if stored is None:
            return None
        return description.build_parsed_rows(spec, stored[~stored.is_synthetic])

    def drop_rows(self) -> Model:
        """Copy the model without its stored rows, such as for a pickle that holds no raw data.

        Returns:
            A model with the same predictions. A sampled model needs its rows to `update`, `merge`
            or `save`, so its copy cannot.

        Raises:
            InputError: for a response surface, which predicts from its rows.

        Example:
            >>> import jmvn
            >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> print(model.drop_rows().read_rows())
            None
        """
        if isinstance(state := self.fitted_state, SurfaceState):
            raise InputError(
                "A response surface predicts from its rows, so they cannot be dropped. For a model "
                "that needs none, fit with inputs=[]."
            )
        return Model(dataclasses.replace(state, rows=None))

    @with_float64
    def update(self, rows: Any, *, labels: Any = None, weights: Any = None) -> Model:
        """Add rows to the model.

        Args:
            rows: a table, whose columns are matched by name.
            labels: each new row's component, as a column's name or an array.
            weights: how many times each new row counts, as a column's name or an array.

        Returns:
            The model that a fit to all the rows, old and new, would give.

        Raises:
            InputError: if `rows`, `labels` or `weights` does not match the model.

        Example:
            >>> import jmvn
            >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> model.update({"dose": [6], "effect": [12.2]}).count
            6.0
        """
        self._check_rows_kept("update")
        if not isinstance(state := self.fitted_state, SurfaceState):
            return Model(updating.update_state(state, rows, labels, weights))
        if labels is not None:
            raise InputError("A response surface has no labels, so new rows cannot have them.")
        return Model(update_surface(state, rows, weights))

    @with_float64
    def merge(self, other: Model) -> Model:
        """Pool two models, with their common prior counted once.

        Args:
            other: a model of other rows, with the same columns and prior.

        Returns:
            The model of both models' rows.

        Raises:
            InputError: if the models are incompatible, or evidently share rows.

        Example:
            >>> import jmvn
            >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> other = jmvn.fit({"dose": [2, 4, 6, 7, 9], "effect": [4.2, 8.1, 11.7, 14.3, 18]})
            >>> model.merge(other).count
            10.0
        """
        if not isinstance(other, Model):
            raise InputError(
                f"other must be a Model, not {type(other).__name__}. For rows, use update."
            )
        for model in self, other:
            model._check_rows_kept("merge")
        match self.fitted_state, other.fitted_state:
            case FittedState() as first, FittedState() as second:
                return Model(updating.merge_states(first, second))
            case SurfaceState() as first_surface, SurfaceState() as second_surface:
                return Model(merge_surfaces(first_surface, second_surface))
        raise InputError(
            f"Only one of the models is a response surface, with inputs "
            f"{format_list(self.inputs + other.inputs)}. Fit both alike, or use update."
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model. A surface's or a sampled model's file holds rows, with a `Notice`.

        Args:
            path: the file to create, or to replace atomically.

        Raises:
            InputError: if `path` cannot be written.

        Example:
            >>> import tempfile
            >>> import jmvn
            >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> with tempfile.TemporaryDirectory() as directory:
            ...     model.save(f"{directory}/doses.jmvn")
        """
        self._check_rows_kept("save")
        serialization.save_state(self.fitted_state, path)

    def __repr__(self) -> str:
        if self.inputs:
            names = f"inputs {format_list(self.inputs)}, outputs {format_list(self.outputs)}"
            return f"<jmvn.Model: response surface, {self.count:,g} rows, {names}>"
        kind = "one Gaussian" if self.components == 1 else f"{self.components} Gaussians"
        return f"<jmvn.Model: {kind}, {self.count:,g} rows, columns {format_list(self.columns)}>"

    @functools.cached_property
    @with_float64
    def _joint_state(self) -> FittedState:
        state = self.fitted_state
        return (
            surface_description.fit_straight_line(state)
            if isinstance(state, SurfaceState)
            else state
        )

    def _check_rows_kept(self, method: str) -> None:
        if self.fitted_state.sampling is not None and self.fitted_state.rows is None:
            raise InputError(
                f"{method} needs a sampled model's rows, and drop_rows removed them. "
                "Use the original model."
            )


@with_float64
def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote.

    Args:
        path: the model's file.

    Returns:
        The model.

    Raises:
        InputError: if the file is absent, damaged, or of a newer format.

    Example:
        >>> import tempfile
        >>> import jmvn
        >>> model = jmvn.fit({"dose": [1, 2, 3, 4, 5], "effect": [2.1, 3.9, 6.2, 7.8, 10.1]})
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     model.save(f"{directory}/doses.jmvn")
        ...     jmvn.load(f"{directory}/doses.jmvn").columns
        ('dose', 'effect')
    """
    return Model(serialization.load_state(path))


def is_saved_model(path: Path) -> bool:
    """Whether `path` is a file for `load`, valid or not, rather than a table for `fit`."""
    # Reading from a pipe would consume its first bytes.
    return path.is_file() and serialization.is_model_file(path)
