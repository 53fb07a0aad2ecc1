"""Reads a JSON Lines file of actions: all of it is checked before any of it is used."""

import itertools
import json
import re
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO

from goldcage_core.config.text_files import open_text
from goldcage_core.contract.action import Action
from goldcage_core.contract.status import Risk
from goldcage_core.errors import InvalidAction
from goldcage_core.explain import nearest, quote
from goldcage_core.ledger.jobs.queues import image_for
from goldcage_core.policy import Policy

MAX_LINE = 128 << 20
"""Characters. The largest action fits, in base64."""

# Byte order marks turn up mid-file when files are joined, and DOS tools end one with Ctrl-Z.
_PADDING = " \t\r\n\f\v\xa0\ufeff\x1a"
_REMARKS = ("#", "//", "```")
_GZIP = "\x1f\udc8b"
_UNDECODED = re.compile("[\ud800-\udfff]")


@dataclass
class BatchFile:
    """The checked rows, copied to disk: memory stays flat, and the source may be a pipe."""

    name: str
    _copy: IO[str]
    count: int = 0
    risks: set[Risk] = field(default_factory=set)
    images: dict[str, int] = field(default_factory=dict)
    """Each image that is named, and the first line that names it."""

    def check_images(self, known: Collection[str]) -> None:
        for image, number in self.images.items():
            if image not in known:
                fault = f"image: no worker has {quote(image)}; {nearest(image, known)}"
                raise InvalidAction(f"{self.name}, line {number}: {fault}")

    def __iter__(self) -> Iterator[Action]:
        self._copy.seek(0)
        return (Action.from_json(json.loads(line)) for line in self._copy)


@contextmanager
def read_batch(
    source: IO[bytes],
    name: str,
    policy: Policy | None,
    tenant: str = "default",
    objection: Callable[[Action], str | None] | None = None,
) -> Iterator[BatchFile]:
    """Checks a batch file, and keeps a copy of its rows.

    Raises `InvalidAction`, naming the first bad line. With no `policy`, only form is checked.
    `objection` may give a further reason to refuse an action.
    """
    with tempfile.TemporaryFile("w+", encoding="utf-8") as copy:
        batch = BatchFile(name, copy)
        text = open_text(source)
        for number in itertools.count(1):
            try:
                if not (line := text.readline(MAX_LINE + 1)):
                    break
                if number == 1 and line.startswith(_GZIP):
                    raise InvalidAction("it is compressed; use `zcat FILE | goldcage batch -`")
                if len(line) > MAX_LINE:
                    raise InvalidAction(f"longer than {MAX_LINE >> 20} MiB")
                if not (line := line.strip(_PADDING)) or line.startswith(_REMARKS):
                    continue
                action = Action.from_json(_parse(line))
                if objection and (fault := objection(action)):
                    raise InvalidAction(fault)
                # A snapshot fixes much of its action, and only the fleet knows it.
                decision = policy and not action.snapshot and policy.decide(action, tenant=tenant)
            except InvalidAction as error:
                raise InvalidAction(f"{name}, line {number}: {error}") from None
            except UnicodeError:
                raise InvalidAction(f"{name} is damaged or cut short; save it as UTF-8") from None
            if decision:
                batch.risks.add(decision.risk)
                batch.images.setdefault(image_for(action, decision), number)
            batch.count += 1
            copy.write(line + "\n")
        yield batch


def _parse(line: str) -> object:
    if not line.isascii() and (bad := _UNDECODED.search(line)):
        raise InvalidAction(f"column {bad.start() + 1} is not UTF-8; save the file as UTF-8")
    if line.startswith("["):
        raise InvalidAction("a list, where one object a line is needed; use `jq -c '.[]' FILE`")
    if line == "{":
        raise InvalidAction("an object must be on one line; use `jq -c . FILE`")
    try:
        return _DECODER.decode(line)
    except json.JSONDecodeError as error:
        fault = error.msg.removesuffix(" at")
        raise InvalidAction(f"not valid JSON: {fault} at column {error.colno}") from None
    except InvalidAction:
        raise
    except ValueError:
        raise InvalidAction("holds a number with too many digits") from None
    except RecursionError:
        raise InvalidAction("nested too deeply") from None


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for name, value in pairs:
        if name in found:
            raise InvalidAction(f"{quote(name)} is given twice; keep one")
        found[name] = value
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object)
