"""How one benchmark is timed, for jmvn and for its peers."""

import dataclasses
import importlib.util
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

_MAX_REPEATS = 15
_MIN_TOTAL_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class Workload:
    """The dtype to work in, a factor on rows or draws, and one that trades draws for chains."""

    dtype: Any = np.float64
    scale: float = 1.0
    chain_multiplier: int = 1

    def scale_count(self, usual: float) -> int:
        return max(int(usual * self.scale), 8)


@dataclasses.dataclass(frozen=True)
class Timing:
    seconds: float  # the median, once warm
    first_call_seconds: float  # the first call, compilation included
    work: float  # units of work in one call

    @property
    def rate(self) -> float:
        return self.work / self.seconds


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """One row of the table. Each implementation times itself; None means not installed.

    Attributes:
        unit: what `Timing.work` counts, such as "draws" or "ESS".
        target: how many times the fastest peer's rate jmvn should reach.
    """

    name: str
    unit: str
    target: float
    time_jmvn: Callable[[], Timing]
    peers: dict[str, Callable[[], Timing | None]]


def time_call(call: Callable[[], Any], work: Callable[[Any], float]) -> Timing:
    """Time `call`. `work` checks its result, and says how many units of work that is."""

    def time_once() -> tuple[float, Any]:
        start = time.perf_counter()
        result = jax.block_until_ready(call())
        return time.perf_counter() - start, result

    first = time_once()[0]
    times: list[float] = []
    while len(times) < _MAX_REPEATS and (len(times) < 2 or sum(times) < _MIN_TOTAL_SECONDS):
        result = None  # so that two results are never held at once
        seconds, result = time_once()
        times.append(seconds)
    return Timing(statistics.median(times), first, work(result))


def time_in_r(
    package: str, setup: str, call: str, work: Callable[[np.ndarray], float]
) -> Timing | None:
    """Time an R expression, in R. `work` gets its value as a flat array, in R's column order."""
    if not shutil.which("Rscript") or jax.default_backend() != "cpu":
        return None
    directory = tempfile.TemporaryDirectory()  # removed when this function returns
    output = Path(directory.name) / "result.bin"
    script = f"""
        if (!suppressMessages(require({package}, quietly=TRUE))) quit(status=3)
        {setup}
        times <- c()
        while (length(times) <= {_MAX_REPEATS} &&
               (length(times) < 3 || sum(times) < {_MIN_TOTAL_SECONDS})) {{
            start <- Sys.time()
            invisible(capture.output(result <- {call}))
            times <- c(times, as.numeric(Sys.time() - start, units="secs"))
        }}
        writeBin(as.double(result), "{output.as_posix()}")
        cat(median(times[-1]), times[1])
    """
    done = subprocess.run(["Rscript", "-"], input=script, capture_output=True, text=True)
    if done.returncode == 3:
        return None
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, first = map(float, done.stdout.split()[-2:])
    return Timing(seconds, first, work(np.fromfile(output)))


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def build_correlation(dim: int, dtype: Any) -> np.ndarray:
    """The correlation 0.9^|i − j|."""
    return (0.9 ** abs(np.arange(dim)[:, None] - np.arange(dim))).astype(dtype)


def build_correlation_in_r(dim: int) -> str:
    return f"d <- {dim}; sigma <- 0.9^abs(outer(1:d, 1:d, '-'))"


def time_in_torch(prepare: Callable[[Any], Callable[[], Any]], work: float) -> Timing | None:
    """Time the call that `prepare(torch)` returns. PyTorch is a peer on a GPU only."""
    if jax.default_backend() != "gpu" or not is_installed("torch"):
        return None
    import torch

    with torch.device("cuda"):
        call = prepare(torch)
        return time_call(lambda: (call(), torch.cuda.synchronize()), lambda _: work)


def restrict_to_cpu(peer: Callable[[], Timing | None]) -> Callable[[], Timing | None]:
    """A peer that is skipped on an accelerator."""
    return lambda: peer() if jax.default_backend() == "cpu" else None
