"""The command line. JAX and pandas are imported only when a command runs, so help is fast."""

import gc
import io
import sys

from jmvn.cli.compilation_cache import enable_compilation_cache


def main() -> None:
    """Configure the process, and run the command in `sys.argv`."""
    # Importing JAX and pandas creates many long-lived objects and little garbage.
    gc.set_threshold(1_000_000)
    enable_compilation_cache()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        from jmvn.cli.app import app

        app(prog_name="jmvn")
    except KeyboardInterrupt:  # raised before Typer can handle it
        sys.exit(130)
    finally:
        gc.freeze()  # skips the collection at exit
