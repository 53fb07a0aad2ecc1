"""Packs the arguments of a script's calls, alone or in runs that several share."""

import json
from collections.abc import Iterator, Mapping, Sequence

from pydantic_core import to_json

ScriptCall = tuple[Mapping[str, object], Sequence[bytes | str]]
"""A script's named arguments, and its raw ones."""

GROUP, GROUP_BYTES = 16, 1 << 16
"""The most calls, and bytes of arguments, that share one run of a script.

A reply may carry 512 KiB, and Redis serves nobody else meanwhile.
"""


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
