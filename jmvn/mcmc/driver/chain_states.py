"""The states of many chains as one pytree: a leading axis of chains, except in `Shared` nodes."""

from collections.abc import Callable
from typing import Any

import jax

from jmvn.mcmc.kernel import Shared


def map_state_nodes(
    per_chain: Callable[[Any], Any], shared: Callable[[Shared], Any], states: Any
) -> Any:
    """Apply `shared` to each `Shared` node, and `per_chain` to each leaf outside them."""
    return jax.tree.map(
        lambda node: shared(node) if isinstance(node, Shared) else per_chain(node),
        states,
        is_leaf=lambda node: isinstance(node, Shared),
    )


def map_per_chain_leaves(function: Callable[[Any], Any], states: Any) -> Any:
    return map_state_nodes(function, lambda node: node, states)


def get_chain_axes(states: Any) -> Any:
    """The axis specification of `states`, for `jax.vmap`."""
    return map_state_nodes(lambda _: 0, lambda _: None, states)


def get_chain_shapes(states: Any) -> Any:
    """The shapes and dtypes of one chain's state."""
    return map_per_chain_leaves(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), states
    )


def map_chains(function: Callable[[Any], Any], states: Any) -> Any:
    """Apply `function` to each chain's state, and stack the results."""
    return jax.vmap(function, (get_chain_axes(states),))(states)


def update_chains(function: Callable[..., Any], states: Any, *per_chain_args: Any) -> Any:
    """Replace each chain's state by the result of `function`."""
    axes = get_chain_axes(states)
    return jax.vmap(function, (axes, *[0] * len(per_chain_args)), axes)(states, *per_chain_args)
