"""Serializing the commands that read a model file and then replace it."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from jmvn.cli.output import print_message
from jmvn.foundations.errors import InputError
from jmvn.io.column_names import quote_text

if sys.platform != "win32":
    import fcntl


@contextlib.contextmanager
def lock_file(path: Path) -> Iterator[Callable[[], None]]:
    """Hold an exclusive lock on the file itself, which the system releases if the process dies.

    Yields a check to call before replacing the file. It raises if the file has changed despite
    the lock, because a writer took no lock or the file system has none.
    """
    with contextlib.ExitStack() as stack:
        while True:
            version = _get_version(path)
            if version is not None and sys.platform != "win32":
                with contextlib.suppress(OSError):
                    _acquire_lock(stack.enter_context(path.open("rb")).fileno(), path)
            # The previous holder may have replaced the file, and the lock is then on the old one.
            if _get_version(path) == version:
                break
            stack.close()

        def check_unchanged() -> None:
            if version is not None and _get_version(path) != version:
                raise InputError(
                    f"Another process changed {quote_text(path, 200)} while this command ran, so "
                    "nothing was saved. Run the command again."
                )

        yield check_unchanged


def _acquire_lock(descriptor: int, path: Path) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print_message(f"Waiting for another command to finish with {quote_text(path, 200)}.")
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def _get_version(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
