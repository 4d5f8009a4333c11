"""From a path or URL, compressed or not, to a plain file."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from urllib.parse import unquote, urlsplit

from cier.data.packed import BLOCK_BYTES, decoded, unpacked, write_blocks
from cier.errors import UserError
from cier.files import check_size, checked
from cier.progress import Listener, Progress, ignore

_TIMEOUT_SECONDS = 60
# The variable for a source's URL with its password or token. It stands in for the bare URL.
SECRET_URL = "CIER_SOURCE_URL"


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
            yield unpacked(path, Path(scratch) / "unpacked")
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
                for block in reply.iter_raw(BLOCK_BYTES):
                    done = reply.num_bytes_downloaded
                    listener(Progress("download", done, max(size, done)))
                    yield block

            path = write_blocks(blocks(), folder / name)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        reason = str(error) if type(error) is httpx.HTTPError else type(error).__name__
        if isinstance(error, httpx.RemoteProtocolError | httpx.ReadError):
            reason = "the connection broke before the file's end"
        raise UserError(
            f"Could not download {public_name(url)}: {reason}. Check the address, or download "
            "the file yourself and give its path."
        ) from None
    return decoded(path, reply.headers.get_list("content-encoding", split_commas=True))
