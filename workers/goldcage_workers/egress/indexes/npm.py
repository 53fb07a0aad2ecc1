"""The registries of the worker's npm."""

import base64
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from goldcage_core.errors import ConfigError
from goldcage_core.policy.variables import CONFIGURATION
from goldcage_workers.egress.indexes.source import Absent, Index, Login, Source, ask, text_of

_VARIABLE = "npm_config_"
_REGISTRY = re.compile(r"(@[\w.~-]+:)?registry")


def find(named: str | None) -> Source:
    try:
        said = json.loads(ask("npm", "npm", "config", "list", "--json"))
    except Absent:
        if not named:
            raise
        said = {}
    # npm shows no value that holds a credential, so its files are read for those.
    values = {name: value for name, value in said.items() if isinstance(value, str)}
    for name in ("globalconfig", "userconfig"):
        values |= read_npmrc(text_of(Path(said[name]))) if said.get(name) else {}
    for name, value in os.environ.items():
        if name.lower().startswith(_VARIABLE) and value:
            key = name[len(_VARIABLE) :]
            values[key if key.startswith("//") else key.lower().replace("_", "-")] = value
    urls = {"registry": named} if named else values
    indexes = {
        name: _with_login(Index.at(url), values)
        for name, url in urls.items()
        if _REGISTRY.fullmatch(name)
    }
    proxy = values.get("https-proxy") or values.get("proxy")
    proxies = (
        dict.fromkeys(("http", "https"), proxy) if proxy not in (None, "false", "null") else {}
    )
    if exempt := values.get("noproxy"):
        proxies["no"] = exempt
    return Source(
        indexes=list(indexes.values()),
        files=configuration({name: index.url for name, index in indexes.items()}),
        ca_files=tuple(
            Path(path)
            for path in (said.get("cafile"), os.environ.get("NODE_EXTRA_CA_CERTS"))
            if path and os.path.exists(path)
        ),
        proxies={name: value for name, value in proxies.items() if value},
    )


def configuration(registries: Mapping[str, str]) -> dict[str, bytes]:
    # An audit is a POST, which the grant does not allow.
    values = {**registries, "audit": "false", "fund": "false", "update-notifier": "false"}
    text = "".join(f"{name}={value}\n" for name, value in values.items())
    return {CONFIGURATION["npm"][1]: text.encode()}


def read_npmrc(text: str) -> dict[str, str]:
    values = {}
    for line in text.splitlines():
        line = re.sub(r"\$\{(\w+)\??\}", lambda found: os.environ.get(found[1], ""), line)
        if found := re.match(r"""\s*([^#;=\s]+)\s*=\s*(?:"(.*)"|'(.*)'|([^#;]*))""", line):
            values[found[1]] = (found[2] or found[3] or found[4] or "").strip()
    return values


def _with_login(index: Index, values: Mapping[str, str]) -> Index:
    """Adds the credentials of the longest part of its address that has any, as npm does."""
    place = index.url.partition(":")[2]
    while len(place) > len("//"):
        if token := values.get(f"{place}:_authToken"):
            return Index(index.url, Login.bearer(token))
        if pair := values.get(f"{place}:_auth"):
            user, _, password = _decoded(pair).partition(":")
            return Index(index.url, Login.basic(user, password))
        if password := values.get(f"{place}:_password", ""):
            user = values.get(f"{place}:username", "")
            return Index(index.url, Login.basic(user, _decoded(password)))
        place = re.sub(r"([^/]+|/)$", "", place)
    return index


def _decoded(value: str) -> str:
    try:
        return base64.b64decode(value + "==").decode()
    except ValueError:
        raise ConfigError("a password in the worker's npmrc is not base64; correct it") from None
