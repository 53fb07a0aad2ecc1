"""Decides what the action is shown of a server's reply."""

import zlib
from collections.abc import Callable, Iterable, Iterator

import h11

from goldcage_workers.egress.blanking import Blanker
from goldcage_workers.egress.refusals import Failure, Refusal
from goldcage_workers.egress.requests import end_to_end, tokens

_PIECE = 1 << 16
_READABLE = ([b"gzip"], [b"x-gzip"], [b"deflate"])
_BROKEN = "the server's compressed reply is damaged"


def shown(
    reply: h11.Response,
    method: bytes,
    body: Iterable[bytes],
    blanker: Blanker | None,
    spend: Callable[[int], None],
) -> tuple[h11.Response, Iterable[bytes]]:
    """Returns the head and body that the action gets, with secrets overwritten.

    `spend` is told of the bytes that unpacking adds, and raises when they are too many.
    """
    headers, reason = end_to_end(reply), reply.reason
    given = dict(reply.headers)
    length = None if b"transfer-encoding" in given else given.get(b"content-length")
    if blanker:
        empty = method == b"HEAD" or reply.status_code in (204, 304) or length == b"0"
        if _codings(reply) and not empty:
            headers = [each for each in headers if each[0].lower() != b"content-encoding"]
            body, length = plain(reply, body, spend), None
        headers = [(blanker.whole(name), blanker.whole(value)) for name, value in headers]
        reason, body = blanker.whole(reason), blanker.stream(body)
    if length is not None:
        headers.append((b"Content-Length", length))
    return h11.Response(status_code=reply.status_code, reason=reason, headers=headers), body


def plain(
    reply: h11.Response, body: Iterable[bytes], spend: Callable[[int], None]
) -> Iterable[bytes]:
    """Returns a reply's body without its `Content-Encoding`."""
    if not (codings := _codings(reply)):
        return body
    if codings not in _READABLE:
        raise Refusal("the reply is in an encoding that cannot be searched for secrets", 502)
    return _unpacked(body, spend)


def _codings(reply: h11.Response) -> list[bytes]:
    return [each for each in tokens(reply, b"content-encoding") if each != b"identity"]


def _unpacked(pieces: Iterable[bytes], spend: Callable[[int], None]) -> Iterator[bytes]:
    """Any number of gzip members, or deflate with or without its wrapper, in flat memory."""
    unpacker, data = None, b""
    for piece in pieces:
        data += piece
        paid = len(piece)
        while unpacker or len(data) >= 2:
            unpacker = unpacker or zlib.decompressobj(_format(data))
            try:
                text = unpacker.decompress(data, _PIECE)
            except zlib.error:
                raise Failure(_BROKEN) from None
            spend(max(len(text) - paid, 0))
            paid = max(paid - len(text), 0)
            if text:
                yield text
            if unpacker.eof:
                data, unpacker = unpacker.unused_data, None
            elif not (data := unpacker.unconsumed_tail) and not text:
                break
    if unpacker or data:
        raise Failure(_BROKEN)


def _format(start: bytes) -> int:
    if start.startswith(b"\x1f\x8b"):
        return 16 + zlib.MAX_WBITS
    wrapped = start[0] & 0x0F == zlib.DEFLATED and int.from_bytes(start[:2]) % 31 == 0
    return zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS
