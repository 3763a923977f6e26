"""`Model.estimate_effects` for a surface: main effects, curvatures and two-way interactions."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jmvn.foundations.errors import InputError
from jmvn.io.column_names import quote_text
from jmvn.regression.effects import compute_contrast_quantiles
from jmvn.table.host import check_level, derive_key, map_rows
from jmvn.table.surface.blends import project_to_blend
from jmvn.table.surface.runs import find_blocks
from jmvn.table.surface.state import SurfaceState

MAX_EFFECT_COUNT = 2000
_MAX_COUNTED_RUNS = 4096
_RESOLUTION = 1e-6  # of an output's range
_BACKGROUND_COUNTS = 16, 32, 64  # of the other inputs' settings, over which an effect is averaged
_LEVEL_QUANTILES = 0.15, 0.85  # in a central composite design, these are its factorial levels
_CELL_COUNT = 4  # of a contrast

_compute_contrast_quantiles = jax.jit(compute_contrast_quantiles)


class _Change(NamedTuple):
    """One input, moved from a low to a high setting. `coded` is -1 and 1 at those, in each run."""

    input: int
    low: float
    high: float
    coded: np.ndarray


class _Contrast(NamedTuple):
    """Σ coefficients[i] · (the mean output with the changed inputs at cells[i]).

    `regressor` is the term's value in each run, for an effect of 1.
    """

    effect: str
    changes: tuple[_Change, ...]
    cells: Sequence[tuple[float, ...]]
    coefficients: list[float]
    regressor: np.ndarray


def estimate_effects(
    state: SurfaceState, level: float, targets: Sequence[str] | None
) -> pd.DataFrame:
    spec, tail = state.spec, (1 - check_level(level)) / 2
    columns = read_output_targets(state, targets)
    contrasts = [*itertools.islice(_list_contrasts(state), MAX_EFFECT_COUNT + 1)]
    if not 0 < len(contrasts) <= MAX_EFFECT_COUNT:
        raise InputError(
            f"The inputs must have from 1 to {MAX_EFFECT_COUNT:,} effects, but have "
            f"{'more' if contrasts else 'none, since none varies'}. Change the inputs."
        )
    if level not in state.effect_quantiles:
        state.effect_quantiles[level] = _compute_quantiles(state, contrasts, tail)
    quantiles = state.effect_quantiles[level]
    labels, frames = pd.DataFrame([_label_contrast(state, each) for each in contrasts]), []
    for column in columns:
        estimate, lower, upper = quantiles[:, np.searchsorted(spec.output_indices, column)].T
        frame = labels.assign(estimate=estimate, lower=lower, upper=upper)
        frame.insert(0, "target", spec.scale_names[column])
        frames.append(
            frame.assign(importance=_compute_importance(state, contrasts, estimate, column))
        )
    return pd.concat(frames, ignore_index=True)


def read_output_targets(state: SurfaceState, targets: Sequence[str] | None) -> list[int]:
    """The column indices of `targets`, which must be outputs. By default, of all outputs."""
    spec = state.spec
    columns = [
        *dict.fromkeys(spec.get_column_indices(spec.outputs if targets is None else targets))
    ]
    for column in np.intersect1d(columns, spec.input_indices)[:1]:
        raise InputError(
            f"Column {quote_text(spec.columns[column])} is an input, but targets must be outputs."
        )
    if not columns:
        raise InputError("targets is empty. Name at least one column, or pass None for all.")
    return columns


def _compute_quantiles(state: SurfaceState, contrasts: list[_Contrast], tail: float) -> np.ndarray:
    """Each contrast's median and limits, for each output: shape (c, q, 3)."""
    generator = np.random.default_rng(derive_key(state.spec.seed))
    runs = generator.permutation(state.settings)[:_MAX_COUNTED_RUNS]
    backgrounds = [_find_backgrounds(runs, contrast) for contrast in contrasts]
    largest = max(len(weights) for _, weights in backgrounds)
    count = next(count for count in _BACKGROUND_COUNTS if largest <= count)

    def compute_chunk(indices: np.ndarray) -> jax.Array:
        terms = [_build_points(state, contrasts[i], backgrounds[i], count) for i in indices]
        points, coefficients = map(np.array, zip(*terms, strict=True))
        probabilities = np.array([0.5, tail, 1 - tail])
        return _compute_contrast_quantiles(state.surface, points, coefficients, probabilities)

    quantiles = map_rows(compute_chunk, np.arange(len(contrasts)), width=2**21, min_length=4)
    # An additive input's interactions are exactly zero, and must not get a sign from rounding.
    resolution = _RESOLUTION * np.ptp(state.data_range[:, state.spec.output_indices], axis=0)
    return np.where(abs(quantiles) < resolution[:, None], 0, quantiles)


