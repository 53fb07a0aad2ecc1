"""Reads the files in an upload's body, which is a form or one file's bytes, and may be gzipped."""

import gzip
import io
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from goldcage_core.contract.options import MIB
from goldcage_core.contract.result import Pieces
from goldcage_servers.e2b.refusals import unsupported
from goldcage_servers.gateway.problems import Problem

MAX_FILES = 10_000

File = tuple[str, Iterator[bytes]]
"""Its name, if the body gives one, and its content, which must be read before the next file."""


def files_in(body: Iterator[bytes], headers: Mapping[str, str], most: int) -> Iterator[File]:
    """Yields the files, which may hold `most` bytes together."""
    encoding = headers.get("content-encoding", "identity").strip().lower()
    if encoding == "gzip":
        body = _unzipped(body, most)
    elif encoding != "identity":
        raise unsupported("that Content-Encoding", "use gzip, or none")
    kind, options = parse_options_header(headers.get("content-type"))
    if kind.lower() == b"multipart/form-data":
        yield from _Form(body, options.get(b"boundary", b"")).files()
    else:
        yield "", body


def _unzipped(body: Iterator[bytes], most: int) -> Iterator[bytes]:
    size = 0
    try:
        with gzip.open(io.BufferedReader(Pieces(body))) as file:
            for piece in iter(partial(file.read, MIB), b""):
                if (size := size + len(piece)) > most:
                    raise Problem(413, f"the body may hold {most // MIB:,} MiB once it is unzipped")
                yield piece
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise Problem(400, "the body is not whole, valid gzip") from None


class _Form:
    """Turns the parser's callbacks into files that can be read in turn."""

    def __init__(self, body: Iterator[bytes], boundary: bytes) -> None:
        self._body, self._boundary = body, boundary
        self._parsed: deque[str | bytes | None] = deque()
        """A part's file name, its pieces, and None at its end."""
        self._header, self._name, self._whole = b"", "", False

    def files(self) -> Iterator[File]:
        parsed = self._read()
        for count, name in enumerate(parsed):
            if count == MAX_FILES:
                raise Problem(413, f"a form may hold {MAX_FILES:,} files")
            content = iter(partial(next, parsed, None), None)
            yield str(name), (piece for piece in content if isinstance(piece, bytes))

    def _read(self) -> Iterator[str | bytes | None]:
        try:
            parser = MultipartParser(
                self._boundary,
                {
                    "on_header_field": self._in_header,
                    "on_header_value": self._in_header,
                    "on_header_end": self._after_header,
                    "on_headers_finished": self._after_headers,
                    "on_part_data": lambda data, start, end: self._parsed.append(data[start:end]),
                    "on_part_end": lambda: self._parsed.append(None),
                    "on_end": self._after_all,
                },
            )
            for piece in self._body:
                parser.write(piece)
                while self._parsed:
                    yield self._parsed.popleft()
        except FormParserError:
            self._whole = False
        if not self._whole:
            raise Problem(400, "the body is not a whole, valid multipart form")

    def _in_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _after_header(self) -> None:
        header, self._header = self._header, b""
        if header.lower().startswith(b"content-disposition"):
            name = parse_options_header(header)[1].get(b"filename", b"").decode(errors="replace")
            self._name = name.replace("%22", '"').replace("%0D", "\r").replace("%0A", "\n")

    def _after_headers(self) -> None:
        self._parsed.append(self._name)
        self._name = ""

    def _after_all(self) -> None:
        self._whole = True
