"""Writing a file so that a failure or a crash leaves the old one intact."""

import contextlib
import hashlib
import os
import secrets
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from jmvn.foundations.errors import InputError
from jmvn.io.column_names import quote_text

if sys.platform != "win32":
    import fcntl

_MAX_SUFFIX_LENGTH = 32  # keeps a temporary name within the file system's limit


def check_writable(path: Path) -> None:
    quoted_path = quote_text(path, 200)
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {quoted_path}: its directory does not exist.")
    if path.exists() and not path.is_file():
        raise InputError(
            f"Cannot write {quoted_path}: it is not a regular file. Give a file's path."
        )


def check_destination(path: Path, inputs: Iterable[Path | None]) -> None:
    """Raise `InputError` if `path` is not writable or is one of `inputs`."""
    check_writable(path)
    if path.exists() and any(
        input_path and input_path.exists() and path.samefile(input_path) for input_path in inputs
    ):
        raise InputError(
            f"{quote_text(path, 200)} is an input, and would be lost. Give -o another name."
        )


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield an empty temporary file with the same suffix, which replaces `path` on success.

    Concurrent writers to one `path` run one after the other.
    """
    check_writable(path)
    target = path.resolve()
    try:
        with _open_temporary_file(target, path.suffix[:_MAX_SUFFIX_LENGTH]) as file:
            temporary_path = Path(file.name)
            yield temporary_path
            os.fsync(file.fileno())
            if sys.platform == "win32":
                file.close()  # an open file cannot be renamed
            elif target.exists():
                _copy_permissions(target.stat(), file.fileno())
            temporary_path.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {quote_text(path, 200)}: {error.strerror}.") from error


@contextlib.contextmanager
def _open_temporary_file(target: Path, suffix: str) -> Iterator[BinaryIO]:
    """The name depends only on `target`, so the next writer finds a killed process's file."""
    stem = f".jmvn-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}"
    mode = 0o600 if target.exists() else 0o666  # the umask applies
    try:
        file = _create_locked_file(target.with_name(stem + suffix), mode)
    except OSError:  # without a lock, only a unique name is safe
        file = _create_file(target.with_name(f"{stem}-{secrets.token_hex(8)}{suffix}"), mode)
    with file:
        try:
            yield file
        except BaseException:
            _discard_file(file)
            raise


def _create_file(path: Path, mode: int) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode))


def _create_locked_file(path: Path, mode: int) -> BinaryIO:
    """Create and lock `path`. Only the holder of its lock may rename or remove the file."""
    while True:
        try:
            file = _create_file(path, mode)
        except FileExistsError:
            with contextlib.suppress(FileNotFoundError):
                _remove_stale_file(path)
            continue
        try:
            _acquire_lock(file.fileno())
            if _is_same_file(path, file.fileno()):  # else it was removed as stale before the lock
                # An SMB lock is mandatory, and would reject the caller's writes. Detect that now.
                path.write_bytes(b"\0")
                file.truncate(0)
                return file
        except BaseException:
            _discard_file(file)
            raise
        file.close()


def _remove_stale_file(path: Path) -> None:
    """Wait for the writer of `path` to finish or die, and remove the file if it remains."""
    if sys.platform == "win32":
        path.unlink()  # fails while a writer has it open
        return
    access = os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY  # NFS locks need write access
    descriptor = os.open(path, access | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        _acquire_lock(descriptor)
        if _is_same_file(path, descriptor):
            path.unlink()
    finally:
        os.close(descriptor)


def _discard_file(file: BinaryIO) -> None:
    path = Path(file.name)
    with file, contextlib.suppress(OSError):
        if sys.platform == "win32":
            file.close()
            path.unlink()
        elif _is_same_file(path, file.fileno()):  # after a rename, the name is the next writer's
            path.unlink()


def _acquire_lock(descriptor: int) -> None:
    if sys.platform != "win32":
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def _is_same_file(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.lstat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False


def _copy_permissions(status: os.stat_result, descriptor: int) -> None:
    mode = stat.S_IMODE(status.st_mode)
    if os.fstat(descriptor).st_gid != status.st_gid:
        try:
            os.fchown(descriptor, -1, status.st_gid)
        except OSError:  # a different group gets no more access than other users had
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    os.fchmod(descriptor, mode)
