"""Warnings that report how a table was interpreted or fitted."""

import inspect
import warnings
from pathlib import Path


class Notice(UserWarning):
    """A warning that reports a decision or a finding about a table, such as an excluded column.

    Example:
        >>> import warnings
        >>> import jmvn
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", jmvn.Notice)  # raise on any notice
    """


def emit_warning(message: str) -> None:
    """Issue a `Notice`, attributed to the first stack frame outside this package."""
    package_directory, frame, stack_level = (
        str(Path(__file__).parents[1]),
        inspect.currentframe(),
        1,
    )
    while frame and frame.f_code.co_filename.startswith(package_directory):
        frame, stack_level = frame.f_back, stack_level + 1
    warnings.warn(message, Notice, stacklevel=stack_level)
