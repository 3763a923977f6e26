import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.mcmc import sharded_run

ROOT = Path(__file__).resolve().parents[2]


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_processes(argument_lists):
    # A proxy must not come between two processes on loopback.
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", sharded_run.__name__, *map(str, arguments)],
            cwd=ROOT,
            env=environment,
        )
        for arguments in argument_lists
    ]
    try:
        assert [process.wait(timeout=200) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()


@pytest.fixture(scope="module")
def single_device_draws():
    return sharded_run.sample_chains(None)


@pytest.mark.parametrize("processes", [1, 2])
def test_four_devices_give_the_results_of_one(processes, single_device_draws, tmp_path):
    outputs = [tmp_path / f"{index}.npz" for index in range(processes)]
    port = find_free_port()
    run_processes(
        [output, 4 // processes, *([port, index] if processes > 1 else [])]
        for index, output in enumerate(outputs)
    )
    for actual in map(np.load, outputs):
        assert actual["shards"].tolist() == [4, 4]
        for name, draws in single_device_draws.items():
            np.testing.assert_allclose(actual[name], draws, atol=1e-9)
        rows = sharded_run.ROWS
        np.testing.assert_allclose(actual["scatter"], (len(rows) - 1) * np.cov(rows.T), rtol=1e-9)
        assert actual["collectives"].tolist() == ["all-reduce"]
