"""The effects in a joint model: regression slopes and partial correlations, with intervals."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jmvn.conjugate.slopes import compute_effect_quantiles
from jmvn.foundations.errors import InputError
from jmvn.foundations.pytree import index_tree
from jmvn.table.fitted_state import FittedState
from jmvn.table.host import check_level, with_float64
from jmvn.table.queries.description import describe_components

_EFFECT_NAMES = "slope", "partial correlation"


@with_float64
def estimate_slopes(
    state: FittedState, level: float, targets: Sequence[str] | None
) -> pd.DataFrame:
    """Each target's slope on, and partial correlation with, each other column, given the rest.

    Estimates are posterior medians on the model's scale, with equal-tailed intervals of probability
    `level`. `targets` defaults to every column.
    """
    spec, tail = state.spec, (1 - check_level(level)) / 2
    if len(spec.columns) < 2:
        raise InputError("Effects need at least two modeled columns, but this model has one.")
    requested = spec.get_column_indices(spec.columns if targets is None else targets)
    indices = list(dict.fromkeys(requested))
    if not indices:
        raise InputError("targets is empty. Name at least one column, or pass None for all.")
    names = np.array(spec.scale_names, object)
    labels = {
        "target": np.repeat(names[indices], 2 * (len(names) - 1)),
        "input": np.concatenate([np.delete(names, index) for index in indices]).repeat(2),
        "effect": np.tile(np.array(_EFFECT_NAMES, object), len(indices) * (len(names) - 1)),
    }
    is_mixture, ensemble, frames = spec.components > 1, state.ensemble, []
    for name in describe_components(state) if is_mixture else spec.component_names:
        draws = index_tree(
            ensemble.posteriors.components, np.s_[:, spec.component_names.index(name)]
        )
        quantiles = compute_effect_quantiles(
            np.asarray(ensemble.log_weights), draws, indices, np.array([0.5, tail, 1 - tail])
        )
        estimate, lower, upper = np.stack(quantiles, 2).reshape(-1, 3).T
        columns = {**labels, "estimate": estimate, "lower": lower, "upper": upper}
        frames.append(pd.DataFrame({"component": name, **columns} if is_mixture else columns))
    return pd.concat(frames, ignore_index=True)
