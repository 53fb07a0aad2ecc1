"""The names of images in registries, and which registry the policy lets one come from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from goldcage_core.explain import quote
from goldcage_core.policy import hosts

_MAX_LENGTH = 512
_HTTPS = 443
_LOCAL = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")
_HOST = re.compile(r"([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(?::([0-9]{1,5}))?")
_PART = r"[a-z0-9]++(?:(?:\.|__?|-++)[a-z0-9]++)*+"
_REST = re.compile(
    rf"({_PART}(?:/{_PART})*+)(?::(\w[\w.-]{{0,127}}))?(?:@(sha256:[0-9a-f]{{64}}))?", re.ASCII
)


@dataclass(frozen=True)
class Reference:
    """`[host[:port]/]path[:tag][@digest]`, which can spell no transport and no file's path."""

    host: str | None
    path: str
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        if _LOCAL.fullmatch(text):
            return cls(None, text)
        first, slash, rest = text.partition("/")
        is_host = slash and _HOST.fullmatch(first) and re.search("[.:]|^localhost$", first)
        if len(text) > _MAX_LENGTH or not (found := _REST.fullmatch(rest if is_host else text)):
            raise ValueError(
                f"{quote(text)} cannot name an image; write it like base, python:3.12 or "
                "registry.example.com/team/app:1.0"
            )
        return cls(first if is_host else None, found[1], found[2], found[3])

    @property
    def local_name(self) -> str | None:
        """The name of the fleet's own image that this may mean."""
        plain = not (self.host or self.digest or "/" in self.path) and self.tag in (None, "latest")
        return self.path if plain else None

    def located(self, registries: Sequence[str]) -> Self:
        """Gives it with an allowed host, or raises `ValueError`.

        One with no host is in the first registry that is no wildcard. There, as in Docker, a name
        of one part lies under `library/`.
        """
        whole = self
        if not self.host:
            host = next((each for each in registries if not each.startswith("*")), None)
            if host is None:
                raise ValueError(
                    f"{quote(str(self))} is none of the fleet's images, and the policy names no "
                    "registry to look in; ask the operator to add one to `registries`"
                )
            # Without a dot or a port, a registry tool would take the host for a part of the path.
            host += "" if re.search("[.:]|^localhost$", host) else f":{_HTTPS}"
            path = self.path if "/" in self.path else f"library/{self.path}"
            whole = self.parse(str(replace(self, host=host, path=path)))
        found = _HOST.fullmatch(whole.host or "")
        if not found or not hosts.allows(registries, found[1], int(found[2] or _HTTPS)):
            raise ValueError(
                f"the policy allows no pull from {quote(whole.host)}; "
                "ask the operator to add it to `registries`"
            )
        return whole

    def __str__(self) -> str:
        name = f"{self.host}/{self.path}" if self.host else self.path
        return (
            name + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")
        )
