"""Makes JSON answers. Long output passes into one from the job's log, a piece at a time."""

import asyncio
import base64
import codecs
import json
import secrets
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from goldcage_core.contract.result import Stream
from goldcage_core.errors import Unavailable
from goldcage_servers.gateway.deps import gateway_of
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.gateway.streaming import InPieces

SLICE = 1 << 18
"""Bytes that are encoded at once. Escapes can make them six times as many."""
HOLDS = 6 << 20
"""Bytes that a long answer has in memory: a page of the log, taken apart, and a slice."""

Encode = Callable[[bytes, bool], bytes]


@dataclass(frozen=True)
class Output:
    """Stands in a view for one stream of a finished job."""

    job_id: str
    stream: Stream


def as_json(view: object, status: int = 200) -> Response:
    """Makes a JSON response. It is all ASCII, so it is as safe on a terminal as in a pipe."""
    outputs: list[Output] = []
    mark = ""

    def marked(value: object) -> str:
        nonlocal mark
        if not isinstance(value, Output):
            raise TypeError(type(value).__name__)
        outputs.append(value)
        return (mark := mark or secrets.token_hex(16))

    text = json.dumps(view, separators=(",", ":"), default=marked) + "\n"
    if outputs:
        return _Long(text.split(f'"{mark}"'), outputs, status)
    return Response(text, status, media_type="application/json")


class _Long(InPieces):
    def __init__(self, around: list[str], outputs: list[Output], status: int) -> None:
        super().__init__(status, "application/json")
        self._around, self._outputs = around, outputs

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        gateway, is_text = gateway_of(scope), dict[Output, bool]()
        visit, made = gateway.visit, sum(map(len, self._around))
        try:
            # Those who hold the room may be waiting for this very charge to end.
            async with asyncio.timeout(gateway.options.write_timeout):
                with visit.buffers.answers.charged(visit.account, made):
                    await visit.stream(HOLDS + made)
        except TimeoutError:
            raise Unavailable("the tenant has too many answers unread; try again") from None
        # Before any header goes, so that a log that cannot be read is still a problem.
        for job_id in {each.job_id for each in self._outputs}:
            is_text |= await _survey(gateway, job_id)
        self.source = self._pieces(gateway, is_text)
        await super().__call__(scope, receive, send)

    async def _pieces(
        self, gateway: Gateway, is_text: dict[Output, bool]
    ) -> AsyncGenerator[bytes, None]:
        for before, output in zip(self._around, self._outputs, strict=False):
            text = is_text.get(output, True)
            yield before.encode() + (b'"' if text else b'{"base64":"')
            if output in is_text:
                pieces = _encoded(gateway, output, _as_text() if text else _as_base64())
                while (piece := await gateway.transfer(next, pieces, None)) is not None:
                    yield piece
            yield b'"' if text else b'"}'
        yield self._around[-1].encode()


async def _survey(gateway: Gateway, job_id: str) -> dict[Output, bool]:
    """Finds whether each stream is valid UTF-8 to its end. An empty one is left out."""
    pages, is_text = gateway.ledger.results.log_pages(job_id), dict[Stream, bool]()
    decoders: dict[Stream, codecs.IncrementalDecoder] = {}

    def look() -> bool:
        entries = next(pages, None)
        for stream, data in entries or ():
            if stream not in is_text:
                is_text[stream], decoders[stream] = True, codecs.getincrementaldecoder("utf-8")()
            if is_text[stream]:
                is_text[stream] = _decodes(decoders[stream], data, False)
        return entries is not None

    while await gateway.transfer(look):
        pass
    return {
        Output(job_id, stream): text and _decodes(decoders[stream], b"", True)
        for stream, text in is_text.items()
    }


def _decodes(decoder: codecs.IncrementalDecoder, data: bytes, last: bool) -> bool:
    with suppress(UnicodeDecodeError):
        decoder.decode(data, last)
        return True
    return False


def _encoded(gateway: Gateway, output: Output, encode: Encode) -> Iterator[bytes]:
    for entries in gateway.ledger.results.log_pages(output.job_id):
        data = b"".join(data for stream, data in entries if stream == output.stream)
        for at in range(0, len(data) or 1, SLICE):
            yield encode(data[at : at + SLICE], False)
    yield encode(b"", True)


def _as_text() -> Encode:
    decoder = codecs.getincrementaldecoder("utf-8")()
    return lambda data, last: json.dumps(decoder.decode(data, last))[1:-1].encode()


def _as_base64() -> Encode:
    held = b""

    def encode(data: bytes, last: bool) -> bytes:
        nonlocal held
        data = held + data
        whole = len(data) if last else len(data) - len(data) % 3
        held = data[whole:]
        return base64.b64encode(data[:whole])

    return encode
