"""A run in stages, so that a progress bar needs no callback in the compiled loop."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from chex import PRNGKey

from jmvn.foundations.progress import create_progress_bar
from jmvn.foundations.pytree import replace_fields
from jmvn.mcmc.driver.chain_runner import get_noise_size
from jmvn.mcmc.driver.loop import RunStart, run_schedule
from jmvn.mcmc.driver.running_moments import add_moments, create_accumulators, get_moments
from jmvn.mcmc.driver.schedule import RunSchedule
from jmvn.mcmc.kernel import Kernel
from jmvn.mcmc.result import Chains
from jmvn.mcmc.user_function import UserFunction

_STAGE_COUNT = 50
# Costs are in scalar operations.
_MIN_LONG_RUN_COST = 1e10  # a few seconds
_LOOP_ITERATION_COST = 2000
_RANDOM_VALUE_COST = 30


def is_long_run(kernel: Kernel, state_shapes: Any, schedule: RunSchedule) -> bool:
    """Whether the run will take seconds, if each step reads the kernel's arrays and its noise."""
    kernel_size = sum(map(np.size, jax.tree.leaves(kernel)))
    chain_cost = kernel_size + _RANDOM_VALUE_COST * get_noise_size(kernel, state_shapes)
    step_cost = schedule.chains * chain_cost + _LOOP_ITERATION_COST
    return schedule.steps * step_cost > _MIN_LONG_RUN_COST


def run_with_progress_bar(
    key: PRNGKey, kernel: Kernel, keep: UserFunction, start: RunStart, schedule: RunSchedule
) -> Chains:
    stage_draws, accumulators, window_count, draw_count = [], None, 0, 0
    with create_progress_bar(transient=False) as bar:
        task = bar.add_task("", total=schedule.steps)
        for stage in _split_into_stages(schedule):
            bar.update(task, description="Sampling" if stage.draws else "Warming up")
            result = jax.block_until_ready(run_schedule(key, kernel, keep, start, stage))
            if result.moments is not None:
                if not draw_count:
                    accumulators = create_accumulators(result.moments.mean)
                counts = float(stage.draws), float(draw_count)
                accumulators = add_moments(accumulators, result.moments, *counts)
            elif stage.draws:
                stage_draws.append(result.draws)
            window_count += stage.windows
            draw_count += stage.draws
            start = RunStart(replace_fields(result, draws=None, moments=None), window_count)
            bar.advance(task, stage.steps)
    if schedule.moments:
        return replace_fields(result, moments=get_moments(accumulators))
    return replace_fields(
        result, draws=jax.tree.map(lambda *leaves: jnp.concatenate(leaves, 1), *stage_draws)
    )


def _split_into_stages(schedule: RunSchedule) -> Iterator[RunSchedule]:
    """Stages of about equal length, in few distinct sizes, since each size is compiled."""
    empty = dataclasses.replace(schedule, windows=0, burn_in=0, draws=0)
    steps_per_unit = {"windows": schedule.window_length, "burn_in": 1, "draws": schedule.thin}
    for phase, step_count in steps_per_unit.items():
        total = getattr(schedule, phase)
        limit = math.ceil(schedule.steps / _STAGE_COUNT / max(step_count, 1))
        size = next((size for size in range(limit, limit // 2, -1) if total % size == 0), limit)
        for count in [total % size] * (total % size > 0) + [size] * (total // size):
            changes: dict[str, Any] = {phase: count}
            yield dataclasses.replace(empty, **changes)
