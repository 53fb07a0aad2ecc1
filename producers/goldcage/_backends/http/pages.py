"""Sends a `map`'s actions, several to a request."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from goldcage._backends.http.link import Link, encode
from goldcage._backends.http.request_body import RequestBody
from goldcage._backends.maps import Group, Item, Placed
from goldcage_core.contract import tolerance
from goldcage_core.contract.http.problems import to_error
from goldcage_core.contract.options import MIB
from goldcage_core.errors import BatchChanged, GoldcageError, InvalidAction, KeyConflict, Overloaded

SHARED = MIB // 2
"""Bytes of actions that share a request: under what proxies commonly allow."""

Answer = Placed | GoldcageError


class Pages:
    """Sends pages of a `map`'s actions, in as few requests as their sizes allow."""

    def __init__(self, link: Link) -> None:
        self._link = link
        # Kept until the fleet has room, so that backing off does not upload files again.
        self._bodies: weakref.WeakKeyDictionary[Item, RequestBody] = weakref.WeakKeyDictionary()

    def submit(
        self, group: Group, page: Sequence[Item], headers: Mapping[str, str]
    ) -> list[Answer]:
        answers: dict[Item, Answer] = {}
        for part in self._parts(page, answers):
            answers.update(zip(part, self._send(group, part, headers), strict=True))
        for item, answer in answers.items():
            if not isinstance(answer, Overloaded) and item in self._bodies:
                self._bodies.pop(item).close()
        return [answers[item] for item in page]

    def _parts(self, page: Sequence[Item], refused: dict[Item, Answer]) -> Iterator[list[Item]]:
        part: list[Item] = []
        size = 0
        for item in page:
            if item in self._bodies and self._bodies[item].stale:
                self._bodies.pop(item).close()
            try:
                if item not in self._bodies:
                    self._bodies[item] = RequestBody(self._link, item.action, patience=0)
            except (InvalidAction, Overloaded) as error:
                refused[item] = error
                continue
            request_body = self._bodies[item]
            if part and size + len(request_body.json) > SHARED:
                yield part
                part, size = [], 0
            part.append(item)
            size += len(request_body.json)
        if part:
            yield part

    def _send(self, group: Group, part: list[Item], headers: Mapping[str, str]) -> list[Answer]:
        bodies = [self._bodies[item] for item in part]
        indexes = [item.index for item in part]
        shared = encode(
            {"name": group.name, "share_kernel": group.share_kernel, "indexes": indexes}
        )
        body = b'%b,"actions":[%b]}' % (shared[:-1], b",".join(each.json for each in bodies))
        silence = max(each.silence for each in bodies)
        try:
            answer = self._link.call(
                "POST", "/v1/batches", body, headers=headers, patience=0, silence=silence
            )
        except (InvalidAction, Overloaded) as error:
            return [error] * len(part)
        except KeyConflict as error:
            raise BatchChanged(str(error)) from None
        return [_placed(each) for each in answer["jobs"]]


def _placed(entry: Mapping[str, Any]) -> Answer:
    if problem := entry.get("problem"):
        return to_error(problem)
    return Placed(entry["id"], entry["created"], tolerance.risk(entry["risk"]), entry["no_pool"])
