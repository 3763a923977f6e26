"""Metropolis-Hastings on any log-density."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from chex import ArrayTree, PRNGKey
from jax import Array

from jmvn.distributions.base import Distribution
from jmvn.foundations.elementary import fast_log
from jmvn.foundations.errors import InputError
from jmvn.foundations.noise.requests import Uniform
from jmvn.foundations.pytree import pytree, replace_fields, static_field
from jmvn.foundations.runtime_checks import raise_on_differentiation
from jmvn.mcmc.kernel import Kernel, Shared, check_vector_position, is_tree_finite
from jmvn.mcmc.kernels.metropolis_adaptation import (
    AdaptiveRandomWalk,
    WindowStatistics,
    get_tuning_step_count,
    get_window_count,
    update_tuning,
)
from jmvn.mcmc.kernels.proposals import BaseProposal, RandomWalk, as_proposal, check_log_density
from jmvn.mcmc.kernels.state_selection import Selection, as_selection, get_selected, set_selected
from jmvn.mcmc.user_function import UserFunction

_UNROLL_FACTOR = 4
_MAX_UNROLLED_EQUATIONS = 80


def metropolis(log_prob: Callable[[Any], Any], proposal: Any = None, *, only: Any = None) -> Kernel:
    """Build a Metropolis-Hastings kernel, for `run_chains` or as an update in `gibbs_cycle`.

    Args:
        log_prob: maps a state, an array or a pytree, to its log-density up to a constant. A
            proposal at which it is NaN or infinite is rejected. New data need no compilation if it
            is a method of a pytree, such as `dist.log_prob`, or a `jax.tree_util.Partial`.
        proposal: by default, a random walk that adapts its scale and covariance to all the chains
            during warm-up, and is then fixed. Or a `Proposal`, or a jmvn distribution from which
            to draw independently of the state.
        only: the key, field or index of the state to update, or a list of them. `log_prob` still
            receives the whole state; the proposal receives that entry, or a tuple of those listed.

    Returns:
        A kernel whose draws have the structure of `init`. Its run has an `acceptance_rate`.

    Raises:
        InputError: if `log_prob` is not a function, `proposal` has an unsupported type, either is
            a batch of distributions, or `only` is empty or repeats an entry.

    Example:
        >>> import jax, jax.numpy as jnp, jmvn
        >>> kernel = jmvn.metropolis(lambda p: jnp.log(p) + jnp.log(1 - p))  # Beta(2, 2)
        >>> chains = jmvn.run_chains(jax.random.key(0), kernel, draws=10_000, init=0.5)
        >>> print(f"{chains.draws.mean():.1f} {chains.acceptance_rate.mean():.1f}")
        0.5 0.4
    """
    target = UserFunction.from_callable("log_prob", log_prob)
    dist = target.data[0] if target.function is Distribution.log_prob else None
    if dist is not None and dist.batch_shape:
        raise InputError(f"log_prob is of a batch of shape {dist.batch_shape}. Use vmap for many.")
    proposal = AdaptiveRandomWalk() if proposal is None else as_proposal(proposal)
    return Metropolis(target, dist, proposal, as_selection(only))


@pytree
class MetropolisState:
    position: Any
    log_density: Array  # stays NaN once the chain has been at a position where it is not finite
    accepted_count: Array
    step_count: Shared
    tuning: Shared


@pytree
class Metropolis(Kernel):
    log_prob: Callable[[Any], Any]
    dist: Distribution | None  # the target, if it is a jmvn distribution
    proposal: BaseProposal
    only: Selection = static_field()

    def start(self, key: PRNGKey, position: Any) -> MetropolisState:
        if self.dist is not None:
            position = self.dist.sample(key) if position is None else position
            position = check_vector_position(position, self.dist.dim, self.dist.dtype)
        elif position is None:
            raise InputError("metropolis needs init: a point at which log_prob is finite.")
        tuning = Shared(self.proposal.initialize_tuning(get_selected(position, self.only)))
        zero = jnp.uint32(0)
        log_density = self._compute_initial_log_density(position)
        return MetropolisState(position, log_density, zero, Shared(zero), tuning)

    def precomputed(self) -> "Metropolis":
        log_prob = (
            self.log_prob if self.dist is None else self.dist._canonicalize()._build_log_density()
        )
        return replace_fields(self, log_prob=log_prob, proposal=self.proposal.precompute_density())

    def unroll(self, state: MetropolisState) -> int:
        if not isinstance(self.proposal, RandomWalk):
            return 1
        # Loop overhead dominates a short step, but each copy of a long one is slow to compile.
        # The printed program has an " = " for each equation, including those in calls and loops.
        program_text = str(jax.make_jaxpr(self._compute_log_density)(state.position))
        return _UNROLL_FACTOR if program_text.count(" = ") <= _MAX_UNROLLED_EQUATIONS else 1

    def resume(self, state: MetropolisState) -> MetropolisState:
        # The second term keeps an earlier NaN.
        log_density = self._compute_initial_log_density(state.position) + 0 * state.log_density
        return replace_fields(state, log_density=log_density)

    def noise(self, state: MetropolisState) -> tuple[Any, Uniform]:
        point = jax.eval_shape(lambda position: get_selected(position, self.only), state.position)
        return self.proposal.request_noise(point), Uniform((), state.log_density.dtype)

    def prepare(self, state: MetropolisState, noise: tuple[Any, Array]) -> tuple[Any, Array]:
        proposal_noise, uniform = noise
        return self.proposal.prepare_noise(state.tuning.value, proposal_noise), fast_log(uniform)

    def step(self, state: MetropolisState, noise: tuple[Any, Array]) -> MetropolisState:
        proposal_noise, log_uniform = noise
        point = get_selected(state.position, self.only)
        proposed, correction = self.proposal.propose_point(point, proposal_noise)
        log_density = self._compute_log_density(set_selected(state.position, self.only, proposed))
        log_ratio = log_density - state.log_density + correction
        # Any comparison with NaN is false, and rejects.
        is_accepted = (log_uniform < log_ratio) & (log_density < jnp.inf)
        point = jax.tree.map(lambda new, old: jnp.where(is_accepted, new, old), proposed, point)
        return MetropolisState(
            set_selected(state.position, self.only, point),
            jnp.where(is_accepted, log_density, state.log_density),
            state.accepted_count + is_accepted,
            Shared(state.step_count.value + 1),
            state.tuning,
        )

    def draw(self, state: MetropolisState) -> ArrayTree:
        return state.position

    def is_valid(self, state: MetropolisState) -> Array:
        return is_tree_finite((state.position, state.log_density, state.tuning, self.proposal))

    def failure(self) -> str:
        return (
            "A Metropolis chain reached a state that is NaN or infinite, or at which log_prob is. "
            "Choose an init inside the target's support, and check that the target is proper."
        )

    def info(self, state: MetropolisState) -> dict[str, Array]:
        dtype = state.log_density.dtype
        rate = state.accepted_count.astype(dtype) / state.step_count.value.astype(dtype)
        return {"acceptance_rate": rate}

    def reset_info(self, state: MetropolisState) -> MetropolisState:
        return replace_fields(
            state, accepted_count=0 * state.accepted_count, step_count=Shared(jnp.uint32(0))
        )

    def tuning_steps(self, position: Any, chains: int) -> int:
        if not self._is_adaptive:
            return 0
        tuning = jax.eval_shape(self.start, jax.random.key(0), position).tuning.value
        return get_tuning_step_count(len(tuning.factor), chains)

    def windows(self, warmup: int) -> int:
        return get_window_count(warmup) if self._is_adaptive else 0

    def retune(self, states: MetropolisState, window: Array, windows: int) -> MetropolisState:
        if not self._is_adaptive:
            return states
        points = jax.vmap(lambda position: get_selected(position, self.only))(states.position)
        statistics = WindowStatistics(
            points, jnp.isfinite(states.log_density), states.accepted_count, states.step_count.value
        )
        tuning = update_tuning(states.tuning.value, statistics, window, windows)
        return replace_fields(self.reset_info(states), tuning=Shared(tuning))

    @property
    def _is_adaptive(self) -> bool:
        return isinstance(self.proposal, AdaptiveRandomWalk)

    def _compute_log_density(self, position: ArrayTree) -> Array:
        log_density = check_log_density("log_prob", self.log_prob(position))
        return raise_on_differentiation((log_density, position), "an accept/reject step")[0]

    def _compute_initial_log_density(self, position: ArrayTree) -> Array:
        """The log-density at `position`, or NaN if either is not finite."""
        log_density = self._compute_log_density(position)
        return jnp.where(is_tree_finite((log_density, position)), log_density, jnp.nan)
