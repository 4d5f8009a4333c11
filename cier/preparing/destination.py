"""Writing a folder where something of the user's may already be."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cier.data.dataset import FORMAT_VERSION, MANIFEST
from cier.errors import UserError
from cier.files import read_manifest, staged


def check_destination(
    out: Path, sources: Iterable[str], overwrite: bool = False, ours: Collection[str] = ()
) -> None:
    """Only a folder that holds nothing but the files named in `ours` can be overwritten."""
    if blocker := next((p for p in (out, *out.parents) if p.exists() and not p.is_dir()), None):
        raise UserError(f"{blocker} is a file. Choose another --out.")
    for origin in (Path(source).expanduser().resolve() for source in sources):
        if origin.is_relative_to(out) or out.is_relative_to(origin):
            how = "holds" if origin.is_relative_to(out) else "is inside"
            raise UserError(
                f"{out} {how} the source, which is never changed. Choose another --out."
            )
    if out == Path.cwd():
        raise UserError("The working folder cannot be replaced. Give --out a folder in it.")
    present = {path.name for path in out.iterdir()} if out.exists() else set()
    if others := present.difference(ours):
        raise UserError(f"{out} already holds {min(others)}. Give --out a new or empty folder.")
    if present and not _is_ours(out):
        raise UserError(f"{out} holds files that cier did not write. Give --out a new folder.")
    if present and not overwrite:
        raise UserError(f"{out} already holds a dataset. Choose another --out, or add --overwrite.")


def _is_ours(folder: Path) -> bool:
    try:
        manifest = read_manifest(folder / MANIFEST, FORMAT_VERSION)
    except UserError:
        return False
    return "synthetic" in manifest and all(path.is_file() for path in folder.iterdir())


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """As `staged`, but an old folder is moved away once the new one is whole."""
    with staged(out) as temporary:
        yield temporary
        if out.exists():
            out.rename(temporary.with_name(f"{out.name}.old"))
