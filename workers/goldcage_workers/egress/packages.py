"""A profile's `packages` grant: which requests only read an index, and how each is sent on."""

import re
import ssl
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urljoin

import h11

from goldcage_core.errors import ConfigError
from goldcage_core.policy import hosts
from goldcage_core.policy.packages import Manager
from goldcage_workers.egress import tls
from goldcage_workers.egress.blanking import Blanker
from goldcage_workers.egress.indexes import lookup
from goldcage_workers.egress.indexes.source import Index, Login, Source
from goldcage_workers.egress.links import Links, Scanner
from goldcage_workers.egress.refusals import Refusal
from goldcage_workers.egress.requests import Place, split_url
from goldcage_workers.egress.settings import EgressSettings
from goldcage_workers.guest.network import OTHER_RELEASE

LINKS_CARRIED = 256
_OTHER_RELEASE = (
    "the worker's host has no apt source for the image's release; "
    "ask the operator to list one in [egress] apt_sources"
)
_IN_AN_ARCHIVE = re.compile(rb"(?:/[\w.~-]+)*?/([\w.~-]+)/((?:dists|pool)/.*)")
_CLIMBS = re.compile(rb"/\.\.|\\|[\0-\x1f]|%(?:2[ef5]|5c)", re.IGNORECASE)
_METADATA = re.compile(rb"\.metadata(?=\?|$)")
_NPM_ACCOUNT = re.compile(rb"[/.]*[-_]")
"""Under a registry, these paths are not packages. Some list the account's tokens."""


class Url(NamedTuple):
    """A request's whole address."""

    place: Place
    secure: bool
    path: bytes
    """With its query."""

    @classmethod
    def of(cls, text: str) -> "Url":
        return cls(*split_url(text.encode()))

    @property
    def scheme(self) -> str:
        return "https" if self.secure else "http"

    @property
    def text(self) -> str:
        port = None if self.place.port == (443 if self.secure else 80) else self.place.port
        return f"{self.scheme}://{hosts.pattern_for(self.place.host, port)}{self.path.decode()}"

    def plain(self) -> "Url":
        """Gives one spelling, as each client escapes other characters."""
        return Url(self.place, self.secure, unquote_to_bytes(self.path))


@dataclass(frozen=True)
class Link:
    """A file that an index has pointed to, as a snapshot keeps it."""

    shown_by: str
    url: str
    may_be_page: bool


@dataclass(frozen=True, kw_only=True)
class Root:
    """One index, as the proxy reaches it."""

    manager: Manager
    source: Source
    url: Url
    login: Login | None
    blanker: Blanker | None
    verifying: ssl.SSLContext
    has_pages: bool = True


@dataclass(frozen=True)
class Read:
    """A request that the grant allows."""

    root: Root
    url: Url
    may_be_page: bool

    @property
    def at_home(self) -> bool:
        """Whether it goes to the index's own server, which alone is given its credentials."""
        return self.url[:2] == self.root.url[:2]

    @property
    def shows_links(self) -> bool:
        """Whether its reply may link to files that could not be read without that."""
        manager = self.root.manager
        # Only npm's links to its own server count, and all of that server may be readable already.
        wanted = manager == "pip" or (manager == "npm" and self.root.url.path != b"/")
        return wanted and self.may_be_page


