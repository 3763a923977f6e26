"""The display policy and the style of progress bars."""

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


def is_interactive() -> bool:
    """Whether standard error is a terminal, or the process is a notebook kernel."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def create_progress_bar(*, transient: bool) -> "Progress":
    """A bar on standard error. A `transient` one is erased when it ends."""
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=transient)


def track_progress[T](items: Sequence[T], description: str, is_slow: bool = True) -> Iterator[T]:
    """Iterate over `items`, with a bar if that `is_slow` and the process is interactive."""
    if not (is_slow and is_interactive()):
        yield from items
        return
    with create_progress_bar(transient=True) as bar:
        yield from bar.track(items, description=description)
