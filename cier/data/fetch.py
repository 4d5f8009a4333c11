"""From a path or URL, compressed or not, to a plain file."""

import gzip
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any
from urllib.parse import unquote, urlsplit

from cier.errors import UserError
from cier.files import check_size, checked
from cier.progress import Listener, Progress, ignore

_BLOCK_BYTES = 2**20
_TIMEOUT_SECONDS = 60
# The variable for a source's URL with its password or token. It stands in for the bare URL.
SECRET_URL = "CIER_SOURCE_URL"


def _open_stream(compression: str, path: Path) -> Any:
    import pyarrow

    return pyarrow.input_stream(path, compression=compression)


@contextmanager
def _open_xz(path: Path) -> Iterator[Any]:
    """`lzma.open` takes the padding between two streams, or a damaged later one, for the end."""

    def blocks(rest: bytes = b"") -> Iterator[bytes]:
        while rest := rest.lstrip(b"\0") or file.read(_BLOCK_BYTES).lstrip(b"\0"):
            stream = lzma.LZMADecompressor()
            while not stream.eof:
                if stream.needs_input and not (rest := rest or file.read(_BLOCK_BYTES)):
                    raise EOFError("it is cut short")
                yield stream.decompress(rest, _BLOCK_BYTES)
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


def is_url(source: str) -> bool:
    return source.strip().lower().startswith(("http://", "https://"))


def public_name(source: str) -> str:
    """A URL's user, password and query can be secrets, so they are neither shown nor stored."""
    scheme, is_address, rest = source.strip().partition("://")
    if not is_address:
        return source
    # A password may hold any mark, and a query an @.
    rest = re.sub(r"^[^/?#]*@|^[^/?#:]*:(?![0-9]+(?:[/?#]|$)).*@", "", rest)
    return f"{scheme}://{re.split('[?#]', rest)[0]}"


@contextmanager
def fetched(source: str, listener: Listener = ignore) -> Iterator[Path]:
    """A file to read. Errors raised meanwhile name the source rather than its temporary copy."""
    with TemporaryDirectory(prefix="cier-") as scratch:
        try:
            if is_url(source):
                path = _download(source, Path(scratch) / "download", listener)
            elif "://" in source:
                raise UserError(
                    f"Only http and https are read. Download {public_name(source)} first."
                )
            else:
                path = checked(Path(source).expanduser())
            with path.open("rb") as file:
                start = file.read(6)
            # By content, since browsers and servers pack and unpack without renaming. A workbook
            # is a zip file too, so that alone goes by name.
            unpacker = next(
                (each for mark, each in _UNPACKERS.items() if start.startswith(mark)), None
            )
            if unpacker and (unpacker is not _open_zip or path.suffix.lower() == ".zip"):
                path = _unpack(path, unpacker, Path(scratch) / "unpacked")
            if path.suffix.lower() in (".tar", ".tgz", ".7z", ".rar"):
                raise UserError(f"{path} is an archive. Unpack it, and give the file of reviews.")
            yield path
        except UserError as error:
            message = str(error)
            for copy in Path(scratch).glob("*/*"):
                message = message.replace(str(copy), public_name(source))
            raise UserError(message) from error


def _download(url: str, folder: Path, listener: Listener) -> Path:
    import httpx

    if public_name(os.environ.get(SECRET_URL, "")) == url:
        url = os.environ[SECRET_URL].strip()
    try:
        with httpx.stream(
            "GET",
            url,
            headers={"Accept-Encoding": "gzip"},
            follow_redirects=True,
            timeout=_TIMEOUT_SECONDS,
        ) as reply:
            if not reply.is_success or reply.status_code == httpx.codes.PARTIAL_CONTENT:
                raise httpx.HTTPError(f"the server answered {reply.status_code}")
            if reply.headers.get("content-type", "").startswith("text/html"):
                raise httpx.HTTPError("it is a web page, not a file")
            size = int(reply.headers.get("content-length", 0))
            check_size(size, public_name(url))
            name = PurePosixPath(unquote(urlsplit(url).path)).name[-100:].lstrip(".") or "reviews"

            def blocks() -> Iterator[bytes]:
                for block in reply.iter_raw(_BLOCK_BYTES):
                    done = reply.num_bytes_downloaded
                    listener(Progress("download", done, max(size, done)))
                    yield block

            path = _write(blocks(), folder / name)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        reason = str(error) if type(error) is httpx.HTTPError else type(error).__name__
        if isinstance(error, httpx.RemoteProtocolError | httpx.ReadError):
            reason = "the connection broke before the file's end"
        raise UserError(
            f"Could not download {public_name(url)}: {reason}. Check the address, or download "
            "the file yourself and give its path."
        ) from None
    codings = reply.headers.get_list("content-encoding", split_commas=True)
    for layer, coding in enumerate(reversed(codings)):
        # Other values, such as "utf-8", are a common mislabelling of a plain file.
        if unpacker := _CONTENT_CODINGS.get(coding.lower()):
            packed, path = path, _unpack(path, unpacker, folder.with_name(f"decoded-{layer}"))
            packed.unlink()
    return path


def _unpack(path: Path, unpacker: Callable[[Path], Any], folder: Path) -> Path:
    try:
        with unpacker(path) as packed:
            name = re.sub(r"(?i)(?<=.)\.(gz|bz2|xz|zst)$", "", path.name)
            if unpacker is _open_zip:
                name = PurePosixPath(packed.name).name
            return _write(iter(partial(packed.read, _BLOCK_BYTES), b""), folder / name)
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


def _write(blocks: Iterable[bytes], path: Path) -> Path:
    path.parent.mkdir()
    with path.open("wb") as file:
        for block in blocks:
            check_size(file.tell() + len(block), path)
            file.write(block)
    return path
