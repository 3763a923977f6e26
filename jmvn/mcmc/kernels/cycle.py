"""Gibbs sampling from a user's full conditionals."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from chex import PRNGKey
from jax import Array

from jmvn.foundations.errors import InputError
from jmvn.foundations.noise.requests import Keys
from jmvn.foundations.pytree import pytree, replace_fields
from jmvn.foundations.runtime_checks import raise_on_differentiation
from jmvn.mcmc.kernel import Kernel, cast_like_state, is_tree_finite
from jmvn.mcmc.kernels.metropolis import Metropolis, MetropolisState
from jmvn.mcmc.user_function import UserFunction


def gibbs_cycle(updates: Sequence[Callable[[Array, Any], Any] | Kernel]) -> Kernel:
    """Build a kernel that applies `updates` in turn, to a state that is an array or any pytree.

    Args:
        updates: each is a function `update(key, state)` that returns the whole state with some
            entries drawn from their full conditional, or a `metropolis(log_prob, only=...)` step
            for entries that have no tractable one. Those steps adapt during warm-up, and a
            run's `acceptance_rate` has a column for each.

    Returns:
        A kernel whose draws have the structure of `init`, which `run_chains` then requires.

    Raises:
        InputError: if `updates` is not a non-empty list of functions and `metropolis` kernels.

    Example:
        >>> import jax, jmvn
        >>> def draw_x(key, state):
        ...     return state | {"x": state["y"] + jax.random.normal(key)}
        >>> def log_joint(state):
        ...     return -abs(state["y"]) - (state["x"] - state["y"]) ** 2 / 2
        >>> kernel = jmvn.gibbs_cycle([draw_x, jmvn.metropolis(log_joint, only="y")])
        >>> init = {"x": 0.0, "y": 0.0}
        >>> jmvn.run_chains(jax.random.key(0), kernel, draws=100, init=init).draws["y"].shape
        (4, 100)
    """
    if not isinstance(updates, Sequence) or not updates:
        raise InputError("updates must be a list of functions and metropolis steps, and not empty.")
    return GibbsCycle(
        tuple(
            update
            if isinstance(update, Metropolis)
            else UserFunction.from_callable(f"updates[{i}]", update)
            for i, update in enumerate(updates)
        )
    )


@pytree
class CycleState:
    position: Any
    is_finite: Array  # cumulative, since a later update could overwrite a NaN
    metropolis_states: dict[int, MetropolisState]  # of each Metropolis step, without the position


@pytree
class GibbsCycle(Kernel):
    updates: tuple[UserFunction | Metropolis, ...]

    def start(self, key: PRNGKey, position: Any) -> CycleState:
        if position is None:
            raise InputError("gibbs_cycle needs init: a state for the first update to start from.")
        metropolis_states = {}
        for i, update in enumerate(self.updates):
            if isinstance(update, Metropolis):
                # The position is checked at this step's first call, after the earlier updates.
                substate = update.start(key, position)
                metropolis_states[i] = replace_fields(
                    substate, position=None, log_density=jnp.zeros_like(substate.log_density)
                )
            else:
                jax.eval_shape(lambda i=i: self._apply_update(i, key, position))
        return CycleState(position, is_tree_finite(position), metropolis_states)

    def precomputed(self) -> "GibbsCycle":
        kernels = {i: kernel.precomputed() for i, kernel in self._metropolis_kernels.items()}
        return GibbsCycle(tuple(kernels.get(i, update) for i, update in enumerate(self.updates)))

    def noise(self, state: CycleState) -> dict[int, Any]:
        keys = {i: Keys() for i in range(len(self.updates))}
        return keys | {
            i: kernel.noise(_get_substate(state, i))
            for i, kernel in self._metropolis_kernels.items()
        }

    def prepare(self, state: CycleState, noise: dict[int, Any]) -> dict[int, Any]:
        return noise | {
            i: kernel.prepare(_get_substate(state, i), noise[i])
            for i, kernel in self._metropolis_kernels.items()
        }

    def step(self, state: CycleState, noise: dict[int, Any]) -> CycleState:
        for i, update in enumerate(self.updates):
            if isinstance(update, Metropolis):
                state = _set_substate(
                    state, i, update.step(update.resume(_get_substate(state, i)), noise[i])
                )
            else:
                state = replace_fields(
                    state, position=self._apply_update(i, noise[i], state.position)
                )
        return replace_fields(state, is_finite=state.is_finite & is_tree_finite(state.position))

    def draw(self, state: CycleState) -> Any:
        return state.position

    def is_valid(self, state: CycleState) -> Array:
        are_valid = [
            kernel.is_valid(_get_substate(state, i))
            for i, kernel in self._metropolis_kernels.items()
        ]
        return jnp.stack([state.is_finite, *are_valid]).all()

    def failure(self) -> str:
        return (
            "A chain of gibbs_cycle reached NaN or an infinite value, in its state or in the "
            "log_prob of a metropolis step. Check init, and what each update returns."
        )

    def info(self, state: CycleState) -> dict[str, Array]:
        infos = [
            kernel.info(_get_substate(state, i)) for i, kernel in self._metropolis_kernels.items()
        ]
        return jax.tree.map(lambda *values: jnp.stack(values), *infos) if infos else {}

    def reset_info(self, state: CycleState) -> CycleState:
        for i, kernel in self._metropolis_kernels.items():
            state = _set_substate(state, i, kernel.reset_info(_get_substate(state, i)))
        return state

    def tuning_steps(self, position: Any, chains: int) -> int:
        return max(
            (kernel.tuning_steps(position, chains) for kernel in self._metropolis_kernels.values()),
            default=0,
        )

    def windows(self, warmup: int) -> int:
        return max(
            (kernel.windows(warmup) for kernel in self._metropolis_kernels.values()), default=0
        )

    def retune(self, states: CycleState, window: Array, windows: int) -> CycleState:
        for i, kernel in self._metropolis_kernels.items():
            states = _set_substate(
                states, i, kernel.retune(_get_substate(states, i), window, windows)
            )
        return states

    @property
    def _metropolis_kernels(self) -> dict[int, Metropolis]:
        return {
            i: update for i, update in enumerate(self.updates) if isinstance(update, Metropolis)
        }

    def _apply_update(self, index: int, key: PRNGKey, position: Any) -> Any:
        update: Any = self.updates[index]
        if any(not jnp.issubdtype(leaf.dtype, jnp.inexact) for leaf in jax.tree.leaves(position)):
            update, position = raise_on_differentiation(
                (update, position), "a drawn discrete state"
            )
        # A copy, since an update may assign to the dict that it is given.
        result = update(key, jax.tree.map(lambda leaf: leaf, position))
        return cast_like_state(result, position, f"updates[{index}]")


def _get_substate(state: CycleState, index: int) -> MetropolisState:
    return replace_fields(state.metropolis_states[index], position=state.position)


def _set_substate(state: CycleState, index: int, substate: MetropolisState) -> CycleState:
    metropolis_states = state.metropolis_states | {index: replace_fields(substate, position=None)}
    return CycleState(substate.position, state.is_finite, metropolis_states)