def _list_contrasts(state: SurfaceState) -> Iterator[_Contrast]:
    is_categorical = state.spec.is_categorical[state.spec.input_indices]
    changes = [*_list_changes(state.settings, is_categorical)]
    for change in changes:
        yield _Contrast(
            "main", (change,), [(change.high,), (change.low,)], [1, -1], change.coded / 2
        )
    for change in changes:
        if not is_categorical[change.input] and len(np.unique(change.coded)) > 2:
            cells = [(change.high,), (change.low,), ((change.low + change.high) / 2,)]
            yield _Contrast("curvature", (change,), cells, [0.5, 0.5, -1], change.coded**2)
    is_block = find_blocks(state.spec)
    for pair in itertools.combinations([each for each in changes if not is_block[each.input]], 2):
        first, second = pair
        # Two parts of a blend cannot both be high, so their interaction shows as curvature.
        is_blended = any(
            np.isin([first.input, second.input], parts).all() for parts, _ in state.blends
        )
        if first.input != second.input and not is_blended:
            corners = [*itertools.product((first.high, first.low), (second.high, second.low))]
            regressor = (first.coded - first.coded.mean()) * (second.coded - second.coded.mean())
            yield _Contrast("interaction", pair, corners, [0.5, -0.5, -0.5, 0.5], regressor / 2)


def _list_changes(runs: np.ndarray, is_categorical: np.ndarray) -> Iterator[_Change]:
    for index, values in enumerate(runs.T):
        if is_categorical[index]:
            levels = np.unique(values[values >= 0])
            for code in levels[1:]:
                yield _Change(index, levels[0], code, 2.0 * (values == code) - 1)
        elif np.ptp(values) > 0:
            low = np.quantile(values, _LEVEL_QUANTILES[0], method="inverted_cdf")
            high = -np.quantile(-values, 1 - _LEVEL_QUANTILES[1], method="inverted_cdf")
            low, high = (low, high) if low < high else (values.min(), values.max())
            yield _Change(index, low, high, (2 * values - low - high) / (high - low))


def _find_backgrounds(runs: np.ndarray, contrast: _Contrast) -> tuple[np.ndarray, np.ndarray]:
    """The other inputs' distinct settings, or a sample of them, and their weights."""
    runs = runs.copy()
    runs[:, [change.input for change in contrast.changes]] = 0
    settings, counts = np.unique(runs, axis=0, return_counts=True)
    if len(settings) > _BACKGROUND_COUNTS[-1]:
        settings, counts = runs[: _BACKGROUND_COUNTS[-1]], np.ones(_BACKGROUND_COUNTS[-1], int)
    return settings, counts / counts.sum()


def _build_points(
    state: SurfaceState, contrast: _Contrast, background: tuple[np.ndarray, np.ndarray], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """A contrast's points and coefficients, padded to `count` backgrounds in each of four cells."""
    (settings, weights), changed = background, [change.input for change in contrast.changes]
    points = np.tile(np.resize(settings, (count, settings.shape[1])), (_CELL_COUNT, 1, 1))
    points[..., changed] = np.resize(contrast.cells, (_CELL_COUNT, len(changed)))[:, None]
    is_changed = np.isin(np.arange(points.shape[-1]), changed)
    for blend in state.blends:
        if is_changed[blend.columns].any():
            low, high = (np.where(is_changed, points, limit) for limit in (0, np.inf))
            points = project_to_blend(points, low, high, blend)
    coefficients = np.zeros((_CELL_COUNT, count))
    coefficients[: len(contrast.cells), : len(weights)] = np.outer(contrast.coefficients, weights)
    return points.reshape(-1, points.shape[-1]), coefficients.ravel()


def _label_contrast(state: SurfaceState, contrast: _Contrast) -> dict[str, Any]:
    spec, names, changes = state.spec, [], []
    for change in contrast.changes:
        names.append(name := spec.inputs[change.input])
        if name in spec.categories:
            ends = [spec.categories[name][int(code)] for code in (change.low, change.high)]
        else:
            column = spec.input_indices[[change.input]]
            ends = [f"{end:.6g}" for end in spec.to_table_units(np.array(change[1:3]), column)]
        changes.append(" → ".join(ends))
    return {"input": " × ".join(names), "effect": contrast.effect, "change": " × ".join(changes)}


def _compute_importance(
    state: SurfaceState, contrasts: list[_Contrast], estimates: np.ndarray, column: int
) -> np.ndarray:
    """The fraction of the output's variance over the runs that each term accounts for.

    Correlated terms share what they explain together, in proportion to their own variances.
    A categorical input's term is the sum over its levels, whose rows all get that value.
    """
    terms: dict[tuple[Any, ...], Any] = {}
    keys = [(each.effect, *(change.input for change in each.changes)) for each in contrasts]
    for key, contrast, estimate in zip(keys, contrasts, estimates, strict=True):
        terms[key] = terms.get(key, 0) + estimate * contrast.regressor
    rows = state.rows[state.run_weights > 0]
    limits = [np.where(np.isinf(bound), np.nan, bound)[:, column] for bound in rows.bounds]
    values = np.fmax(rows.values[:, column], np.fmax(*limits))
    variances = np.array([np.var(terms[key]) for key in keys])
    explained = min(np.var(sum(terms.values())) / np.nanvar(values), 1)
    return explained * variances / (sum(map(np.var, terms.values())) or 1)