class Packages:
    """The indexes that one attempt may read, and the files that they have pointed it to.

    Making one raises `ConfigError` if an index's settings cannot be used.
    """

    def __init__(self, managers: Iterable[Manager], options: EgressSettings) -> None:
        self.files: dict[str, bytes] = {}
        """The managers' configuration in the sandbox, by path."""
        self._roots: list[Root] = []
        self._missing: dict[str, str] = {}
        self._links = Links[tuple[Root, bool]]()
        self._linked = Links[Root]()
        self._in_use = deque[tuple[Root, Url, bool]](maxlen=LINKS_CARRIED)
        named = lookup.Named(options.pip_indexes, options.npm_registry, options.apt_sources)
        for manager in managers:
            source = lookup.source_of(manager, named)
            self.files |= source.files
            if isinstance(source, lookup.Missing):
                self._missing[source.host] = source.why
                continue
            if manager == "apt":
                self._missing[OTHER_RELEASE] = _OTHER_RELEASE
            context = tls.verifying(options.ca_file, also=source.ca_files)
            self._roots += [_root(manager, source, each, context) for each in source.indexes]
            self._roots += [
                replace(_root(manager, source, Index.at(url), context), has_pages=False)
                for url in options.package_files
            ]
        self._roots.sort(key=lambda root: -len(root.url.path))

    @property
    def hosts(self) -> list[str]:
        return [hosts.pattern_for(*root.url.place) for root in self._roots]

    def links_in_use(self) -> list[Link]:
        """Gives the linked files that were last asked for, which an installer may ask for again."""
        used = self._in_use.copy()
        return [*{Link(root.url.text, url.text, page): 0 for root, url, page in used}]

    def allow_again(self, links: Iterable[Link]) -> None:
        """Allows those that were shown by an index which this grant has too."""
        roots = {root.url.text: root for root in reversed(self._roots)}
        for link in links:
            if root := roots.get(link.shown_by):
                self._allow([url := Url.of(link.url)], root, link.may_be_page)
                self._in_use.append((root, url, link.may_be_page))

    def knows(self, place: Place) -> bool:
        """Says whether anything may be read there."""
        named = any(root.url.place == place for root in self._roots)
        return named or self._linked.get(place) is not None

    def read(self, url: Url, *, listed: bool) -> Read | None:
        """Says how `url` may be read, if it may. With `listed`, its host is among the profile's."""
        if why := self._missing.get(url.place.host):
            raise Refusal(why)
        plain = url.plain()
        if _CLIMBS.search(unquote_to_bytes(url.path.partition(b"?")[0])):
            return None
        for root in self._roots:
            if _is_under(plain, root):
                return Read(root, url, root.has_pages)
        # pip asks for a wheel's metadata beside it.
        wheel = plain._replace(path=_METADATA.sub(b"", plain.path, count=1))
        if found := self._links.get(plain) or self._links.get(wheel):
            whole = url._replace(path=_METADATA.sub(b"", url.path, count=1))
            self._in_use.append((found[0], whole, found[1]))
            return Read(found[0], url, found[1])
        return None if listed or self.knows(url.place) else self._from_a_mirror(url)

    def follow(self, read: Read, location: bytes) -> bytes:
        """Allows the address to which an index redirects, and returns it whole."""
        try:
            url = Url.of(urljoin(read.url.text, location.decode("ascii")))
        except (ValueError, Refusal):
            raise Refusal("the index redirects to an address that cannot be used", 502) from None
        # Another host must not open more of an index's server, where the login would go too.
        if read.at_home or all(root.url.place != url.place for root in self._roots):
            self._allow([url], read.root, read.may_be_page)
        return url.text.encode()

    def scanner(self, read: Read, reply: h11.Response) -> Scanner | None:
        """Gives a scanner for a reply, if it is a page whose links the grant lacks so far."""
        kind = dict(reply.headers).get(b"content-type", b"").lower()
        page = read.shows_links and reply.status_code == 200 and re.search(b"html|json", kind)
        return Scanner(read.root.manager, is_json=b"json" in kind) if page else None

    def learn(self, read: Read, links: Iterable[str]) -> None:
        urls = _resolved(read.url.text, links)
        if read.root.manager == "npm":
            # A package's author can write anything into its page.
            urls = (url for url in urls if url[:2] == read.root.url[:2])
        self._allow(list(urls), read.root, may_be_page=False)

    def _allow(self, urls: list[Url], root: Root, may_be_page: bool) -> None:
        self._linked.add({url.place for url in urls}, root)
        self._links.add([url.plain() for url in urls], (root, may_be_page))

    def _from_a_mirror(self, url: Url) -> Read | None:
        """An image's own list of sources names another mirror of an archive that the host has."""
        found = None if url.secure or b"?" in url.path else _IN_AN_ARCHIVE.fullmatch(url.path)
        for root in self._roots:
            if found and root.manager == "apt" and root.url.path.endswith(b"/%s/" % found[1]):
                return Read(root, root.url._replace(path=root.url.path + found[2]), False)
        return None


def _root(manager: Manager, source: Source, index: Index, context: ssl.SSLContext) -> Root:
    try:
        url = Url.of(index.url)
    except Refusal:
        raise ConfigError(f"an index of {manager}'s has no valid host; correct it") from None
    proxy = source.proxy_for(url.scheme, url.place.host)
    if proxy and not proxy.url.startswith("http:"):
        raise ConfigError(f"the proxy of the worker's {manager} must have an http:// address")
    logins = (index.login, proxy.login if proxy else None)
    secrets = [secret for login in logins if login for secret in login.secrets]
    return Root(
        manager=manager,
        source=source,
        url=url,
        login=index.login,
        blanker=Blanker(secrets) if secrets else None,
        verifying=context,
    )


def _is_under(plain: Url, root: Root) -> bool:
    top = root.url.plain()
    if plain[:2] != top[:2] or b"?" in plain.path or not plain.path.startswith(top.path):
        return False
    return not (root.manager == "npm" and _NPM_ACCOUNT.match(plain.path, len(top.path)))


def _resolved(page: str, links: Iterable[str]) -> Iterator[Url]:
    for link in links:
        with suppress(ValueError, Refusal):
            yield Url.of(link if link.startswith("https://") else urljoin(page, link))
