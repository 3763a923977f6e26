"""JAX's persistent compilation cache, kept private, bounded in size and free of corrupt entries."""

import atexit
import contextlib
import logging
import os
import re
import stat
import sys
import warnings
from pathlib import Path

import platformdirs

MAX_CACHE_BYTES = 250_000_000
_SUBDIRECTORY_NAME = "jmvn-compiled"
_ENTRY_NAME = re.compile(r".+-[0-9a-f]{64}-cache")
_LOOKUP_MESSAGE = re.compile(r"persistent compilation cache (hit|miss) for .* with key", re.I)


def enable_compilation_cache() -> None:
    """Enable the cache, through the variables that JAX reads when it is imported."""
    # An unusable cache affects only speed.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    with contextlib.suppress(OSError):
        if (directory := _get_directory()) is None:
            return
        _create_private_directory(directory)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(directory)
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        _monitor_lookups(directory)


def evict_entries(directory: Path, max_bytes: int) -> None:
    """Delete the least recently used entries, until the rest total at most `max_bytes`."""
    entries = []
    for path in directory.glob("*-cache"):
        if _ENTRY_NAME.fullmatch(path.name):
            with contextlib.suppress(OSError):  # another process may be evicting too
                status = path.lstat()
                entries.append((status.st_mtime_ns, status.st_size, path))
    total_bytes = 0
    for _, size, path in sorted(entries, reverse=True):
        total_bytes += size
        if total_bytes > max_bytes:
            with contextlib.suppress(OSError):
                path.unlink()


def _get_directory() -> Path | None:
    """A directory that the user chose may hold other files, so the cache is a subdirectory."""
    if (parent := os.environ.get("JMVN_CACHE")) is not None:
        return Path(parent, _SUBDIRECTORY_NAME) if parent else None
    default = platformdirs.user_cache_path("jmvn")
    return default / _SUBDIRECTORY_NAME if default.is_symlink() else default


def _create_private_directory(directory: Path) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if sys.platform != "win32":
        status = directory.lstat()
        if status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode):
            raise PermissionError(f"{directory} is a link or belongs to another user.")
        if stat.S_IMODE(status.st_mode) != 0o700:
            directory.chmod(0o700)


def _monitor_lookups(directory: Path) -> None:
    """Maintain each entry as JAX looks it up, so that a warm run never scans `directory`.

    Only JAX's debug log names the entry. Its own size limit scans the directory on every write.
    """

    def handle_record(record: logging.LogRecord) -> bool:
        if (lookup := _LOOKUP_MESSAGE.match(str(record.msg))) and isinstance(record.args, tuple):
            entry = directory / f"{record.args[-1]}-cache"
            with contextlib.suppress(OSError):
                if lookup[1].lower() == "hit":
                    os.utime(entry)
                else:
                    atexit.unregister(evict_entries)
                    atexit.register(evict_entries, directory, MAX_CACHE_BYTES)
                    entry.unlink()  # if it exists it is corrupt, and JAX would not overwrite it
        return logging.getLogger("jax").isEnabledFor(record.levelno)

    logger = logging.getLogger("jax._src.compiler")
    logger.setLevel(logging.DEBUG)
    logger.addFilter(handle_record)
