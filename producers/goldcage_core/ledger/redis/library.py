"""Puts each of the ledger's scripts together from its parts, and packs its arguments."""

import functools
import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pydantic_core import to_json

from goldcage_core.ledger.redis import linker

ScriptCall = tuple[Mapping[str, object], Sequence[bytes | str]]
"""A script's named arguments, and its raw ones."""

GROUP, GROUP_BYTES = 16, 1 << 16
"""The most calls, and bytes of arguments, that share one run of a script.

A reply may carry 512 KiB, and Redis serves nobody else meanwhile.
"""

_SCRIPTS = Path(__file__).with_name("scripts")
_LIBRARY = (
    *("_gather", "_keys", "_texts", "_records", "_holdings", "_outages", "_queue", "_outbox"),
    *("_usage", "_audit", "_snapshots", "_life", "_sessions", "_steps", "_pauses", "_resumes"),
    *("_batches", "_kept", "_room", "_uploads", "_placing", "_workers"),
)
# The parts that a plain job does not need. A script may name more functions in a line of its own.
_SELDOM = {"_outbox", "_audit", "_snapshots", "_sessions", "_steps", "_pauses", "_resumes", "_kept"}
_SELDOM_LINE = re.compile(r"^-- Seldom needed: (.*)\.$", re.MULTILINE)
# Finishing and purging free memory, so they must run when Redis is full. Whatever adds
# content checks for itself (scripts/_room.lua).
_HEADER = "#!lua flags=allow-oom\n"


@functools.cache
def script(name: str) -> tuple[str, str]:
    """The digest and the text of a script, with what it needs of the library before it."""
    main = "\n".join(("local function run(ARGV)", _source(name), "end", _source("_calls")))
    seldom = {each.function for part in _SELDOM for each in _statements(part) if each.function}
    seldom.update(*(line.split(", ") for line in _SELDOM_LINE.findall(main)))
    library = [each for part in _LIBRARY for each in _statements(part)]
    text = f"{_HEADER}{linker.link(library, main, seldom)}\n{main}"
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest(), text


def _source(name: str) -> str:
    return (_SCRIPTS / f"{name}.lua").read_text()


@functools.cache
def _statements(part: str) -> list[linker.Statement]:
    return linker.statements(_source(part))


def named(args: Mapping[str, object]) -> bytes | str:
    return _encoded({field: value for field, value in args.items() if value is not None})


def grouped(calls: Sequence[ScriptCall]) -> Iterator[tuple[bytes | str, ...]]:
    """The arguments of each run, as scripts/_calls.lua reads them."""
    start = size = 0
    for at, (_, raw) in enumerate(calls):
        size += (own_size := sum(map(len, raw)))
        if at > start and (at - start == GROUP or size > GROUP_BYTES):
            yield _run(calls[start:at])
            start, size = at, own_size
    if calls:
        yield _run(calls[start:])


def _run(calls: Sequence[ScriptCall]) -> tuple[bytes | str, ...]:
    given = [
        {field: value for field, value in args.items() if value is not None} for args, _ in calls
    ]
    # No tables, as a script may change those that it is given.
    common = {
        field: value for field, value in given[0].items() if isinstance(value, str | int | float)
    }
    for args in given[1:]:
        if not common.items() <= args.items():
            common = {field: value for field, value in common.items() if args.get(field) == value}
    for args in given:
        for field in common:
            del args[field]
    group = {"calls": given, "common": common, "counts": [len(raw) for _, raw in calls]}
    return _encoded(group), *(each for _, raw in calls for each in raw)


def _encoded(value: object) -> bytes | str:
    try:
        return to_json(value)
    except ValueError:  # Half of a surrogate pair, which is for Redis to refuse.
        return json.dumps(value)
