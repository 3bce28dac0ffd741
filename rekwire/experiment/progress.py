"""A progress bar that appears only for a person, and only once there is something to wait for."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

DELAY_SECONDS = 0.3


@contextmanager
def progress_bar(description: str, shown: bool | None) -> Iterator[Callable[[float], None]]:
    """Gives a function that takes the share done. With ``shown=None``, the bar shows on a terminal."""
    started, bars = time.perf_counter(), list[Any]()
    if shown is None:
        shown = sys.stderr is not None and sys.stderr.isatty()

    def update(share: float) -> None:
        if bars:
            bars[0].update(0, completed=share)
        elif shown and time.perf_counter() - started > DELAY_SECONDS:
            from rich.console import Console
            from rich.markup import escape
            from rich.progress import Progress

            bars.append(stack.enter_context(Progress(console=Console(stderr=True), transient=True)))
            bars[0].add_task(escape(description), total=1.0, completed=share)

    with ExitStack() as stack:
        yield update
