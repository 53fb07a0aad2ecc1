"""A session with a web server in it, and a visitor who needs no resolver."""

import socket
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
from websockets.sync.client import connect

from tests.support.waiting import WAIT
from tests.workers.sessions.support import ran, shell

PORT, OTHER_PORT = 8000, 8001


def serve_in(session):
    session.write("web.py", Path(__file__).with_name("site_in_sandbox.py").read_bytes())
    start = f"python3 web.py {PORT} {OTHER_PORT} >log 2>&1 &"
    ran(session, shell(f"{start} until grep -qs listening log; do sleep 0.05; done"))
    return session


class Visitor(httpx2.Client):
    """Sends each request for `url` to that gateway, as a load balancer would."""

    def __init__(self, gateway, url, certificate=None):
        self.host, self.port = urlsplit(url).netloc, gateway.port
        self._certificate = certificate
        options = {"timeout": WAIT, "trust_env": False, "verify": False}
        super().__init__(base_url=gateway.url, headers={"Host": self.host}, **options)

    def dial(self):
        return socket.create_connection(("127.0.0.1", self.port), WAIT)

    def websocket(self, path="/socket", **options):
        url = f"ws://{self.host}{path}"
        if self._certificate:
            trust = ssl.create_default_context(cafile=self._certificate)
            # This client reads on one thread as it writes on another. TLS 1.3 sends tickets just
            # as the request goes, and OpenSSL can then lose the request.
            trust.maximum_version = ssl.TLSVersion.TLSv1_2
            url, options = "wss" + url[2:], options | {"ssl": trust, "server_hostname": "127.0.0.1"}
        return connect(url, sock=self.dial(), open_timeout=WAIT, max_size=None, **options)

    def held(self):
        """The paths of the requests that the server is still holding open."""
        return self.get("/seen").json()["held"]
