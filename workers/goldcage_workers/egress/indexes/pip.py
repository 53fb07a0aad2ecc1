"""The indexes of the worker's pip."""

import json
import netrc
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from goldcage_core.policy.variables import CONFIGURATION
from goldcage_workers.egress.indexes.source import Absent, Index, Login, Source, ask, is_remote

# `pip config` gives neither the default index, nor which of several values counts.
_QUESTION = """
import json
from pip._internal.commands import create_command
options, _ = create_command("install").parse_args([])
urls = [] if options.no_index else [options.index_url, *options.extra_index_urls]
print(json.dumps([urls, options.cert, options.proxy]))
"""


def find(named: Sequence[str]) -> Source:
    urls, cert, proxy = json.loads(ask("pip", sys.executable, "-P", "-c", _QUESTION))
    indexes = [_with_login(Index.at(url)) for url in named or filter(is_remote, urls)]
    if not indexes:
        raise Absent("pip on the worker's host has no index on the network")
    return Source(
        indexes=indexes,
        files=configuration([index.url for index in indexes]),
        ca_files=(Path(cert),) if cert else (),
        proxies=dict.fromkeys(("http", "https"), proxy) if proxy else {},
    )


def configuration(urls: Sequence[str]) -> dict[str, bytes]:
    plain = (urlsplit(url).netloc for url in urls if url.startswith("http:"))
    lines = (
        "[global]",
        f"index-url = {urls[0]}",
        f"extra-index-url = {' '.join(urls[1:])}",
        f"trusted-host = {' '.join(plain)}",
        # The system is the sandbox's own, and is thrown away.
        "break-system-packages = true",
        "root-user-action = ignore",
        "disable-pip-version-check = true",
    )
    return {CONFIGURATION["pip"][1]: "".join(f"{line}\n" for line in lines).encode()}


def _with_login(index: Index) -> Index:
    if index.login:
        return index
    try:
        logins = netrc.netrc(os.environ.get("NETRC") or os.path.expanduser("~/.netrc"))
    except (OSError, ValueError, netrc.NetrcParseError):
        return index  # As pip does.
    found = logins.authenticators(urlsplit(index.url).hostname or "")
    return Index(index.url, Login.basic(found[0], found[2] or "")) if found else index
