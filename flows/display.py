"""Messages and progress, on standard error and in the log of the Prefect run."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bars

from cier.progress import Listener, Progress

_SECONDS_BETWEEN_LINES = 15

_console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    _console.print(message)


def announce(message: str, is_error: bool = False) -> None:
    """From inside a flow."""
    from prefect import get_run_logger

    get_run_logger().log(logging.ERROR if is_error else logging.INFO, message)
    say(message)


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def showing_progress(label: str, log: Callable[[str], None] | None = None) -> Iterator[Listener]:
    """A live bar on a terminal; otherwise, and for `log`, a line now and then."""
    # Bars of jobs in several threads would overwrite each other.
    is_live = _console.is_terminal and threading.current_thread() is threading.main_thread()
    bars = Bars(
        BarColumn(20),
        TextColumn("{task.description}", markup=False),
        console=_console,
        transient=True,
        redirect_stdout=False,
        disable=not is_live,
    )
    bar = bars.add_task(label, total=None)
    starts: dict[str, tuple[float, int]] = {}  # each stage's first report: the time, the work done
    last_line = -float("inf")

    def listen(progress: Progress) -> None:
        nonlocal last_line
        now = time.monotonic()
        if progress.done == 0 or progress.stage not in starts:
            starts[progress.stage] = now, progress.done
        since, done_then = starts[progress.stage]
        text = f"{label}: {progress.stage} {progress.done:,}/{progress.total:,}"
        if done_then < progress.done < progress.total:
            pace = (now - since) / (progress.done - done_then)
            text += f", {clock(pace * (progress.total - progress.done))} remaining"
            if now - last_line >= _SECONDS_BETWEEN_LINES:
                last_line = now
                if log:
                    log(text)
                if not is_live:
                    say(text)
        bars.update(bar, description=text, completed=progress.done, total=progress.total)

    with bars:
        yield listen
