"""What a valid policy grants that its author may not have meant."""

import ipaddress
import re
from collections.abc import Iterator
from posixpath import basename

from goldcage_core.contract.status import Risk
from goldcage_core.policy import Profile
from goldcage_core.policy.grants import LOADER
from goldcage_core.policy.lines import Place
from goldcage_core.policy.public import is_public, unmapped
from goldcage_core.policy.reading import Finding, Reading, findings

_RUNNERS = {
    "it is an interpreter": (
        "sh bash dash ash zsh ksh csh tcsh fish busybox toybox python pypy ipython perl ruby irb "
        "node nodejs deno bun php lua luajit tclsh expect java r rscript julia guile gs "
        "awk gawk mawk nawk sed ed ex vi vim nvim emacs m4 dc"
    ),
    # Any of these can start the dynamic loader, which runs any file that an action brought.
    "it starts other programs": (
        "env xargs find parallel timeout nice nohup setsid stdbuf time watch flock ionice taskset "
        "chrt chroot unshare nsenter setpriv setarch script run-parts sudo su strace ltrace gdb "
        "tar zip rsync git ssh scp sftp socat nc ncat wget less more man split rg fd coreutils "
        "sort sdiff diff3 install cpio"
    ),
    "it builds or installs code": (
        "make cmake ninja cc gcc g++ clang go cargo rustc pip uv npm npx yarn gem apt apt-get dpkg "
        "nix pytest"
    ),
    "it loads plug-ins": "curl openssl sqlite duckdb psql mysql ffmpeg pandoc",
}
_WHY = {tool: why for why, tools in _RUNNERS.items() for tool in tools.split()}


def runs_code(tool: str) -> str | None:
    """Why the tool can run arbitrary code, if it is known to."""
    name = basename(tool).lower()
    if LOADER.fullmatch(name):
        return "it is the dynamic loader"
    return _WHY.get(name) or _WHY.get(re.sub(r"-?[0-9][0-9.]*$", "", name))


def warnings(reading: Reading) -> list[Finding]:
    if reading.policy and not reading.text.strip():
        return [Finding(1, "", "the file is empty, so only the defaults apply")]
    profiles = reading.policy.profiles if reading.policy else {}
    found: list[tuple[Place, str]] = [
        (("profiles", name, *place), message)
        for name, profile in profiles.items()
        for place, message in _about(profile)
    ]
    if reading.policy and not reading.policy.ports:
        for name in (name for name, profile in profiles.items() if profile.ports):
            found.append((("profiles", name, "ports"), "ports = false at the top overrules this"))
    for name, allowance in (reading.policy.tenants if reading.policy else {}).items():
        for index, message in _wide(allowance.webhooks or ()):
            found.append((("tenants", name, "webhooks", index), message))
    return findings(reading.text, found)


def _about(profile: Profile) -> Iterator[tuple[Place, str]]:
    low = profile.min_risk == Risk.LOW
    where = ", on the host's own kernel" if low else ""
    for tool in profile.tools or ():
        if why := runs_code(tool):
            yield ("tools",), f"{tool} can run arbitrary code{where}: {why}"
    if low and profile.tools is None:
        yield ("min_risk",), f"with no tools listed, any program in the image runs{where}"
    for index, message in _wide(profile.hosts):
        yield ("hosts", index), message
    for key in ("max_egress_mb", "max_connections"):
        if key in profile.model_fields_set and not profile.networked:
            yield (key,), "the profile has no hosts, so its actions have no network at all"
    if profile.packages and profile.tools:
        yield ("packages",), "a package can bring any program, whatever the list of tools says"
    if "apt" in profile.packages and (low or not profile.root):
        yield ("packages",), "apt installs only as root, which this profile does not run as"
    if profile.ports and profile.secrets:
        yield ("ports",), "whoever is given an address can have its server use the secrets"
    for name, secret in profile.secrets.items():
        if secret.plain_http:
            yield ("secrets", name, "plain_http"), "an action can send the secret in clear"
        for index, host in enumerate(secret.hosts):
            if host.startswith("*."):
                place = ("secrets", name, "hosts", index)
                yield place, f"whoever controls any name under {host} can be sent the secret"
            if host.endswith(":80") and not secret.plain_http:
                place = ("secrets", name, "hosts", index)
                yield place, f"the secret travels only over TLS, which {host} is unlikely to speak"


def _wide(hosts: tuple[str, ...]) -> Iterator[tuple[int, str]]:
    for index, host in enumerate(hosts):
        name = _without_port(host)
        if name.startswith("*.") and name.count(".") == 1:
            yield index, f"{host} is a whole top-level domain"
        elif inward(host):
            yield index, f"{host} is not a public address: it leads into your network"


def _without_port(host: str) -> str:
    return re.sub(r":[0-9]+$", "", host).strip("[]")


def inward(host: str) -> bool:
    """Whether the pattern is an address that is not public."""
    try:
        return not is_public(unmapped(ipaddress.ip_address(_without_port(host))))
    except ValueError:
        return False
