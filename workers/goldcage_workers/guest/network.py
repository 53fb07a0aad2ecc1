"""Fits what the host says of a sandbox's grants to its image and its users."""

import os

from .accounts import Account
from .as_action_user import InView
from .view import View

ROUTES = "/run/goldcage/routes"
"""Each granted name, wildcard or address with a port, one pair a line."""
APT_OFFER = "/run/goldcage/apt.offer"
"""The host's sources, one a line, each after the release that it is for."""
ANY_RELEASE = "*"
OTHER_RELEASE = "no-apt-sources-for-this-release.invalid"
"""A source that the proxy refuses with the cause. With none, apt would only find no packages."""
DIRECT = b"\0"
"""Begins a tunnel's first line, `HOST:PORT`, if its client knows nothing of the proxy."""

_APT_CONFIG = "/run/goldcage/apt.conf"
_APT_SOURCES = "/run/goldcage/sources.list"
_RESOLVER = "/etc/resolv.conf"


def settle(view: View) -> list[tuple[str, int]]:
    """Readies a view in which nothing has run yet, and returns the routes."""
    with InView(view):
        if offer := _read(APT_OFFER):
            _offer_sources(offer)
        # With no name server named, resolvers ask the loopback address.
        misled = b"nameserver" in _read(_RESOLVER) and os.path.realpath(_RESOLVER) == _RESOLVER
        words = _read(ROUTES).decode().split()
    if misled and view.writable:
        view.cover(_RESOLVER, b"nameserver 127.0.0.1\n")
    return list(zip(words[::2], map(int, words[1::2]), strict=True))


def for_user(env: dict[bytes, bytes], account: Account) -> dict[bytes, bytes]:
    """Has `npm install -g` fall back to the user's home, as pip does by itself."""
    if account.uid and b"NPM_CONFIG_GLOBALCONFIG" in env:
        return {b"NPM_CONFIG_PREFIX": env[b"HOME"] + b"/.local"} | env
    return env


def _offer_sources(offer: bytes) -> None:
    """Gives apt the host's sources for the image's release, unless the image lists its own."""
    folder = "/etc/apt/sources.list.d"
    parts = os.listdir(folder) if os.path.isdir(folder) else []
    lists = [f"{folder}/{name}" for name in parts if name.endswith((".list", ".sources"))]
    own = b"\n".join(map(_read, ["/etc/apt/sources.list", *lists]))
    if any(line.lstrip().lower().startswith((b"deb", b"uris:")) for line in own.splitlines()):
        return
    facts = dict(line.partition(b"=")[::2] for line in _read("/etc/os-release").splitlines())
    release = facts.get(b"VERSION_CODENAME", b"").strip(b"\"'")
    rows = (line.partition(b" ") for line in offer.splitlines(keepends=True))
    fitting = [line for its, _, line in rows if its in (release, ANY_RELEASE.encode())]
    with open(_APT_SOURCES, "wb") as sources, open(_APT_CONFIG, "ab") as config:
        sources.writelines(fitting or [f"deb http://{OTHER_RELEASE}/ ./\n".encode()])
        config.write(f'Dir::Etc::sourcelist "{_APT_SOURCES}";\n'.encode())


def _read(path: str) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(fd, 1 << 20)
        finally:
            os.close(fd)
    except OSError:
        return b""
