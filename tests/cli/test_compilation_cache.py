import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from jmvn.cli import compilation_cache

COMPILE_PROGRAM = """
from jmvn.cli import compilation_cache
compilation_cache.enable_compilation_cache()
import jax
assert jax.jit(lambda x: x + 1)(2) == 3
"""
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs file modes")


def run_program(cache):
    process = subprocess.run(
        [sys.executable, "-c", COMPILE_PROGRAM],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"JMVN_CACHE": str(cache)},
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, "")


def create_file(path, size, modification_time):
    path.touch()
    os.truncate(path, size)
    os.utime(path, (modification_time, modification_time))
    return path


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(compilation_cache, "_monitor_lookups", lambda directory: None)
    return os.environ


def test_a_truncated_entry_is_rewritten_and_the_size_is_bounded(tmp_path):
    run_program(tmp_path)
    (entry,) = tmp_path.glob("*/*lambda*-cache")
    truncated_size = entry.stat().st_size // 2
    os.truncate(entry, truncated_size)
    old_entry = entry.with_name(f"jit_old-{'0' * 64}-cache")
    create_file(old_entry, compilation_cache.MAX_CACHE_BYTES, 1)
    run_program(tmp_path)
    assert entry.stat().st_size > truncated_size and not old_entry.exists()

    # A hit marks the entry as recently used. A miss would replace the file, and break this link.
    (link := tmp_path / "link").hardlink_to(entry)
    os.utime(entry, (1, 1))
    run_program(tmp_path)
    assert entry.samefile(link) and entry.stat().st_mtime > 1


def test_eviction_deletes_only_the_least_recently_used_entries(tmp_path):
    entries = [
        create_file(tmp_path / f"jit_f-{index:064x}-cache", 100, 10 - index) for index in range(4)
    ]
    other_file = create_file(tmp_path / "my-cache", 1000, 1)
    compilation_cache.evict_entries(tmp_path, 250)
    assert set(tmp_path.iterdir()) == {*entries[:2], other_file}


@needs_posix
@pytest.mark.parametrize("is_default", [True, False])
def test_only_the_cache_directory_becomes_private(tmp_path, monkeypatch, environment, is_default):
    directory = tmp_path / "jmvn-compiled"
    directory.mkdir()
    for path in tmp_path, directory:
        path.chmod(0o755)
    if is_default:
        monkeypatch.setattr(compilation_cache.platformdirs, "user_cache_path", lambda _: directory)
    else:
        environment["JMVN_CACHE"] = str(tmp_path)
    compilation_cache.enable_compilation_cache()
    assert environment["JAX_COMPILATION_CACHE_DIR"] == str(directory)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (tmp_path, directory)] == [0o755, 0o700]


@needs_posix
def test_a_directory_of_another_user_is_not_used(tmp_path, monkeypatch, environment):
    environment["JMVN_CACHE"] = str(tmp_path)
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    compilation_cache.enable_compilation_cache()
    assert "JAX_COMPILATION_CACHE_DIR" not in environment


@pytest.mark.parametrize("directory", ["", f"{__file__}/cache"], ids=["disabled", "unwritable"])
def test_without_a_cache(environment, directory):
    environment["JMVN_CACHE"] = directory
    compilation_cache.enable_compilation_cache()
    assert "JAX_COMPILATION_CACHE_DIR" not in environment
