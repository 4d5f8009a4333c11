"""Compressed files, read whole or refused."""

import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any

from cier.errors import UserError
from cier.files import check_size

BLOCK_BYTES = 2**20


def _open_stream(compression: str, path: Path) -> Any:
    import pyarrow

    return pyarrow.input_stream(path, compression=compression)


@contextmanager
def _open_xz(path: Path) -> Iterator[Any]:
    """`lzma.open` takes the padding between two streams, or a damaged later one, for the end."""

    def blocks(rest: bytes = b"") -> Iterator[bytes]:
        while rest := rest.lstrip(b"\0") or file.read(BLOCK_BYTES).lstrip(b"\0"):
            stream = lzma.LZMADecompressor()
            while not stream.eof:
                if stream.needs_input and not (rest := rest or file.read(BLOCK_BYTES)):
                    raise EOFError("it is cut short")
                yield stream.decompress(rest, BLOCK_BYTES)
                rest = stream.unused_data

    with path.open("rb") as file:
        filled = filter(None, blocks())
        yield SimpleNamespace(read=lambda _: next(filled, b""))


def _open_zip(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        hidden = ("__MACOSX/", ".")
        names = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith(hidden)]
        names = [name for name in names if not PurePosixPath(name).name.startswith(".")]
        if len(names) != 1:
            listed = ", ".join(names)[:200] or "none"
            raise zipfile.BadZipFile(f"it must hold one file, and has: {listed}")
        check_size(archive.getinfo(names[0]).file_size, path)
        return archive.open(names[0])


_UNPACKERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": partial(_open_stream, "bz2"),  # Python's takes a damaged later stream for the end
    b"\xfd7zXZ": _open_xz,
    b"\x28\xb5\x2f\xfd": partial(_open_stream, "zstd"),
    b"P*M\x18": partial(_open_stream, "zstd"),  # as pzstd begins its files
    b"PK": _open_zip,
}
# httpx's own decoders stop after a gzip's first member, and take a cut stream for a whole one.
_CONTENT_CODINGS: dict[str, Callable[[Path], Any]] = {
    "gzip": gzip.open,
    "x-gzip": gzip.open,
    "deflate": partial(_open_stream, "gzip"),  # Arrow's gzip reads zlib's format too
    "br": partial(_open_stream, "brotli"),
    "zstd": partial(_open_stream, "zstd"),
}


def unpacked(path: Path, folder: Path) -> Path:
    """The file itself, or what it holds, written into the new `folder`."""
    with path.open("rb") as file:
        start = file.read(6)
    # By content, since browsers and servers pack and unpack without renaming. A workbook
    # is a zip file too, so that alone goes by name.
    unpacker = next((each for mark, each in _UNPACKERS.items() if start.startswith(mark)), None)
    if unpacker and (unpacker is not _open_zip or path.suffix.lower() == ".zip"):
        path = _unpack(path, unpacker, folder)
    if path.suffix.lower() in (".tar", ".tgz", ".7z", ".rar"):
        raise UserError(f"{path} is an archive. Unpack it, and give the file of reviews.")
    return path


def decoded(path: Path, content_codings: Sequence[str]) -> Path:
    """A download without the codings that its server applied, in a folder beside its own."""
    for layer, coding in enumerate(reversed(content_codings)):
        # Other values, such as "utf-8", are a common mislabelling of a plain file.
        if unpacker := _CONTENT_CODINGS.get(coding.lower()):
            packed, path = path, _unpack(path, unpacker, path.parent.with_name(f"decoded-{layer}"))
            packed.unlink()
    return path


def _unpack(path: Path, unpacker: Callable[[Path], Any], folder: Path) -> Path:
    try:
        with unpacker(path) as packed:
            name = re.sub(r"(?i)(?<=.)\.(gz|bz2|xz|zst)$", "", path.name)
            if unpacker is _open_zip:
                name = PurePosixPath(packed.name).name
            return write_blocks(iter(partial(packed.read, BLOCK_BYTES), b""), folder / name)
    # zipfile raises RuntimeError for a password or a method that it lacks.
    except (
        OSError,
        EOFError,
        RuntimeError,
        zlib.error,
        lzma.LZMAError,
        zipfile.BadZipFile,
    ) as error:
        raise UserError(
            f"{path} could not be unpacked: {error}. Download it again, or unpack it yourself."
        ) from error


def write_blocks(blocks: Iterable[bytes], path: Path) -> Path:
    path.parent.mkdir()
    with path.open("wb") as file:
        for block in blocks:
            check_size(file.tell() + len(block), path)
            file.write(block)
    return path
