"""One attempt's secrets, and the placeholders that stand for them in the sandbox."""

import base64
import binascii
import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from goldcage_core.policy import Secret, hosts
from goldcage_workers.egress.blanking import Blanker
from goldcage_workers.egress.refusals import Refusal
from goldcage_workers.egress.requests import Headers, Place
from goldcage_workers.egress.sources import read_secret


@dataclass(frozen=True)
class _Key:
    """One secret, with its placeholder."""

    name: str
    grant: Secret
    placeholder: bytes
    value: bytes = field(repr=False)

    def put_into(self, header: bytes) -> bytes:
        if self.placeholder in header:
            return header.replace(self.placeholder, self.value, 1)
        scheme, _, encoded = header.partition(b" ")
        try:
            pair = base64.b64decode(encoded.strip(), validate=True)
        except binascii.Error:
            return header
        if scheme.lower() != b"basic" or self.placeholder not in pair:
            return header
        return b"Basic " + base64.b64encode(pair.replace(self.placeholder, self.value, 1))


class Keyring:
    """Holds an attempt's secrets, and puts each into the requests that may carry it."""

    def __init__(self, secrets: Mapping[str, Secret]) -> None:
        self._keys = [
            _Key(name, grant, _placeholder(), read_secret(name, grant.source))
            for name, grant in secrets.items()
        ]
        self.env = {key.name: key.placeholder.decode() for key in self._keys}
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


def _placeholder() -> bytes:
    return b"goldcage-placeholder-" + os.urandom(12).hex().encode()
