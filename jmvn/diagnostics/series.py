"""Conversion between a user's draws and series: one array of shape (columns, chains, draws)."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from chex import ArrayTree
from jax import Array

from jmvn.diagnostics.units import normalize_leaf
from jmvn.foundations.arguments import promote_to_float
from jmvn.foundations.chunking import fill_blocks, get_block_length
from jmvn.foundations.errors import InputError
from jmvn.foundations.pytree import pytree
from jmvn.foundations.runtime_checks import as_array_tree, require


@pytree
class Draws:
    """A pytree whose leaves have shape (chains, draws, ...)."""

    tree: Any

    @staticmethod
    def from_tree(draws: ArrayTree, min_draws: int = 1) -> "Draws":
        """Check a user's draws, of which each chain needs `min_draws` or more."""
        tree = as_array_tree("draws", draws)
        shapes = [leaf.shape for leaf in jax.tree.leaves(tree)]
        if len({shape[:2] for shape in shapes}) != 1 or len(shapes[0]) < 2 or not shapes[0][0]:
            raise InputError(
                f"draws must have leaves of shape (chains, draws, ...), but has {shapes}. "
                "Pass a run's .draws; for a single chain x, pass x[None]."
            )
        if shapes[0][1] < min_draws:
            raise InputError(
                f"draws has {shapes[0][1]} in each chain, and needs at least {min_draws}. "
                "For many short chains, use nested_rhat."
            )
        return Draws(tree)

    def normalize_units(self) -> tuple["Draws", Any]:
        """The draws in a form that survives a cast to float32, and each leaf's `Units`."""
        leaves, structure = jax.tree.flatten(self.tree)
        normalized, units = zip(*map(normalize_leaf, leaves), strict=True)
        tree = jax.tree.unflatten(structure, normalized)
        return Draws(tree), jax.tree.unflatten(structure, units)

    def to_series(self) -> Array:
        """The flattened leaves as one float array of shape (columns, chains, draws)."""
        leaves = jax.tree.leaves(self.tree)
        leaves = [
            promote_to_float(jnp.result_type(*leaves, float), draws=leaf)[0] for leaf in leaves
        ]
        flat = [_replicate_leaf(x).reshape(*x.shape[:2], math.prod(x.shape[2:])) for x in leaves]
        return jnp.moveaxis(jnp.concatenate(flat, -1), -1, 0)

    def unflatten_columns(self, values: Array) -> Any:
        """Give `values`, of shape (columns, *axes), the draws' structure, with `axes` leading."""
        leaves, structure = jax.tree.flatten(self.tree)
        ends = np.cumsum([math.prod(leaf.shape[2:]) for leaf in leaves])
        segments = jnp.split(jnp.moveaxis(values, 0, -1), ends[:-1], -1)
        pairs = zip(segments, leaves, strict=True)
        reshaped = [segment.reshape(segment.shape[:-1] + leaf.shape[2:]) for segment, leaf in pairs]
        return jax.tree.unflatten(structure, reshaped)


def _replicate_leaf(leaf: Array) -> Array:
    """On a mesh with explicit axes, JAX does not gather the chains implicitly."""
    sharding = jax.typeof(leaf).sharding
    replicated = sharding.update(spec=jax.sharding.PartitionSpec())
    return jax.reshard(leaf, replicated) if any(sharding.spec) else leaf


def require_finite_columns(series: Array, name: str = "draws") -> Array:
    return require(
        jnp.isfinite(series).all((1, 2)),
        f"{name} holds NaN or an infinite value, in flattened column {{index}}. "
        "Find the cause and run the chains again.",
    )


def map_columns(function: Callable[[Array], Any], series: Array) -> Any:
    """Apply `function` to each (chains, draws) column, with few of them in memory at once."""
    return map_indices(lambda i: function(series[i]), len(series), math.prod(series.shape[1:]))


def map_indices(function: Callable[[Array], Any], total: int, width: int) -> Any:
    """Apply `function`, which works on `width` numbers, to range(total), a block at a time."""
    apply = jax.jit(jax.vmap(function))  # traced once, although `fill_blocks` calls it twice

    def apply_to_block(start: Any, size: int) -> Any:
        return apply(start + jnp.arange(size, dtype=jnp.uint32))

    return fill_blocks(apply_to_block, total, get_block_length(width, 0.5))


def standardize_column(column: Array) -> tuple[Array, Array]:
    """A column's offsets from its first draw, scaled into [−1, 1], and the divisor used."""
    offsets = column - column[0, 0]
    scale = jax.lax.stop_gradient(abs(offsets).max())
    scale = jnp.where(scale > 0, scale, 1)
    return offsets / scale, scale


def split_chains(column: Array) -> Array:
    """Each half of each chain as a chain of its own, so that R-hat detects a trend."""
    half = column.shape[-1] // 2
    return jnp.concatenate([column[..., :half], column[..., -half:]], -2)
