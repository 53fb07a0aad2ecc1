"""Serves the app with uvicorn, and ends its waits and streams when told to stop."""

import ctypes
import gc
import logging
import resource
import signal
import socket
from contextlib import suppress

import uvicorn

from goldcage_core.config.settings import Settings
from goldcage_core.errors import ConfigError
from goldcage_servers.app import create_app
from goldcage_servers.gateway import socket_protocol
from goldcage_servers.gateway.settings import GatewaySettings
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.previews.upgrades import Protocol

log = logging.getLogger(__name__)

BACKLOG = 4096
_M_ARENA_MAX = -8
_UNFINISHED = "ASGI callable returned without completing response."
_TIMEOUTS = {"read_timeout", "write_timeout"}


class _Server(uvicorn.Server):
    gateway: Gateway

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        gc.freeze()  # What is loaded by now stays, so no collection need walk it.
        if self.started and sockets:
            host, port = sockets[0].getsockname()[:2]
            scheme = "https" if self.config.is_ssl else "http"
            url = f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
            log.info("gateway ready", extra={"url": url})

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.gateway.begin_closing()
        await super().shutdown(sockets)


def serve(settings: Settings, options: GatewaySettings, descriptor: int | None = None) -> None:
    """Serves until SIGTERM or SIGINT. `descriptor` is a socket that listens already."""
    _share_heap()
    listening = _listen(options) if descriptor is None else socket.socket(fileno=descriptor)
    # Addresses under localhost name the port that it really has.
    app = create_app(settings, options.model_copy(update={"port": listening.getsockname()[1]}))
    with suppress(ValueError, OSError):  # Each waiting client holds a descriptor.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    config = uvicorn.Config(
        app,
        http=type("Protocol", (Protocol,), options.model_dump(include=_TIMEOUTS)),
        **socket_protocol.OPTIONS,
        lifespan="on",
        log_config=None,
        access_log=False,  # It would quote paths and queries.
        server_header=False,
        proxy_headers=False,  # gateway/forwarded.py reads them.
        backlog=BACKLOG,
        timeout_keep_alive=options.keep_alive,
        timeout_graceful_shutdown=options.grace,
        ssl_certfile=options.tls_cert,
        ssl_keyfile=options.tls_key,
    )
    try:
        config.load()
    except OSError as error:
        raise ConfigError(
            f"cannot use tls_cert and tls_key ({error.strerror}); "
            "give a certificate chain and its key, as PEM files"
        ) from None
    # An answer is left unfinished on purpose, so that nobody takes a part for the whole.
    logging.getLogger("uvicorn.error").addFilter(lambda record: record.msg != _UNFINISHED)
    server = _Server(config)
    server.gateway = app.state.gateway
    # uvicorn raises the signal again once it has stopped, but this is an ordinary end.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, server.handle_exit)
    server.run([listening])
    log.info("gateway stopped")


def _share_heap() -> None:
    """Has glibc keep one heap, as one for each thread would hold on to the most that it used."""
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _listen(options: GatewaySettings) -> socket.socket:
    host = options.host.strip("[]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, options.port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise ConfigError(
            f"cannot listen on {options.host} port {options.port}: {cause}; "
            "choose another with --host or --port"
        ) from None
