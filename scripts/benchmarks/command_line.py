"""`jmvn predict` as a whole process, against starting Python with JAX and pandas."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from scripts.benchmarks.timing import Benchmark, Timing, Workload, build_correlation, time_call

_ROOT = Path(__file__).resolve().parents[2]
_IMPORTS = "import jax, pandas"


def list_benchmarks(workload: Workload) -> Iterator[Benchmark]:
    peers = {f"`{_IMPORTS}`": lambda: time_call(lambda: _run_python("-c", _IMPORTS), lambda _: 1)}
    for name, target, first_run in ("warm", 1 / 2, False), ("first run", 1 / 3, True):
        time_jmvn = functools.partial(_time_prediction, first_run)
        yield Benchmark(
            f"Command line: predict on 25 × 3, {name}", "runs", target, time_jmvn, dict(peers)
        )


def _time_prediction(first_run: bool) -> Timing:
    rows = np.random.default_rng(0).multivariate_normal(
        np.zeros(3), build_correlation(3, float), 25
    )
    with tempfile.TemporaryDirectory() as directory:
        table = Path(directory, "runs.csv")
        np.savetxt(table, rows, "%.3f", ",", header="a,b,c", comments="")

        def run_command() -> str:
            cache = tempfile.mkdtemp(dir=directory) if first_run else directory
            arguments = str(table), "b=1", "c=1", "--format", "json"
            return _run_python("-m", "jmvn", "predict", *arguments, JMVN_CACHE=cache)

        return time_call(run_command, _check_output)


def _check_output(output: str) -> float:
    (prediction,) = json.loads(output)
    assert prediction["lower"] < 0.9 < prediction["upper"], prediction
    return 1


def _run_python(*arguments: str, **variables: str) -> str:
    command, environment = [sys.executable, *arguments], os.environ | variables
    return subprocess.check_output(command, cwd=_ROOT, env=environment, text=True)
