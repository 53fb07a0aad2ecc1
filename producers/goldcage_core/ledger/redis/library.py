"""Puts each of the ledger's scripts together from its parts."""

import functools
import hashlib
import re
from pathlib import Path

from goldcage_core.ledger.redis import linker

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
