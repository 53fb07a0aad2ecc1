"""The sources of the worker's apt."""

import hashlib
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from email import message_from_string
from pathlib import Path
from urllib.parse import urlsplit

from goldcage_core.errors import ConfigError
from goldcage_core.policy.variables import CONFIGURATION, TRUST_PATH
from goldcage_workers.egress.indexes.source import (
    Absent,
    Index,
    Login,
    Source,
    ask,
    is_remote,
    text_of,
)
from goldcage_workers.guest.network import ANY_RELEASE, APT_OFFER

_TARGETS = ("apt-get", "indextargets", "--no-release-info")
_FIELDS = "--format=$(REPO_URI)\t$(RELEASE)\t$(COMPONENT)\t$(SOURCESENTRY)"
_MOVING_SUITES = ("stable", "oldstable", "testing")
_ARMOR = "-----BEGIN PGP"


def find(named: Path | None) -> Source:
    only = (
        [f"-oDir::Etc::sourcelist={named.absolute()}", "-oDir::Etc::sourceparts=-"] if named else []
    )
    rows = ask("apt", *_TARGETS, *only, _FIELDS, "Identifier: Packages").splitlines()
    config = _host_configuration()
    passwords = _passwords(config)
    indexes: dict[str, Index] = {}
    offered: list[tuple[str, str]] = []
    keys: dict[str, bytes] = {}
    for url, suite, component, entry in dict.fromkeys(tuple(row.split("\t")) for row in rows):
        if not is_remote(url):
            continue
        index = _with_login(Index.at(url), passwords)
        indexes.setdefault(index.url, index)
        options = _trust(entry, keys)
        line = f"deb {options}{index.url} {suite} {'' if suite.endswith('/') else component}"
        release = suite.partition("-")[0]
        usual = release in _MOVING_SUITES and "debian" in urlsplit(url).path
        offered.append((ANY_RELEASE if named or usual else release, line.strip()))
    if not indexes:
        raise Absent("apt on the worker's host has no source on the network")
    return Source(
        indexes=list(indexes.values()),
        files=configuration(offered) | keys,
        ca_files=tuple(
            Path(value)
            for name, value in config.items()
            if re.fullmatch(r"acquire::https::(.+::)?cainfo", name)
        ),
        proxies=_proxies(config),
    )


def configuration(offered: Sequence[tuple[str, str]]) -> dict[str, bytes]:
    """`offered` has the lines of a list of sources, each after the release that it is for."""
    settings = (
        f'Acquire::https::CAInfo "{TRUST_PATH}";\n'
        # The proxy answers one request at a time.
        'Acquire::http::Pipeline-Depth "0";\n'
        # Or apt takes a server there for the proxy, which has the same address.
        'Acquire::https::Proxy::127.0.0.1 "DIRECT";\n'
    )
    offer = "".join(f"{release} {line}\n" for release, line in dict.fromkeys(offered))
    return {CONFIGURATION["apt"][1]: settings.encode(), APT_OFFER: offer.encode()}


def _host_configuration() -> dict[str, str]:
    lines = ask("apt", "apt-config", "dump", "--no-empty", "--format=%f %v%n", "Acquire")
    pairs = [line.partition(" ")[::2] for line in lines.splitlines()]
    paths = ("netrc", "Dir::Etc::netrc/f", "netrcparts", "Dir::Etc::netrcparts/d")
    words = shlex.split(ask("apt", "apt-config", "shell", *paths))
    return {name.lower(): value for name, value in (*pairs, *(w.split("=", 1) for w in words))}


def _proxies(config: Mapping[str, str]) -> dict[str, str]:
    found: dict[str, str] = {}
    # What is set for http also holds for https, unless that has its own.
    for said, schemes in ("http", ("http", "https")), ("https", ("https",)):
        for name, value in config.items():
            if match := re.fullmatch(rf"acquire::{said}::proxy(?:::(.+))?", name):
                found |= {f"{each}://{match[1]}" if match[1] else each: value for each in schemes}
    return found


def _passwords(config: Mapping[str, str]) -> list[tuple[str, Login]]:
    """Reads auth.conf, whose machines, unlike a netrc's, may have a scheme, a port and a path."""
    parts = sorted(Path(config["netrcparts"]).glob("*.conf")) if "netrcparts" in config else []
    files = [Path(config["netrc"]), *parts] if "netrc" in config else parts
    found = []
    for entry in re.split(r"(?:^|\s)machine\s", "\n".join(map(text_of, files)))[1:]:
        machine, *words = entry.split() or [""]
        given = dict(zip(words[::2], words[1::2], strict=False))
        found.append((machine, Login.basic(given.get("login", ""), given.get("password", ""))))
    return found


def _with_login(index: Index, passwords: Sequence[tuple[str, Login]]) -> Index:
    url = urlsplit(index.url)
    for machine, login in () if index.login else passwords:
        scheme, _, rest = machine.rpartition("://")
        host, slash, path = rest.partition("/")
        fits = host.lower() in (url.netloc.lower(), url.hostname)
        if fits and (scheme or "https") == url.scheme and url.path.startswith(slash + path):
            return Index(index.url, login)
    return index


def _trust(entry: str, keys: dict[str, bytes]) -> str:
    """Gives the options with which an entry, `FILE:NUMBER`, is trusted. Adds the keys they name."""
    path, _, number = entry.rpartition(":")
    given = _options(text_of(Path(path)), int(number), stanzas=path.endswith(".sources"))
    options = ["trusted=yes"] if given.get("trusted", "").lower() in ("yes", "true") else []
    signers = []
    for key in _keys(given.get("signed-by", "")):
        suffix = "asc" if _ARMOR.encode() in key else "gpg"
        signers.append(f"/run/goldcage/keys/{hashlib.sha256(key).hexdigest()[:16]}.{suffix}")
        keys[signers[-1]] = key
    if signers:
        options.append(f"signed-by={','.join(signers)}")
    return f"[{' '.join(options)}] " if options else ""


def _options(text: str, number: int, *, stanzas: bool) -> dict[str, str]:
    if stanzas:
        found = re.split(r"\n{2,}", re.sub(r"(?m)^#.*\n?", "", text).strip())
        pairs = message_from_string("".join(found[number - 1 : number])).items()
    else:
        line = "".join(text.split("\n")[number - 1 : number])
        pairs = re.findall(r"([\w-]+)=([^\s\]]+)", "".join(re.findall(r"^\s*deb\s+\[.*?\]", line)))
    return {name.lower(): value.strip() for name, value in pairs}


def _keys(signed_by: str) -> Iterator[bytes]:
    if _ARMOR in signed_by:
        lines = (line.strip() for line in signed_by.splitlines())
        yield "".join("\n" if line == "." else f"{line}\n" for line in lines).encode()
        return
    for path in re.findall(r"/[^\s,]+", signed_by):
        try:
            yield Path(path).read_bytes()
        except FileNotFoundError:
            continue  # The image may have the key itself.
        except OSError as error:
            raise ConfigError(f"cannot read apt's key {path}: {error.strerror}") from None
