"""Progress bars, on standard error so that standard output holds results alone."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

logger = logging.getLogger(__name__)

_LOG_EVERY_S = 30


@contextmanager
def progress(label: str, total: int, done: int = 0, show: bool = True) -> Iterator[Callable[..., None]]:
    """Yields `advance(count, note="")`. Where there is no terminal, a line is logged now and then."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[note]}"))
    hidden = not (show and console.is_terminal)
    logged_at = time.monotonic()
    with Progress(*columns, console=console, disable=hidden, refresh_per_second=2) as bar:
        task = bar.add_task(label, total=total, completed=done, note="")

        def advance(count: int, note: str = "") -> None:
            nonlocal logged_at
            bar.update(task, advance=count, note=note)
            if show and hidden and time.monotonic() - logged_at > _LOG_EVERY_S:
                logged_at = time.monotonic()
                logger.info("%s: %d of %d %s", label, bar.tasks[0].completed, total, note)

        yield advance
