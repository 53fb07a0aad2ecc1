"""What the host knows of one package manager. No message here may hold an address's password."""

import base64
import os
import subprocess
import urllib.request
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from goldcage_core.errors import ConfigError

DIRECT = "direct"
_ASK_SECONDS = 60
_SHORTEST_BLANKED = 16
"""A shorter password, by itself, might be part of a package's name."""


class Absent(Exception):
    """Raised when the host has no index for a package manager. It says why."""


@dataclass(frozen=True)
class Login:
    """The credentials for an index or a proxy."""

    header: bytes = field(repr=False)
    secrets: tuple[bytes, ...] = field(repr=False)
    """What must not reach a sandbox."""

    @classmethod
    def basic(cls, user: str, password: str) -> "Login":
        pair = f"{user}:{password}".encode()
        alone = (password or user).encode()
        secrets = (pair, alone) if len(alone) >= _SHORTEST_BLANKED else (pair,)
        return cls(b"Basic " + base64.b64encode(pair), secrets)

    @classmethod
    def bearer(cls, token: str) -> "Login":
        if not (token.isascii() and token.isprintable()):
            raise ConfigError("an index's token is not one line of ASCII; correct it on the worker")
        return cls(b"Bearer " + token.encode(), (token.encode(),))


@dataclass(frozen=True)
class Index:
    """An address under which all may be read."""

    url: str
    """It has no credentials, and ends with a slash."""
    login: Login | None = None

    @classmethod
    def at(cls, url: str) -> "Index":
        """Sets apart the credentials that an address holds."""
        try:
            parts = urlsplit(url.strip())
            fit = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            fit = False
        if not fit or not url.strip().isprintable() or " " in url.strip():
            raise ConfigError(
                "the address of a package index or its proxy is not an http:// or https:// URL; "
                "correct it on the worker"
            )
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        plain = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}/"
        return cls(plain, Login.basic(user, password) if user or password else None)


@dataclass(frozen=True, kw_only=True)
class Source:
    """One package manager's indexes, the way to them, and what a sandbox is told of them."""

    indexes: Sequence[Index]
    files: Mapping[str, bytes]
    """The manager's configuration in a sandbox, by path."""
    ca_files: tuple[Path, ...] = ()
    proxies: Mapping[str, str] = field(default_factory=dict, repr=False)
    """By `SCHEME://HOST` or by scheme. `no` lists the hosts that need none."""

    def proxy_for(self, scheme: str, host: str) -> Index | None:
        proxies = urllib.request.getproxies_environment() | dict(self.proxies)
        url = proxies.get(f"{scheme}://{host}")
        if not url and not urllib.request.proxy_bypass_environment(host, proxies):  # type: ignore[attr-defined]
            url = proxies.get(scheme)
        if not url or url.lower() == DIRECT:
            return None
        return Index.at(url if "://" in url else f"http://{url}")


def is_remote(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def ask(name: str, *argv: str) -> str:
    """Runs one of the host's package managers, away from any project's own configuration."""
    try:
        return subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            cwd="/",
            env=os.environ | {"LC_ALL": "C.UTF-8"},
            timeout=_ASK_SECONDS,
            check=True,
        ).stdout
    except FileNotFoundError:
        raise Absent(f"the worker's host has no {name}") from None
    except (OSError, subprocess.SubprocessError):
        # What it said may quote a password.
        raise Absent(f"{name} on the worker's host cannot read its configuration") from None


def text_of(path: Path) -> str:
    """Reads a file of a manager's configuration. Like the manager, it skips one that it cannot."""
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""
