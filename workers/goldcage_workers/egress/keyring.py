"""One attempt's secrets, and the placeholders that stand for them in the sandbox."""

import base64
import binascii
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from goldcage_core.policy import Secret, hosts
from goldcage_workers.egress.blanking import Blanker
from goldcage_workers.egress.refusals import Refusal
from goldcage_workers.egress.requests import Headers, Place
from goldcage_workers.egress.sources import read_secret

MAX_GENERATIONS = 1000
"""How many of a secret's placeholders a copy of a copy honours: the first, and the latest."""
_PLACEHOLDER = re.compile(rb"goldcage-placeholder-[0-9a-f]{24}")


@dataclass(frozen=True)
class _Key:
    """One secret, with its placeholders. The last is its own, and the others its ancestors'."""

    name: str
    grant: Secret
    placeholders: tuple[bytes, ...]
    value: bytes = field(repr=False)

    def put_into(self, header: bytes) -> bytes:
        if found := self._find(header):
            return header.replace(found, self.value, 1)
        scheme, _, encoded = header.partition(b" ")
        try:
            pair = base64.b64decode(encoded.strip(), validate=True)
        except binascii.Error:
            return header
        if scheme.lower() != b"basic" or not (found := self._find(pair)):
            return header
        return b"Basic " + base64.b64encode(pair.replace(found, self.value, 1))

    def _find(self, text: bytes) -> bytes | None:
        known = set(_PLACEHOLDER.findall(text)).intersection(self.placeholders)
        return min(known, key=text.index, default=None)


class Keyring:
    """Holds an attempt's secrets, and puts each into the requests that may carry it.

    `inherited` has the placeholders that programs in a restored sandbox may hold, by secret.
    """

    def __init__(
        self, secrets: Mapping[str, Secret], inherited: Mapping[str, Sequence[str]], copy: bool
    ) -> None:
        self._keys = [
            _Key(
                name,
                grant,
                _placeholders(inherited.get(name, ()), copy),
                read_secret(name, grant.source),
            )
            for name, grant in secrets.items()
        ]
        self.placeholders = {
            key.name: [each.decode() for each in key.placeholders] for key in self._keys
        }
        self.env = {name: each[-1] for name, each in self.placeholders.items()}
        self.blanker = Blanker([key.value for key in self._keys]) if self._keys else None

    def trusts(self, place: Place) -> bool:
        """Says whether any secret may go there, and so might come back from there."""
        return any(hosts.allows(key.grant.hosts, *place) for key in self._keys)

    def fill(self, headers: Headers, place: Place, secure: bool) -> tuple[Headers, list[str]]:
        """Puts in each secret that may go to `place`, once.

        Returns the headers and those secrets' names. Refuses a request that would expose one.
        """
        filled, used = list(headers), []
        for key in self._keys:
            if not hosts.allows(key.grant.hosts, place.host, place.port):
                continue
            wanted = key.grant.header.lower().encode()
            for index, (name, value) in enumerate(filled):
                if name.lower() == wanted and (real := key.put_into(value)) != value:
                    if not secure:
                        _check_plain(key.grant, place)
                    filled[index] = name, real
                    used.append(key.name)
                    break
        return filled, used


def _check_plain(grant: Secret, place: Place) -> None:
    if place.port == 443:
        raise Refusal("a secret goes to port 443 only over TLS; use https://")
    if not grant.plain_http:
        raise Refusal(
            "a secret travels only over TLS unless its grant says plain_http; use https://"
        )


def _placeholders(inherited: Sequence[str], copy: bool) -> tuple[bytes, ...]:
    known = [each.encode() for each in inherited]
    if copy or not known:
        known.append(b"goldcage-placeholder-" + os.urandom(12).hex().encode())
    return (known[0], *known[1:][1 - MAX_GENERATIONS :])
