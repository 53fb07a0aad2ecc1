"""The stored form of an entry: one line of JSON that ends with its own hash.

The hash is SHA-256 of the line's bytes before `,"hash":"`. Those include `prev`, the hash
of the entry before, so no entry can change without all that follow it changing too.
"""

import hashlib
import json
import re
import time
from typing import Any

from goldcage_core.contract.times import stamp

FORMAT = 1
ORIGIN = "0" * 64
MAX_LINE = 4 << 20

_SEAL = re.compile(rb',"hash":"([0-9a-f]{64})"\}')
_SEAL_BYTES = 75
_FRAME = {"version": int, "chain": str, "seq": int, "time": str, "prev": str, "event": str}


def now() -> str:
    return stamp(time.time())


def seal(chain: str, seq: int, prev: str, fields: bytes) -> tuple[bytes, str]:
    """An entry's line and hash. `fields` is a JSON object; `chain` needs no escaping."""
    frame = f'{{"version":{FORMAT},"chain":"{chain}","seq":{seq},"time":"{now()}","prev":"{prev}",'
    body = frame.encode() + fields[1:-1]
    digest = hashlib.sha256(body).hexdigest()
    return body + f',"hash":"{digest}"}}\n'.encode(), digest


def sealed(line: bytes) -> bool:
    """Whether the line was written to its end."""
    return _SEAL.fullmatch(line[-_SEAL_BYTES:]) is not None


def intact(line: bytes) -> bool:
    found = _SEAL.fullmatch(line[-_SEAL_BYTES:])
    return (
        found is not None and hashlib.sha256(line[:-_SEAL_BYTES]).hexdigest() == found[1].decode()
    )


def parse(line: bytes) -> dict[str, Any] | None:
    """The entry, or None if the line does not have the form of one."""
    try:
        entry = json.loads(line) if sealed(line) else None
    except (ValueError, RecursionError):
        return None
    if isinstance(entry, dict) and all(type(entry.get(k)) is kind for k, kind in _FRAME.items()):
        return entry
    return None
