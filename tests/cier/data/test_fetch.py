import bz2
import gzip
import lzma
import zlib
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pyarrow
import pytest

from cier.data.fetch import fetched
from cier.errors import UserError

HALVES = [b"".join(b"%d,%d\n" % (half, row**3) for row in range(500)) for half in (1, 2)]
WHOLE = b"".join(HALVES)
zstd, brotli = (partial(pyarrow.compress, codec=name, asbytes=True) for name in ("zstd", "brotli"))


def in_two(pack):
    return b"".join(map(pack, HALVES))


# The file's name, its Content-Encoding, and what is sent.
PACKED = {
    "gzip members": ("r.csv", "gzip", in_two(gzip.compress)),
    "a .gz labelled as encoded": ("r.csv.gz", "X-Gzip", in_two(gzip.compress)),
    "a .gz encoded again": ("r.csv.gz", "gzip", gzip.compress(in_two(gzip.compress))),
    "zstd frames": ("r.csv", "zstd", in_two(zstd)),
    "deflate": ("r.csv", "deflate", zlib.compress(WHOLE)),
    "brotli": ("r.csv", "br", brotli(WHOLE)),
    "two codings": ("r.csv", "br, gzip", gzip.compress(brotli(WHOLE))),
    ".gz": ("r.csv.gz", "identity", in_two(gzip.compress)),
    ".zst": ("r.csv.zst", "", in_two(zstd)),
    ".zst with a skippable frame": ("r.csv.zst", "", b"P*M\x18\4\0\0\0size" + in_two(zstd)),
    ".bz2": ("r.csv.bz2", "", in_two(bz2.compress)),
    ".xz": ("r.csv.xz", "utf-8", in_two(lzma.compress)),
    ".xz with padding": ("r.csv.xz", "", bytes(4).join(map(lzma.compress, HALVES))),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self.server.reply
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def download():
    def download(name, headers, body, status=200):
        server.reply = status, headers, body
        with fetched(f"http://127.0.0.1:{server.server_port}/{name}") as path:
            return path.name, path.read_bytes()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield download
        server.shutdown()


@pytest.mark.parametrize(("name", "coding", "body"), PACKED.values(), ids=PACKED)
def test_a_packed_download_is_whole_or_refused(download, name, coding, body, monkeypatch):
    for module in ("fetch", "packed"):
        monkeypatch.setattr(f"cier.data.{module}.BLOCK_BYTES", 1000)
    headers = {"Content-Encoding": coding}  # and no length, so only the stream can show a cut
    assert download(name, headers, body) == ("r.csv", WHOLE)
    for cut in (len(body) // 4, len(body) - 1):
        with pytest.raises(UserError, match=r"^http://127\S+/r.csv\S* could not be unpacked"):
            download(name, headers, body[:cut])


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, zstd])
def test_a_damaged_second_member_is_not_taken_for_the_end(download, pack):
    with pytest.raises(UserError, match="could not be unpacked"):
        download("r.csv", {}, pack(HALVES[0]) + b"?" + pack(HALVES[1])[1:])


@pytest.mark.parametrize(
    ("status", "headers", "body", "message"),
    [
        (200, {"Content-Length": "9"}, b"a,b\n", "broke before the file's end"),
        (200, {"Transfer-Encoding": "chunked"}, b"4\r\na,b\n\r\n", "broke before the file's end"),
        (206, {"Content-Range": "bytes 0-3/9"}, b"a,b\n", "answered 206"),
    ],
)
def test_part_of_a_plain_body_is_refused(download, status, headers, body, message):
    with pytest.raises(UserError, match=message):
        download("r.csv", headers, body, status)


def test_the_size_limit_holds_for_what_is_decoded(download, monkeypatch):
    monkeypatch.setattr("cier.files.MAX_FILE_BYTES", len(WHOLE) - 1)
    with pytest.raises(UserError, match="over the limit"):
        download("r.csv", {"Content-Encoding": "gzip"}, gzip.compress(WHOLE))
