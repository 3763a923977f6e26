"""Time jmvn beside its peers, and write the table in docs/speed.md.

python scripts/benchmark.py --write          # everything
python scripts/benchmark.py gibbs "d=32"     # rows whose names hold all these words
"""

import argparse
import importlib
import math
import pkgutil
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import jax  # noqa: E402
import numpy as np  # noqa: E402

from scripts import benchmarks  # noqa: E402
from scripts.benchmarks.timing import Benchmark, Timing, Workload  # noqa: E402

HEADER = (
    "| Work | jmvn, per second | Fastest peer | Ratio | Target | Compile | Memory |\n"
    "| --- | --- | --- | --- | --- | --- | --- |"
)
GROWTH_HEADER = (
    "| Work | Time | Memory | Time at 10× | Memory at 10× |\n| --- | --- | --- | --- | --- |"
)
GROWTH_BENCHMARKS = {
    "Growth in draws: Gibbs, d=32": ["Gaussian Gibbs, d=32, 256"],
    "Growth in draws: independent, d=32": ["Independent draws, d=32"],
    "Growth in rows: log_prob, d=32": ["log_prob, d=32"],
    "Growth in rows: mixture Gibbs, d=16": ["Mixture Gibbs", "d=16"],
    "Growth in rows: EM, d=16": ["Mixture EM", "d=16"],
    "Growth in draws: Metropolis, d=32": ["Metropolis draws, d=32"],
}


def matches_all(name: str, words: list[str]) -> bool:
    return all(word.lower() in name.lower() for word in words)


def find_benchmarks(workload: Workload, words: list[str]) -> Iterator[Benchmark]:
    for info in pkgutil.iter_modules(benchmarks.__path__):
        module = importlib.import_module(f"{benchmarks.__name__}.{info.name}")
        for benchmark in (
            module.list_benchmarks(workload) if hasattr(module, "list_benchmarks") else ()
        ):
            if matches_all(benchmark.name, words):
                yield benchmark


def read_memory_megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) / 1024


def time_with_memory(benchmark: Benchmark) -> tuple[Timing, str]:
    """jmvn's timing, and how far it raised the process's peak memory (on Linux)."""
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return benchmark.time_jmvn(), ""
    before = read_memory_megabytes("VmRSS")
    timing = benchmark.time_jmvn()
    return timing, f"{read_memory_megabytes('VmHWM') - before:.0f} MB"


def format_rounded(value: float) -> str:
    """Two significant figures, with no exponent."""
    return f"{round(value, 1 - math.floor(math.log10(value))):,.10g}"


def format_row(benchmark: Benchmark) -> str:
    timing, memory = time_with_memory(benchmark)
    rates = {name: result.rate for name, peer in benchmark.peers.items() if (result := peer())}
    peer, ratio, target = "none installed", "", f"{format_rounded(benchmark.target)}×"
    if rates:
        best = max(rates, key=rates.__getitem__)
        peer, ratio = f"{best}, {rates[best]:.2g}", f"{format_rounded(timing.rate / rates[best])}×"
        target += "" if timing.rate / rates[best] >= benchmark.target else " **missed**"
    compiling = f"{max(timing.first_call_seconds - timing.seconds, 0):.1f} s"
    cells = [
        benchmark.name,
        f"{timing.rate:.2g} {benchmark.unit}",
        peer,
        ratio,
        target,
        compiling,
        memory,
    ]
    return f"| {' | '.join(cells)} |"


def format_growth_rows(dtype: Any, words: list[str]) -> Iterator[str]:
    """jmvn's time and memory at the usual size, and at ten times that."""
    for name in (name for name in GROWTH_BENCHMARKS if words in ([], ["growth"])):
        cells = [name]
        for scale in 1, 10:
            benchmark = next(find_benchmarks(Workload(dtype, scale), GROWTH_BENCHMARKS[name]))
            jax.clear_caches()
            timing, memory = time_with_memory(benchmark)
            cells += [f"{format_rounded(1000 * timing.seconds)} ms", memory]
        yield f"| {' | '.join(cells)} |"


def format_benchmark_rows(workload: Workload, words: list[str]) -> Iterator[str]:
    for benchmark in find_benchmarks(workload, words):
        jax.clear_caches()
        yield format_row(benchmark)


def write_row(marker: str, header: str, line: str) -> None:
    """Put a row into a table in docs/speed.md, in place of the one for the same work."""
    page = ROOT / "docs" / "speed.md"
    before, table, after = page.read_text(encoding="utf-8").split(marker)
    rows = {each.split("|")[1]: each for each in [*table.strip().splitlines()[2:], line]}
    text = "\n".join([before + marker, header, *rows.values(), marker + after])
    page.write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="run only rows whose names hold all of these")
    parser.add_argument("--scale", type=float, default=1, help="a factor on rows and draws")
    parser.add_argument("--float32", action="store_true")
    parser.add_argument("--write", action="store_true", help="update the rows in docs/speed.md")
    options = parser.parse_args()
    if options.write and (options.float32 or options.scale != 1):
        parser.error("--write takes the usual dtype and scale")
    jax.config.update("jax_enable_x64", not options.float32)
    workload = Workload(np.float32 if options.float32 else np.float64, options.scale)
    for marker, header, lines in (
        ("<!-- benchmarks -->", HEADER, format_benchmark_rows(workload, options.words)),
        ("<!-- growth -->", GROWTH_HEADER, format_growth_rows(workload.dtype, options.words)),
    ):
        for number, line in enumerate(lines):
            print(line if number else f"\n{header}\n{line}", flush=True)
            if options.write:
                write_row(marker, header, line)


if __name__ == "__main__":
    main()
