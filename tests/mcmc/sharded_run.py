"""Run by test_sharding.py, since a process's devices are fixed when JAX starts.

python sharded_run.py OUTPUT DEVICES [PORT PROCESS]
"""

import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import NamedSharding, PartitionSpec

import jmvn

ROWS = 1e4 + np.random.default_rng(0).standard_normal((100_000, 3))


def compute_log_prob(x):
    return -(x[0] ** 2 + 25 * (x[1] - x[0]) ** 2) / 2


def sample_chains(mesh):
    """Run a random walk that adapts to all the chains, then resume it."""
    run = functools.partial(
        jmvn.run_chains,
        jax.random.key(0),
        jmvn.metropolis(compute_log_prob),
        chains=8,
        draws=50,
        mesh=mesh,
    )
    first = run(warmup=400, init=jnp.zeros(2))
    return {"first": first.draws, "second": run(init=first).draws}


def join_on_loopback(port, process):
    from jaxlib import _jax

    # JAX has no option for the address of its collectives, which would be the host's own.
    _jax.make_gloo_tcp_collectives = functools.partial(
        _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
    )
    jax.distributed.initialize(
        f"127.0.0.1:{port}",
        num_processes=2,
        process_id=int(process),
        cluster_detection_method="deactivate",
        coordinator_bind_address=f"127.0.0.1:{port}",
    )


def main(output, devices, *cluster):
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", int(devices))
    if cluster:
        join_on_loopback(*cluster)
    results = sample_chains(jax.make_mesh((2, 2), ("hosts", "devices")))
    shards = [len(draws.sharding.device_set) for draws in results.values()]

    row_sharding = NamedSharding(jax.make_mesh((4,), ("rows",)), PartitionSpec("rows"))
    rows = jax.make_array_from_callback(ROWS.shape, row_sharding, ROWS.__getitem__)
    program = jax.jit(jmvn.summarize).lower(rows).compile().as_text()
    results["scatter"] = jmvn.summarize(rows).scatter
    collectives = [name for name in ("all-reduce", "all-gather") if name in program]
    results = process_allgather(results, tiled=True)
    np.savez(output, shards=shards, collectives=collectives, **results)


if __name__ == "__main__":
    main(*sys.argv[1:])
