"""Behavior that needs a separate process."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TABLE = "température\n1\n2.5\n4\n3\n"


def start_python(*arguments, **variables):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, *arguments]
    return subprocess.Popen(
        command, cwd=ROOT, env=os.environ | variables, encoding="utf-8", **pipes
    )


def test_help_imports_nothing_heavy():
    process = start_python("-X", "importtime", "-m", "jmvn", "predict", "--help")
    stdout, imports = process.communicate()
    assert process.returncode == 0 and "temp=170" in stdout
    loaded = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "typer" in loaded and not loaded & {"jax", "numpy", "pandas", "matplotlib"}


@pytest.mark.skipif(os.name != "posix", reason="needs /dev/stdin and file modes")
def test_in_a_pipeline_with_a_private_cache(tmp_path):
    cache = tmp_path / "new" / "cache"
    line = "-m jmvn sample /dev/stdin -n 16000 --format csv"
    with start_python(*line.split(), JMVN_CACHE=str(cache), PYTHONIOENCODING="ascii") as process:
        process.stdin.write(TABLE)
        process.stdin.close()
        assert process.stdout.readline() == "température\n"
        process.stdout.close()
        assert process.stderr.read() == ""
    (directory,) = cache.iterdir()
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert any(directory.iterdir())
