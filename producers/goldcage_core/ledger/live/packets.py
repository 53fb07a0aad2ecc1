"""The messages that relays publish to each other, and the channels that carry them.

Every version begins with `_HEAD` and keeps `GONE` as it is, so that any can refuse any other.
"""

import json
import struct
from enum import IntEnum
from typing import NamedTuple, Self

from goldcage_core.contract.http import problems
from goldcage_core.contract.live import Attach, Port, Target
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.live.flow import Segment

FORMAT = 1
NAME_BYTES = 12
"""Of a relay's name, and of a stream's."""

_HEAD = struct.Struct(f"!BB{NAME_BYTES}s{NAME_BYTES}s")
_SEGMENT = struct.Struct("!QQQ??")


def relay_channel(name: bytes) -> str:
    """Gives a relay's own channel. Like the next, it goes after the ledger's prefix."""
    return f"live:{name.hex()}"


def worker_channel(worker_id: str) -> str:
    """Gives the channel on which a worker is asked for streams."""
    return f"live:worker:{worker_id}"


class Kind(IntEnum):
    OPEN = 1
    """Asks for a stream. The answer is its first segment, or `GONE`."""
    SEGMENT = 2
    GONE = 3
    """Its sender has no such stream, or no longer. It may say why, as a problem document."""


class Packet(NamedTuple):
    """A message about one stream."""

    version: int
    kind: int
    sender: bytes
    stream: bytes
    body: memoryview

    @classmethod
    def read(cls, message: bytes) -> Self:
        """Raises `struct.error` if it is too short, as does `segment`."""
        version, kind, sender, stream = _HEAD.unpack_from(message)
        return cls(version, kind, sender, stream, memoryview(message)[_HEAD.size :])

    def segment(self) -> Segment:
        offset, received, limit, last, again = _SEGMENT.unpack_from(self.body)
        return Segment(offset, received, limit, self.body[_SEGMENT.size :], last, again)

    def error(self) -> GoldcageError | None:
        return problems.to_error(json.loads(bytes(self.body))) if self.body else None

    def request(self) -> "Request":
        if self.version == FORMAT:
            match json.loads(bytes(self.body)):
                case {"session": str(session), "via": str(via), "tenant": str(tenant), **where}:
                    if isinstance(number := where.get("port"), int):
                        return Request(session, Port(number), via, tenant)
                    if isinstance(job_id := where.get("job"), str):
                        return Request(session, Attach(job_id), via, tenant)
        raise GoldcageError("the session's worker does not know that kind of stream; upgrade it")


class Request(NamedTuple):
    """What a stream is to lead to, and who asks."""

    session_id: str
    target: Target
    via: str
    tenant: str
    """The session's."""


def open_packet(sender: bytes, stream: bytes, request: Request) -> bytes:
    target = request.target
    where = {"port": target.number} if isinstance(target, Port) else {"job": target.job_id}
    who = {"session": request.session_id, "via": request.via, "tenant": request.tenant}
    body = json.dumps(who | where)
    return _HEAD.pack(FORMAT, Kind.OPEN, sender, stream) + body.encode()


def segment_packet(sender: bytes, stream: bytes, segment: Segment) -> bytes:
    offset, received, limit, data, last, again = segment
    head = _HEAD.pack(FORMAT, Kind.SEGMENT, sender, stream)
    return head + _SEGMENT.pack(offset, received, limit, last, again) + data


def gone_packet(sender: bytes, stream: bytes, error: GoldcageError | None) -> bytes:
    body = json.dumps(problems.from_error(error)) if error else ""
    return _HEAD.pack(FORMAT, Kind.GONE, sender, stream) + body.encode()
