"""The SQLite databases in CIER_HOME, which their libraries build on first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from filelock import FileLock

from cier_flows.home import writable_home


@contextmanager
def opening_database(library: Literal["mlflow", "prefect"]) -> Iterator[None]:
    """To hold until the database is ready, and before anything is stored in it.

    Processes that build one together race on its migrations, and a build that was cut off cannot
    be taken up again, so it is thrown away.
    """
    folder = writable_home(library)
    unfinished = folder / "unfinished"
    with FileLock(folder / "open.lock"):
        if unfinished.exists():
            for path in folder.glob(f"{library}.db*"):  # with its journal
                path.unlink(missing_ok=True)
        if not (folder / f"{library}.db").exists():
            unfinished.touch()
        yield
        unfinished.unlink(missing_ok=True)
