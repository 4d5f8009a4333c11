"""For a terminal: results on standard output, and messages and progress on standard error."""

import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.console import Console

from cier.progress import Listener, Progress

_SECONDS_BETWEEN_LINES = 15

_one_bar = threading.Lock()  # those of jobs that run together would overwrite each other
_console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    _console.print(message)


def show(tables: Iterable[Any], content: object, as_json: bool) -> None:
    """A command's result, on standard output: its tables, or else `content` as JSON."""
    if as_json:
        print(json.dumps(content, indent=2))
    else:
        from cier.report.render import print_tables

        print_tables(tables, Console())


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def showing_progress(label: str, log: Callable[[str], None] | None = None) -> Iterator[Listener]:
    """A live bar on a terminal; otherwise, and for `log`, a line now and then."""
    from rich.progress import BarColumn, TextColumn
    from rich.progress import Progress as Bars

    is_live = _console.is_terminal and _one_bar.acquire(blocking=False)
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
            text += f", {_clock(pace * (progress.total - progress.done))} remaining"
            if now - last_line >= _SECONDS_BETWEEN_LINES:
                last_line = now
                if log:
                    log(text)
                if not is_live:
                    say(text)
        bars.update(bar, description=text, completed=progress.done, total=progress.total)

    try:
        with bars:
            yield listen
    finally:
        if is_live:
            _one_bar.release()
