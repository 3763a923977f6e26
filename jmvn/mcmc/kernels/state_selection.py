"""The entries of a state that a Metropolis step updates."""

from typing import Any

import jax
import numpy as np

from jmvn.foundations.arguments import normalize_indices, normalize_ints
from jmvn.foundations.errors import InputError

# None for everything, else one name or index, or several.
Selection = str | int | tuple[str | int, ...] | None


def as_selection(only: Any) -> Selection:
    is_sequence = isinstance(only, list | tuple | range) or np.ndim(only) > 0
    if only is None:
        return None
    names = [
        name if isinstance(name, str) else normalize_ints(name, "only")[0]
        for name in (only if is_sequence else [only])
    ]
    if not names or len(set(names)) < len(names):
        raise InputError(f"only must name at least one entry, and each once, but is {only}.")
    return tuple(names) if is_sequence else names[0]


def get_selected(state: Any, only: Selection) -> Any:
    """One entry of a state, or a tuple of them; of an array, those along its first axis."""
    if only is None:
        return state
    if isinstance(state, jax.Array):
        return state[_get_array_index(state, only)]
    children, _, indices = _flatten_one_level(state, only)
    return tuple(children[i] for i in indices) if isinstance(only, tuple) else children[indices[0]]


def set_selected(state: Any, only: Selection, values: Any) -> Any:
    """Copy `state`, with `values` as the entries that `only` selects."""
    if only is None:
        return values
    if isinstance(state, jax.Array):
        return state.at[_get_array_index(state, only)].set(values)
    children, structure, indices = _flatten_one_level(state, only)
    for index, child in zip(indices, values if isinstance(only, tuple) else [values], strict=True):
        children[index] = child
    return structure.unflatten(children)


def _get_array_index(state: jax.Array, only: Selection) -> np.ndarray | int:
    indices = normalize_indices(
        normalize_ints(only, "only"), "only", state.shape[0] if state.shape else 0
    )
    return np.array(indices) if isinstance(only, tuple) else indices[0]


def _flatten_one_level(state: Any, only: Selection) -> tuple[list[Any], Any, list[int]]:
    """The state's children, its outermost structure, and the indices that `only` selects."""
    entries, structure = jax.tree.flatten_with_path(state, lambda node: node is not state)
    names = [jax.tree_util.keystr(path, simple=True) for path, _ in entries]
    requested = [str(name) for name in (only if isinstance(only, tuple) else [only])]
    if unknown := [name for name in requested if name not in names]:
        raise InputError(f"only names {unknown}, but the state's entries are {names}.")
    return [child for _, child in entries], structure, [names.index(name) for name in requested]
