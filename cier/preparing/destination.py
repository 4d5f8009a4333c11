"""Writing a folder where something of the user's may already be."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from cier.errors import UserError
from cier.files import staged


def check_destination(
    out: Path, source: str, overwrite: bool = False, ours: Collection[str] = ()
) -> None:
    """Only a folder that holds nothing but the files named in `ours` can be overwritten."""
    if blocker := next((p for p in (out, *out.parents) if p.exists() and not p.is_dir()), None):
        raise UserError(f"{blocker} is a file. Choose another --out.")
    if Path(source).expanduser().resolve().is_relative_to(out):
        raise UserError(f"{out} holds the source, which is never changed. Choose another --out.")
    if out == Path.cwd():
        raise UserError("The working folder cannot be replaced. Give --out a folder in it.")
    present = {path.name for path in out.iterdir()} if out.exists() else set()
    if others := present.difference(ours):
        raise UserError(f"{out} already holds {min(others)}. Give --out a new or empty folder.")
    if present and not overwrite:
        raise UserError(f"{out} already holds a dataset. Choose another --out, or add --overwrite.")


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """As `staged`, but an old folder is moved away once the new one is whole."""
    with staged(out) as temporary:
        yield temporary
        if out.exists():
            out.rename(temporary.with_name(f"{out.name}.old"))
