import errno
import os
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from jmvn.io import atomic_write
from jmvn.io.atomic_write import write_atomically

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs flock and file modes")

KILLED_WRITER = """
import os, pathlib, sys
from jmvn.io.atomic_write import write_atomically
with write_atomically(pathlib.Path(sys.argv[1])) as path:
    path.write_text("partial content")
    os.kill(os.getpid(), 9)
"""


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def write_text(target, text):
    with write_atomically(target) as path:
        assert path.suffix == target.suffix and path.stat().st_size == 0
        path.write_text(text)


@pytest.fixture
def target(tmp_path):
    umask = os.umask(0o027)
    yield tmp_path / "result.csv"
    os.umask(umask)


def test_killed_writers_leave_one_file_which_the_next_write_removes(target):
    target.write_text("old")
    for _ in range(3):
        command = [sys.executable, "-c", KILLED_WRITER, target]
        assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == -signal.SIGKILL
    (stale,) = set(target.parent.iterdir()) - {target}
    assert stale.is_file() and target.read_text() == "old"
    target.unlink()
    write_text(target, "new")
    assert list(target.parent.iterdir()) == [target]
    assert target.read_text() == "new" and get_mode(target) == 0o640


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444], ids=oct)
def test_an_existing_file_keeps_its_mode_and_the_temporary_file_is_private(target, mode):
    target.touch()
    target.chmod(mode)
    with write_atomically(target) as path:
        assert get_mode(path) == 0o600
    assert get_mode(target) == mode


@pytest.mark.parametrize("may_change_group", [True, False])
def test_group_access_does_not_pass_to_another_group(target, monkeypatch, may_change_group):
    def reject_change(*_):
        raise PermissionError

    target.touch()
    group = max(set(os.getgroups()) - {target.stat().st_gid}, default=12345)
    try:
        os.chown(target, -1, group)
    except OSError:
        pytest.skip("needs a second group")
    if not may_change_group:
        monkeypatch.setattr(os, "fchown", reject_change)
    write_text(target, "new")
    assert (target.stat().st_gid == group) == may_change_group
    assert get_mode(target) == (0o640 if may_change_group else 0o600)


@pytest.mark.parametrize("has_locks", [True, False])
def test_concurrent_writers_never_mix_their_content(target, monkeypatch, has_locks):
    def reject_lock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    def write_repeatedly(letter):
        for _ in range(15):
            with write_atomically(target) as path, path.open("wb", buffering=0) as file:
                for _ in range(4):
                    file.write(letter.encode())
                    time.sleep(0)  # yields to another thread
            content = target.read_text()
            assert content == content[0] * 4

    if not has_locks:
        monkeypatch.setattr(atomic_write.fcntl, "flock", reject_lock)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_repeatedly, "abcd"))
    assert list(target.parent.iterdir()) == [target]


def test_a_failed_write_leaves_no_file(target):
    with pytest.raises(KeyboardInterrupt), write_atomically(target):
        raise KeyboardInterrupt
    assert not list(target.parent.iterdir())


def test_a_link_to_a_name_of_maximum_length_is_followed(target):
    target.symlink_to("x" * 255)
    write_text(target, "new")
    assert target.is_symlink() and target.read_text() == "new"
