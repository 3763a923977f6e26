"""Chains as an xarray DataTree, which ArviZ reads."""

from typing import Any

import jax
import numpy as np
from chex import ArrayTree
from jax.experimental.multihost_utils import process_allgather

from jmvn.foundations.arguments import check_type
from jmvn.foundations.errors import InputError
from jmvn.mcmc.result import Chains


def to_datatree(chains: Chains) -> Any:
    """Convert the draws to an `xarray.DataTree` for ArviZ. Needs the `xarray` extra.

    ArviZ 1 accepts the tree directly; ArviZ 0.23 needs `arviz.from_datatree(tree)`.

    Args:
        chains: the result of `run_chains`.

    Returns:
        A tree whose group "posterior" has a variable for each leaf, named by its path, or "x" for
        a plain array. Its group "chain_stats" holds `chains.info`, such as the acceptance rates.

    Raises:
        InputError: if `chains` holds no draws, or a leaf's name is not unique or is an axis name.
        ImportError: if xarray is not installed.

    Example:
        >>> import jax, jmvn
        >>> kernel = jmvn.gibbs(jmvn.Gaussian([0.0, 0.0], [[1.0, 0.99], [0.99, 1.0]]))
        >>> tree = jmvn.to_datatree(jmvn.run_chains(jax.random.key(0), kernel, draws=100))
        >>> tree["posterior"]["x"].dims
        ('chain', 'draw', 'x_dim_0')
    """
    check_type("chains", chains, Chains)
    if chains.draws is None:
        raise InputError("chains holds no draws, since it was run with moments=True.")
    try:
        from xarray import Dataset, DataTree
    except ImportError as error:
        raise ImportError(
            "to_datatree needs xarray 2024.11 or newer: pip install xarray."
        ) from error

    def build_dataset(tree: ArrayTree, axes: tuple[str, ...]) -> Dataset:
        variables = {}
        for path, leaf in jax.tree.leaves_with_path(tree):
            name = _format_variable_name(path)
            if name in variables or name in axes:
                raise InputError(f"The name {name!r} is taken. Rename that entry of the state.")
            event_axes = [f"{name}_dim_{i}" for i in range(leaf.ndim - len(axes))]
            variables[name] = ((*axes, *event_axes), _to_host_array(leaf))
        data = Dataset(variables, attrs={"inference_library": "jmvn"})
        return data.assign_coords({axis: np.arange(size) for axis, size in data.sizes.items()})

    groups = {"posterior": build_dataset(chains.draws, ("chain", "draw"))}
    if chains.info:
        groups["chain_stats"] = build_dataset(chains.info, ("chain",))
    return DataTree.from_dict(groups)


def _format_variable_name(path: tuple[Any, ...]) -> str:
    name = jax.tree_util.keystr(path, simple=True, separator=".").replace("/", ".")
    return name if name[:1] and not name[0].isdigit() else f"x{name}"


def _to_host_array(leaf: jax.Array | np.ndarray) -> np.ndarray:
    is_distributed = isinstance(leaf, jax.Array) and not leaf.is_fully_addressable
    return np.asarray(process_allgather(leaf, tiled=True) if is_distributed else leaf)
