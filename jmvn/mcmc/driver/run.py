"""`run_chains`: its arguments and their checks."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from chex import ArrayTree, PRNGKey
from jax.sharding import Mesh

from jmvn.foundations.arguments import check_nonnegative_int, check_positive_int, check_type
from jmvn.foundations.errors import InputError
from jmvn.foundations.progress import is_interactive
from jmvn.foundations.pytree import pytree, replace_fields, static_field
from jmvn.foundations.runtime_checks import as_array_tree, is_traced
from jmvn.mcmc.driver.chain_states import get_chain_shapes
from jmvn.mcmc.driver.loop import MAX_STEPS, MAX_STEPS_MESSAGE, RunStart, run_schedule
from jmvn.mcmc.driver.progress import is_long_run, run_with_progress_bar
from jmvn.mcmc.driver.schedule import RunSchedule
from jmvn.mcmc.kernel import Kernel
from jmvn.mcmc.result import Chains
from jmvn.mcmc.user_function import UserFunction


def run_chains(
    key: PRNGKey,
    kernel: Kernel,
    *,
    draws: int,
    chains: int = 4,
    warmup: int | None = None,
    thin: int = 1,
    init: Any = None,
    mesh: Mesh | None = None,
    keep: Callable[[Any], Any] | None = None,
    moments: bool = False,
    progress: bool | None = None,
) -> Chains:
    """Run several chains of a kernel.

    Args:
        key: any JAX key.
        kernel: from `gibbs`, `metropolis`, `gibbs_cycle`, `semiconjugate_gibbs` or `mixture_gibbs`.
        draws: the number of draws to record from each chain.
        chains: the number of chains.
        warmup: the number of initial steps to discard. By default, the kernel chooses.
        thin: the number of steps for each recorded draw.
        init: one initial position, one for each chain along a leading axis, or an earlier result.
            With the same key, an earlier result resumes as if it were one longer run.
        mesh: devices over which to shard the chains. The draws do not depend on it.
        keep: a function of a draw, whose value is recorded instead of the draw.
        moments: record only each chain's running mean and variance, in constant memory.
        progress: whether to show a progress bar. By default, for long runs on a terminal or in a
            notebook; never under jit.

    Returns:
        `Chains`, whose `draws` have leaves of shape (chains, draws, ...).

    Raises:
        InputError: if a count is out of range, the kernel rejects `init`, or a chain becomes
            invalid. Under jit, an invalid chain's draws are NaN instead.

    Example:
        >>> import jax, jmvn
        >>> kernel = jmvn.gibbs(jmvn.Gaussian([0.0, 0.0], [[1.0, 0.99], [0.99, 1.0]]))
        >>> jmvn.run_chains(jax.random.key(0), kernel, draws=100).draws.shape
        (4, 100, 2)
    """
    check_type("kernel", kernel, Kernel)
    chains = check_positive_int(chains, "chains")
    draws = check_positive_int(draws, "draws")
    thin = check_positive_int(thin, "thin")
    start, default_warmup = _resolve_init(kernel, init, chains)
    warmup = default_warmup if warmup is None else check_nonnegative_int(warmup, "warmup")
    windows = min(kernel.windows(warmup), warmup)
    window_length, burn_in = divmod(warmup, windows) if windows else (0, warmup)
    schedule = RunSchedule(
        chains=chains,
        windows=windows,
        window_length=window_length,
        total_windows=windows,
        burn_in=burn_in,
        draws=draws,
        thin=thin,
        moments=bool(moments),
        mesh=_resolve_mesh(mesh, chains),
    )
    if schedule.steps > MAX_STEPS:
        raise InputError(MAX_STEPS_MESSAGE)
    keep = UserFunction.from_callable("keep", _keep_draw if keep is None else keep)
    arguments = key, kernel, keep, start

    def get_state_shapes() -> Any:
        return get_chain_shapes(jax.eval_shape(lambda: run_schedule(*arguments, schedule).state))

    if progress is None:
        progress = is_interactive() and is_long_run(kernel, get_state_shapes(), schedule)
    # Inside jit, a new array is traced even if no argument is.
    has_bar = progress and not is_traced((arguments, jnp.zeros(())))
    return (run_with_progress_bar if has_bar else run_schedule)(*arguments, schedule)


def _keep_draw(draw: ArrayTree) -> ArrayTree:
    return draw


def _resolve_init(kernel: Kernel, init: Any, chains: int) -> tuple[RunStart, int]:
    """Where the run begins, and its default warm-up."""
    if isinstance(init, Chains):
        if init.valid.shape != (chains,):
            raise InputError(f"init holds {init.valid.size} chains. Pass chains={init.valid.size}.")
        return RunStart(replace_fields(init, draws=None, moments=None)), 0
    init = as_array_tree("init", init)
    layout = _infer_init_layout(kernel, init, chains)
    return RunStart(init, is_broadcast=layout.is_broadcast), layout.default_warmup


@pytree
class _InitLayout:
    is_broadcast: bool = static_field()
    default_warmup: int = static_field()


# The result is static. jit only caches it, so that the kernel is not traced on every call.
@functools.partial(jax.jit, static_argnums=2)
def _infer_init_layout(kernel: Kernel, init: ArrayTree, chains: int) -> _InitLayout:
    """Infer whether `init` is one position, or one for each chain."""
    init = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), init)
    shapes = [leaf.shape for leaf in jax.tree.leaves(init)]
    has_chain_axis = bool(shapes) and all(shape[:1] == (chains,) for shape in shapes)
    is_per_chain = has_chain_axis and _accepts_position(kernel, get_chain_shapes(init))
    if is_per_chain and all(len(s) == 1 for s in shapes) and _accepts_position(kernel, init):
        raise InputError(
            f"init could be one point of length {chains}, or a number for each of the {chains} "
            f"chains. Give each chain its own row: jnp.tile(init, ({chains}, 1)) for the first, "
            "init[:, None] for the second."
        )
    position = get_chain_shapes(init) if is_per_chain else init
    warmup = kernel.default_warmup(position) + kernel.tuning_steps(position, chains)
    return _InitLayout(not is_per_chain, warmup)


def _accepts_position(kernel: Kernel, position: ArrayTree) -> bool:
    try:
        kernel.check_position(position)
    except (AssertionError, IndexError, TypeError, ValueError):
        return False
    return True


def _resolve_mesh(mesh: Mesh | None, chains: int) -> Mesh | None:
    if mesh is None:
        return None
    check_type("mesh", mesh, Mesh)
    if chains % mesh.size:
        raise InputError(
            f"chains must be a multiple of the mesh's {mesh.size} devices, but is {chains}."
        )
    if not jax.sharding.get_abstract_mesh().empty:
        return mesh
    # With automatic axes, the caller can use the result as an ordinary array.
    return Mesh(mesh.devices, mesh.axis_names)
