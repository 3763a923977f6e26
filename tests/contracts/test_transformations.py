"""Contracts that tracing alone can check, on the cases in scripts/cases. Nothing is compiled."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

import jmvn
from jmvn.foundations.batching import Batched
from scripts import cases
from scripts.cases.posteriors import CLUSTERS, OBSERVED, run_short_chain
from tests.contracts.test_contracts import parametrize_cases, reduce_to_scalar


def sample_incomplete_mixture(x):
    return run_short_chain(jmvn.mixture_gibbs(x, 2, observed=OBSERVED))


# The last case is too slow to compile for the contracts that execute.
CASES = [
    *cases.list_cases(),
    cases.Case("mixture_gibbs, missing values", sample_incomplete_mixture, (CLUSTERS,), False),
]
MESH = AbstractMesh((2,), ("rows",), (AxisType.Explicit,))


def get_shapes(case, *batch_shape):
    return [jax.ShapeDtypeStruct((*batch_shape, *np.shape(arg)), float) for arg in case.args]


def add_gradient(case):
    if not case.smooth:
        return lambda *args: case.call(*args)
    return jax.value_and_grad(reduce_to_scalar(case), range(len(case.args)))


def assert_same_shapes(actual, expected):
    actual, expected = (
        [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(tree)] for tree in (actual, expected)
    )
    assert actual == expected


def trace_per_device(function, shapes):
    """The shapes of `function(device_index, *args)` inside `shard_map`."""
    results = []

    def record(*args):
        result = function(jax.lax.axis_index("rows"), *args)
        results.append(jax.tree.map(jax.typeof, result))

    with jax.sharding.use_abstract_mesh(MESH):
        spec = PartitionSpec()
        jax.eval_shape(jax.shard_map(record, in_specs=spec, out_specs=spec), *shapes)
    return results[0]


def is_rows(arg):
    return np.ndim(arg) > 1 and len(arg) % MESH.size == 0


@parametrize_cases(CASES)
def test_traces_with_strict_rank_promotion(case):
    expected = jax.eval_shape(add_gradient(case), *get_shapes(case))
    with jax.numpy_rank_promotion("raise"):
        assert_same_shapes(jax.eval_shape(add_gradient(case), *get_shapes(case)), expected)


@parametrize_cases(CASES)
@pytest.mark.parametrize("varying", ["first argument", "last argument and key"])
def test_traces_inside_shard_map(case, varying, monkeypatch):
    function = add_gradient(case)
    expected = jax.eval_shape(function, *get_shapes(case))

    def call(device_index, *args):
        if varying == "first argument":
            return function(args[0] + device_index, *args[1:])
        key = jax.random.key(device_index)
        monkeypatch.setattr(cases, "create_key", lambda: key)
        return function(*args[:-1], args[-1] + device_index)

    assert_same_shapes(trace_per_device(call, get_shapes(case)), expected)


@parametrize_cases([case for case in CASES if any(map(is_rows, case.args))])
def test_traces_with_explicitly_sharded_rows(case):
    expected = jax.eval_shape(add_gradient(case), *get_shapes(case))
    shapes = [
        shape.update(sharding=NamedSharding(MESH, PartitionSpec("rows"))) if is_rows(arg) else shape
        for arg, shape in zip(case.args, get_shapes(case), strict=True)
    ]
    assert_same_shapes(jax.eval_shape(add_gradient(case), *shapes), expected)


def find_distributions(tree):
    nodes = jax.tree.leaves(tree, lambda node: isinstance(node, Batched))
    return [node for node in nodes if isinstance(node, Batched)]


@parametrize_cases(CASES)
@pytest.mark.parametrize("transformation", ["vmap", "scan"])
def test_returned_distribution_gains_one_batch_axis_in_every_leaf(case, transformation):
    def call_in_scan(*args):
        return jax.lax.map(lambda args: case.call(*args), args)

    mapped = jax.vmap(case.call) if transformation == "vmap" else call_in_scan
    singles = find_distributions(jax.eval_shape(case.call, *get_shapes(case)))
    batches = find_distributions(jax.eval_shape(mapped, *get_shapes(case, 7)))
    for single, batch in zip(singles, batches, strict=True):
        assert batch.batch_shape == (7, *single.batch_shape)
        assert_same_shapes(jax.eval_shape(lambda dist: dist[jnp.int32(0)], batch), single)
