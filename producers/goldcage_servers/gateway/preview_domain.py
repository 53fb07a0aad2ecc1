"""The domain under which addresses are served, and which hosts could share cookies with it."""

import re
from typing import NamedTuple

from goldcage_core.explain import quote

LOCAL = "localhost"
LONGEST = 200
"""Characters of a domain. With an address's label, a host name must stay within 253."""

_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_WRITTEN = re.compile(
    rf"(?:(https?)://)?(?:\*?\.)?((?:{_LABEL}\.)*{_LABEL})\.?(?::([0-9]{{1,5}}))?/?"
)
_USUAL_PORTS = {"http": 80, "https": 443}


class Domain(NamedTuple):
    """A domain, with the scheme and the port that were written around it."""

    scheme: str | None
    name: str
    port: int | None

    @classmethod
    def read(cls, text: str) -> "Domain":
        """Reads `example.net`, or as much as `https://*.example.net:8443/`."""
        found = _WRITTEN.fullmatch(text.strip().lower()) if len(text) <= LONGEST else None
        if not found or not 0 < int(found[3] or 1) < 65536:
            raise ValueError(f"{quote(text)} is no domain; write such as example.net")
        return cls(found[1], found[2], int(found[3]) if found[3] else None)

    def pattern(self, own_scheme: str, own_port: int) -> str:
        """Gives an address with `*` for its label. A bare `localhost` is this very gateway."""
        scheme, port = self.scheme or "https", self.port
        if self.name == LOCAL and not self.scheme:
            scheme, port = own_scheme, port or own_port
        place = "" if port in (None, _USUAL_PORTS[scheme]) else f":{port}"
        return f"{scheme}://*.{self.name}{place}/"

    def may_share_cookies(self, host: str) -> bool:
        """Whether a page under this domain might set a cookie that `host` is sent.

        Only the Public Suffix List knows for sure, so any two last labels count as one site.
        Browsers take each name under `localhost` for a site of its own.
        """
        return self.name != LOCAL and host.split(".")[-2:] == self.name.split(".")[-2:]
