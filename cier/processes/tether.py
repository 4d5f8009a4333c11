"""Ties a process to the one that started it, so that not even `kill -9` leaves it behind.

The parent holds the other end of its standard input, which closes however the parent ends.
"""

import os
import runpy
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from cier.processes.collector import collect_seldom


def tethered(arguments: Sequence[str], log: Path, **options: Any) -> subprocess.Popen[bytes]:
    """Run a module as a program. Its own session keeps Ctrl-C from it: the parent decides."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a") as output:
        return subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", __name__, *arguments],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )


def _end_with_parent() -> None:
    os.read(0, 1)
    # Prefect's worker starts each flow run in a session of its own.
    for descendant in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            descendant.kill()
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    collect_seldom()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
