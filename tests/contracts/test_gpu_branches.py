"""The code paths that a GPU takes, lowered for CUDA and run on whatever device there is."""

import contextlib
import re
from unittest import mock

import chex
import jax
import numpy as np
import pytest

import jmvn
from scripts.cases import Case, list_cases
from tests.contracts.test_contracts import cast_arguments, parametrize_cases, reduce_to_scalar

KEY = jax.random.key(0)
ROWS = np.random.default_rng(0).standard_normal((60, 7)) + 3 * (np.arange(60) % 2)[:, None]


@contextlib.contextmanager
def select_gpu_branches():
    # Traces are cached, and the backend is not part of their key.
    jax.clear_caches()
    with mock.patch.object(jax, "default_backend", lambda: "gpu"):
        yield
    jax.clear_caches()


def run_chains(kernel, **options):
    return jmvn.run_chains(KEY, kernel, chains=3, **options).draws


def build_target():
    return jmvn.Gaussian(ROWS.mean(0), np.cov(ROWS.T))


def fit_mixture(rows):
    """With more than four columns, a GPU scores rows by a matrix product."""
    return jmvn.mixture_em(KEY, rows, 2, restarts=1, steps=5)


def lower_for_cuda(case):
    with jax.enable_x64(False):
        function = case.call
        if case.smooth:
            function = jax.value_and_grad(reduce_to_scalar(case), range(len(case.args)))
        traced = jax.jit(function).trace(*cast_arguments(case, np.float32))
        return traced.lower(lowering_platforms=("cuda",)).as_text()


PROGRAMS = {
    "gibbs": lambda: run_chains(jmvn.gibbs(build_target()), draws=5003),
    "thinned metropolis": lambda: run_chains(
        jmvn.metropolis(build_target().log_prob, jmvn.Proposal.random_walk(0.1)), draws=70, thin=9
    ),
    "em": lambda: fit_mixture(ROWS),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_gpu_branches_change_no_result(name):
    expected = PROGRAMS[name]()
    with select_gpu_branches():
        chex.assert_trees_all_close(PROGRAMS[name](), expected, atol=1e-9)


def test_lowering_reaches_the_gpu_branches():
    """Only the CPU's branches hold the barrier that prevents fusion."""
    case = Case("em", fit_mixture, (ROWS,), smooth=False)
    assert "optimization_barrier" in lower_for_cuda(case)
    with select_gpu_branches():
        assert "optimization_barrier" not in lower_for_cuda(case)


class TestCudaLowering:
    @pytest.fixture(autouse=True, scope="class")
    @classmethod
    def use_gpu_branches(cls):
        with select_gpu_branches():
            yield

    @parametrize_cases([*list_cases(), Case("mixture_em, 7 columns", fit_mixture, (ROWS,))])
    def test_has_full_precision_and_no_callback(self, case):
        text = lower_for_cuda(case)
        assert "callback" not in text
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert [product for product in products if "HIGHEST" not in product] == []
