"""The gateway of `goldcage dev`: on loopback, with a link that signs in to its console."""

import errno
import http.client
import importlib.util
import socket
from contextlib import closing, suppress
from typing import NamedTuple

from goldcage_core.errors import ConfigError, HostError
from goldcage_core.ledger.access.keys import Keys, e2b_spelling
from goldcage_infra.embedded.fleet import Fleet
from goldcage_infra.embedded.restarter import Restarter
from goldcage_infra.terminal import notice
from goldcage_servers.gateway.preview_domain import LOCAL
from goldcage_servers.gateway.settings import GatewaySettings

HOST = "127.0.0.1"
NOTE = "the sign-in link of goldcage dev"
E2B_NOTE = "the E2B key of goldcage dev"
"""Stored labels, by which the next run finds this run's keys to revoke them. Never reword them."""


class Started(NamedTuple):
    """A gateway that has been started, with its socket and this run's keys."""

    child: Restarter
    listener: socket.socket
    """Held here, so that the port stays ours while a gateway that died starts again."""
    key: str
    """An operator's, for the sign-in link."""
    tenants_key: str


def start(fleet: Fleet, options: GatewaySettings) -> Started | None:
    if not all(importlib.util.find_spec(name) for name in ("fastapi", "uvicorn", "httptools")):
        notice("there is no HTTP API or console; install Goldcage with [gateway] for them")
        return None
    listener = listen(options)
    with fleet.ledger() as ledger:
        keys = _new_keys(Keys(ledger.connection))
    number = listener.fileno()
    # Browsers resolve every name under localhost by themselves, so addresses need no DNS.
    env = {GatewaySettings.variable("preview_domain"): options.preview_domain or LOCAL}
    child = fleet.start("the gateway", "serve", "--fd", str(number), pass_fds=[number], env=env)
    return Started(child, listener, *keys)


def listen(options: GatewaySettings) -> socket.socket:
    """Opens the gateway's listening socket.

    A port that was asked for must be had. The usual one is only preferred.
    """
    try:
        return socket.create_server((HOST, options.port), backlog=socket.SOMAXCONN)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
    if "port" in options.model_fields_set:
        raise ConfigError(f"port {options.port} is in use; choose another, or --port 0 for any")
    notice(f"port {options.port} is in use, so the gateway takes another; --port chooses one")
    return socket.create_server((HOST, 0), backlog=socket.SOMAXCONN)


def access_lines(started: Started) -> list[str]:
    """Waits until the gateway answers, and returns the lines that tell a person how to get in."""
    port = started.listener.getsockname()[1]
    _wait(started.child, port)
    url, key = f"http://{HOST}:{port}", e2b_spelling(started.tenants_key)
    return [
        f"  Console  {url}/console#key={started.key}",
        f"  API      {url}, with a key from `goldcage keys create TENANT`",
        f"  E2B      export E2B_API_URL={url} E2B_SANDBOX_URL={url} E2B_API_KEY={key}",
    ]


def _wait(child: Restarter, port: int) -> None:
    while not child.ended.wait(0.02):
        with suppress(OSError), closing(http.client.HTTPConnection(HOST, port, timeout=1)) as web:
            web.request("GET", "/healthz")
            web.getresponse().read()
            child.settled = True
            return
    raise HostError(f"the gateway did not start: {child.last_output()}")


def _new_keys(keys: Keys) -> tuple[str, str]:
    """They are printed, and may linger in a terminal or a log. So they last only for this run."""
    for old in keys.list():
        if old.note in (NOTE, E2B_NOTE) and not old.revoked:
            keys.revoke(old.id)
    return keys.create(operator=True, note=NOTE)[1], keys.create(note=E2B_NOTE)[1]
