"""Finite Markov chains."""

from typing import Any

import jax
import jax.numpy as jnp

from jmvn import markov
from scripts import cases
from scripts.cases import FACTOR, MEAN, Case


def run_smooth_queries(log_weights: Any, log_moves: Any) -> dict[str, Any]:
    start, moves = jax.nn.softmax(log_weights), jax.nn.softmax(log_moves)
    return {
        "evolve": markov.evolve(start, moves, 5),
        "stationary": markov.stationary(moves),
        "spectral_gap": markov.spectral_gap(moves),
        "metropolis": markov.metropolis(start, moves),
    }


def run_discrete_queries(log_moves: Any) -> list[Any]:
    moves = jax.nn.softmax(log_moves)
    results = (
        markov.is_irreducible(moves),
        markov.is_reversible(moves),
        markov.period(moves),
        markov.simulate(cases.create_key(), moves, 0, 10),
    )
    return [jnp.asarray(result, moves.dtype) for result in results]


CASES = [
    Case(
        "markov: evolve, stationary, spectral_gap, metropolis", run_smooth_queries, (MEAN, FACTOR)
    ),
    Case("markov: structure, simulate", run_discrete_queries, (FACTOR,), smooth=False),
]
