"""Puts each of the ledger's scripts together from its parts, and packs its arguments."""

import functools
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pydantic_core import to_json

ScriptCall = tuple[Mapping[str, object], Sequence[bytes | str]]
"""A script's named arguments, and its raw ones."""

GROUP, GROUP_BYTES = 16, 1 << 16
"""The most calls, and bytes of arguments, that share one run of a script."""

_SCRIPTS = Path(__file__).with_name("scripts")
_LIBRARY = (
    *("_keys", "_holdings", "_outages", "_queue", "_outbox", "_usage", "_audit", "_snapshots"),
    *("_life", "_sessions", "_steps", "_pauses", "_resumes"),
    *("_batches", "_kept", "_room", "_uploads", "_workers"),
)
# Redis sets the library up anew for every run. A script that seldom needs more of it than _keys
# and _holdings has this line where it does.
_DEFERRED = "-- (The rest of the library goes here.)"
# Finishing and purging free memory, so they must run when Redis is full. Whatever adds
# content checks for itself (scripts/_room.lua).
_HEADER = "#!lua flags=allow-oom\n"


@functools.cache
def script(name: str) -> tuple[str, str]:
    """The digest and the text of a script, with the library before it."""
    keys, holdings, *others, body, end = (
        (_SCRIPTS / f"{part}.lua").read_text() for part in (*_LIBRARY, name, "_calls")
    )
    library = "\n".join(others)
    if _DEFERRED in body:
        library, body = "", body.replace(_DEFERRED, library)
    parts = keys, holdings, library, "local function run(ARGV)", body, "end", end
    text = _HEADER + "\n".join(parts)
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest(), text


def named(args: Mapping[str, object]) -> bytes | str:
    given = {field: value for field, value in args.items() if value is not None}
    try:
        return to_json(given)
    except ValueError:  # Half of a surrogate pair, which is for Redis to refuse.
        return json.dumps(given)


def grouped(calls: Sequence[ScriptCall]) -> Iterator[tuple[bytes | str, ...]]:
    """The arguments of each run, as scripts/_calls.lua reads them."""
    counts: list[int] = []
    given: list[bytes | str] = []
    size = 0
    for args, raw in calls:
        own = (named(args), *raw)
        size += (own_size := sum(map(len, own)))
        if counts and (len(counts) == GROUP or size > GROUP_BYTES):
            yield f'{{"counts":{counts}}}', *given
            counts, given, size = [], [], own_size
        counts.append(len(own))
        given += own
    if counts:
        yield f'{{"counts":{counts}}}', *given
