"""What every core function promises, checked on the cases in scripts/cases."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jmvn
from scripts.cases import list_cases

CASES = list_cases()


def parametrize_cases(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def cast_arguments(case, dtype, scale=1.0):
    return [jnp.asarray(np.asarray(arg) * scale, dtype) for arg in case.args]


def get_float_leaves(tree):
    return [leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.floating)]


def assert_close(actual, expected, tolerance):
    for actual_leaf, expected_leaf in zip(
        get_float_leaves(actual), get_float_leaves(expected), strict=True
    ):
        assert np.isfinite(expected_leaf).all()
        size = np.abs(expected_leaf).max(initial=1e-3)
        np.testing.assert_allclose(actual_leaf, expected_leaf, rtol=0, atol=tolerance * size)


def reduce_to_scalar(case):
    """One number that depends on every output."""

    def total(*args):
        leaves = get_float_leaves(case.call(*args))
        return sum((x.ravel() * jnp.cos(jnp.arange(x.size, dtype=x.dtype))).sum() for x in leaves)

    return total


@parametrize_cases(CASES)
def test_eager_jit_vmap_and_float32_agree(case):
    args, others = cast_arguments(case, float), cast_arguments(case, float, 1.01)
    eager = case.call(*args)

    chex.clear_trace_counter()
    batched = jax.jit(jax.vmap(chex.assert_max_traces(lambda *args: case.call(*args), n=1)))
    both = batched(*(jnp.stack(pair) for pair in zip(args, others, strict=True)))
    swapped = batched(*(jnp.stack(pair) for pair in zip(others, args, strict=True)))
    assert_close(jax.tree.map(lambda leaf: leaf[0], both), eager, 1e-7)
    assert_close(jax.tree.map(lambda leaf: leaf[0], swapped), case.call(*others), 1e-7)

    # With float64 available, any stray promotion shows in the result's dtype.
    single = jax.jit(case.call)(*cast_arguments(case, np.float32))
    assert all(x.dtype == np.float32 and np.isfinite(x).all() for x in get_float_leaves(single))
    if case.float32 is not None:
        assert_close(single, eager, case.float32)


def perturb_redundant_entries(path, leaf):
    """Change what an optimiser can change without changing the distribution."""
    if path[-1].name == "lower":
        return leaf + jnp.triu(jnp.ones_like(leaf), 1)
    return leaf + 0.3 if path[-1].name == "log_weights" else leaf


@parametrize_cases(CASES)
def test_optimizer_step_on_redundant_entries_changes_no_result(case, monkeypatch):
    args = cast_arguments(case, float)
    expected = case.call(*args)
    for cls in jmvn.Gaussian, jmvn.StudentT, jmvn.Mixture, jmvn.NormalInverseWishart:

        def construct_perturbed(dist, *args, construct=cls.__init__):
            construct(dist, *args)
            vars(dist).update(vars(jax.tree.map_with_path(perturb_redundant_entries, dist)))

        monkeypatch.setattr(cls, "__init__", construct_perturbed)
    assert_close(case.call(*args), expected, 1e-9)


@parametrize_cases([case for case in CASES if case.smooth])
def test_gradient_matches_central_differences(case):
    args, total, step = cast_arguments(case, float), reduce_to_scalar(case), 1e-6
    gradients = jax.jit(jax.grad(total, range(len(args))))(*args)
    rng = np.random.default_rng(0)
    for index, gradient in enumerate(gradients):
        direction = rng.standard_normal(args[index].shape)
        ahead, behind = (
            total(*args[:index], args[index] + sign * step * direction, *args[index + 1 :])
            for sign in (1, -1)
        )
        difference = (ahead - behind) / (2 * step)
        np.testing.assert_allclose((gradient * direction).sum(), difference, rtol=1e-5, atol=1e-7)
