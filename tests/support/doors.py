"""Either way into a fleet, so that one test runs over Redis and over HTTP."""

import socket
import threading

import uvicorn

from goldcage_core.config.settings import Settings
from goldcage_servers.app import create_app
from goldcage_servers.gateway import socket_protocol
from tests.support.waiting import WAIT

TRANSPORTS = ("redis", "http")


class Served:
    """The gateway in a thread: it starts at once, and sees what the test has patched.

    `requests` lists what it was asked, and from which port. `config` is for uvicorn.
    """

    def __init__(self, redis_url, port=0, **config):
        app = create_app(Settings.load(redis_url=redis_url))
        self.state, self.requests = app.state.gateway, []

        async def noting(scope, receive, send):
            if scope["type"] == "http":
                self.requests.append((scope["method"], scope["path"], scope["client"][1]))
            await app(scope, receive, send)

        listening = socket.create_server(("127.0.0.1", port), backlog=512)
        self.port = listening.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        config = uvicorn.Config(
            noting,
            log_config=None,
            access_log=False,
            timeout_keep_alive=WAIT,
            **socket_protocol.OPTIONS | config,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[listening]])
        self._thread.start()

    def key(self, tenant="default", operator=False):
        return self.state.keys.create(tenant, operator=operator)[1]

    def stop(self):
        self.state.begin_closing()
        self._server.should_exit = True
        self._thread.join()


class Door:
    """`Client(**door.way())` reaches the fleet. The gateway reads its settings on first use."""

    def __init__(self, redis_url, transport):
        self.redis_url, self.transport = redis_url, transport
        self._served = None

    @property
    def served(self):
        self._served = self._served or Served(self.redis_url)
        return self._served

    def way(self, tenant="default"):
        if self.transport == "redis":
            return {"url": self.redis_url, "tenant": tenant}
        return {"url": self.served.url, "key": self.served.key(tenant)}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._served:
            self._served.stop()
