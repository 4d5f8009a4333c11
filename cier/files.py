"""Reading users' files, and writing ours whole or not at all."""

import errno
import filecmp
import io
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

from cier.errors import DiskFull, UserError

# What is used of an input is held in memory. Yelp's whole review file is a third of this.
MAX_FILE_BYTES = 16 * 2**30
MAX_CELL_CHARACTERS = 131_072
RESULT = "result.json"  # in the folder of each stage and each job
UNFINISHED = ".writing-"  # begins the name of what is being written
FEWEST_FREE_BYTES = 100 * 2**20  # for a run to start
_FULL_BELOW_BYTES = 2**20


def home(*parts: str) -> Path:
    """CIER_HOME, or a path in it."""
    return Path(os.environ.get("CIER_HOME") or ".cier").expanduser().resolve().joinpath(*parts)


def checked(path: Path) -> Path:
    """`path`, if it is a file of a size that we read."""
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise UserError(f"{path} {problem}. Check the path.")
    check_size(path.stat().st_size, path)
    return path


def checked_parquet(path: Path) -> Path:
    """`path`, unless its own index says that it unpacks past the limit."""
    from pyarrow import ArrowException, parquet

    with suppress(ArrowException, OSError):  # the reader says what is wrong with it
        index = parquet.read_metadata(checked(path))
        groups = map(index.row_group, range(index.num_row_groups))
        check_size(sum(group.total_byte_size for group in groups), f"{path}, unpacked,")
    return path


def check_size(size: int, name: object) -> None:
    if size > MAX_FILE_BYTES:
        raise UserError(f"{name} is over the limit of {MAX_FILE_BYTES >> 30} GiB. Use fewer rows.")


@contextmanager
def open_text(
    path: Path,
    encoding: str | None = None,
    errors: str = "strict",
    advice: str = "Save it as UTF-8.",
) -> Iterator[TextIO]:
    """In UTF-8, or the UTF-16 of a spreadsheet's "Unicode text", unless an encoding is given."""
    with checked(path).open("rb") as file:
        encoding = encoding or json.detect_encoding(file.peek(4))
        try:
            yield io.TextIOWrapper(file, encoding, errors)
        except UnicodeError as error:
            name = encoding.removesuffix("-sig").upper()
            raise UserError(f"{path} is not {name} text. {advice}") from error


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


def read_manifest(path: Path, format_version: int) -> dict[str, Any]:
    """The JSON that describes a folder of ours, without its format version."""
    try:
        manifest = dict(json.loads(read_text(path)))
        found = int(manifest.pop("format_version"))
    except (ValueError, TypeError, KeyError) as error:
        raise UserError(f"{path} is damaged or was not written by cier.") from error
    if found > format_version:
        raise UserError(
            f"{path} has format version {found}, and this release reads up to {format_version}. "
            "Upgrade cier."
        )
    return manifest


def write_json(path: Path, content: Any) -> None:
    with staged(path) as temporary:
        temporary.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, renamed to `destination` on success."""
    with explaining_full_disk(destination):
        destination.parent.mkdir(parents=True, exist_ok=True)
        with (
            TemporaryDirectory(dir=destination.parent, prefix=UNFINISHED) as scratch,
            explaining_full_disk(destination),  # while what was written still fills it
        ):
            temporary = Path(scratch) / destination.name
            yield temporary
            temporary.replace(destination)


def link_files(source: Path, destination: Path) -> None:
    """Give a file, or all in a folder, a second name that takes no space.

    We replace files and never edit them, so neither name can change the other's contents.
    """
    if source.is_dir():
        for path in source.iterdir():
            if not path.name.startswith(UNFINISHED):
                link_files(path, destination / path.name)
    elif not (destination.exists() and destination.samefile(source)):
        with staged(destination) as temporary:
            try:
                os.link(source, temporary)
            except OSError:  # another disk, or one without hard links
                shutil.copy(source, temporary)


def keep_one(copy: Path, own: Path) -> None:
    """Leave at `own` the newer of two copies. The other, if it differs, becomes `older-NAME`."""
    own.parent.mkdir(parents=True, exist_ok=True)
    if not own.exists():
        shutil.move(copy, own)
    elif not filecmp.cmp(copy, own, shallow=False):
        older, newer = sorted((copy, own), key=lambda path: path.stat().st_mtime)
        shutil.move(older, own.with_name(f"older-{own.name}"))
        shutil.move(newer, own)


def remove_unfinished(folder: Path) -> None:
    """What a killed process was writing there. No other may be writing."""
    for scratch in folder.glob(f"{UNFINISHED}*"):
        shutil.rmtree(scratch, ignore_errors=True)


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(next(filter(Path.exists, (path, *path.absolute().parents)))).free


@contextmanager
def explaining_full_disk(path: Path) -> Iterator[None]:
    """PyTorch, safetensors, polars and SQLite each have an error of their own for it."""
    try:
        yield
    except DiskFull:
        raise
    except Exception as error:
        over_quota = isinstance(error, OSError) and error.errno == errno.EDQUOT
        if over_quota or free_bytes(path) < _FULL_BELOW_BYTES:
            raise DiskFull(
                f"The disk that holds {path} is full. Free some space and run the same command "
                "again: finished jobs and checkpoints are kept."
            ) from error
        raise
