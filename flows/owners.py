"""Whether the process behind an MLflow run is alive. A lock ends with its process, however."""

from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

from filelock import FileLock, Timeout

from deployments.home import home


@contextmanager
def new_owner(store: str) -> Iterator[str]:
    """A name that is alive meanwhile. It stays on record until `forget`."""
    owner = f"{store}-{uuid4().hex}"
    with _lock(owner):
        (home("running") / owner).touch()
        yield owner


def forget(owner: str) -> None:
    (home("running") / owner).unlink(missing_ok=True)
    (home("locks") / owner).unlink(missing_ok=True)


def is_alive(owner: str) -> bool:
    if not (home("running") / owner).exists():
        return False
    try:
        with _lock(owner):
            return False
    except Timeout:
        return True


def dead_owners(store: str) -> list[str]:
    return [path.name for path in home("running").glob(f"{store}-*") if not is_alive(path.name)]


def _lock(owner: str) -> FileLock:
    return FileLock(home("locks") / owner, blocking=False)
