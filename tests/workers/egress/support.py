"""Servers on loopback for the proxy to reach, and ways to talk to the proxy."""

import base64
import gzip
import http.client
import json
import os
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ssl import create_default_context
from typing import NamedTuple
from urllib.parse import quote

from tests.support.waiting import WAIT

VALUE = "s3cr3t/Zq+9?Lw~v8Kp0=Xy"


def spellings(value=VALUE):
    """Written apart from the proxy's own list, so that the two do not share a mistake."""
    raw = value.encode()
    found = {raw, raw[::-1], raw.hex().encode(), quote(value, safe="").encode()}
    found |= {value.encode("utf-16-le"), base64.b32encode(raw)[:24]}
    for encode in base64.b64encode, base64.urlsafe_b64encode:
        found |= {encode(b"x" * shift + raw)[4:-4] for shift in range(3)}
    return found


def leaks(data):
    return [each for each in spellings() if each in data]


class Seen(NamedTuple):
    method: str
    path: str
    headers: http.client.HTTPMessage
    body: bytes


class Server(ThreadingHTTPServer):
    """Echoes each request's headers, unless `routes` has bytes or a function for its path."""

    def __init__(self, context=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.context, self.port = context, self.server_port
        self.seen, self.routes, self.connections = [], {}, 0

    def server_bind(self):
        self.socket.bind(self.server_address)  # HTTPServer's own would look a name up.
        self.server_port = self.socket.getsockname()[1]

    def finish_request(self, request, address):
        self.connections += 1
        with suppress(OSError, ValueError):
            if self.context:
                request = self.context.wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, address)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers["Transfer-Encoding"]:
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:-2]
            if not size:
                break
        self.server.seen.append(Seen(self.command, self.path, self.headers, body))
        route = self.server.routes.get(self.path, echo)
        for piece in route(self) if callable(route) else [route]:
            self.wfile.write(piece)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass


def reply(body=b"", *headers, status="200 OK"):
    lines = [f"HTTP/1.1 {status}", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def echo(request):
    yield reply(json.dumps(dict(request.headers)).encode())


def echo_packed(request):
    said = request.headers["Authorization"]
    yield reply(gzip.compress(said.encode()), "Content-Encoding: gzip", f"X-Echo: {said}")


def dial(proxy, first=b""):
    ours, theirs = socket.socketpair()
    ours.settimeout(WAIT)
    ours.sendall(first)
    proxy.serve(theirs)
    return ours


def say(proxy, data):
    """All that the proxy answers to these bytes."""
    with dial(proxy) as sock:
        with suppress(OSError):
            sock.sendall(data)
            sock.shutdown(socket.SHUT_WR)
        return read_all(sock)


def read_all(sock):
    heard = b""
    with suppress(ConnectionResetError):
        while data := sock.recv(1 << 16):
            heard += data
    return heard


def tunnel(proxy, host, port, name=None):
    """A TLS connection through the proxy. With another `name`, any certificate will do."""
    sock = dial(proxy)
    sock.sendall(f"CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n".encode())
    assert (answer := sock.recv(4096)).startswith(b"HTTP/1.1 200 "), answer
    context = create_default_context(cadata=proxy.trust.decode())
    context.verify_flags |= 0x20  # X509_STRICT, the default from Python 3.13
    context.check_hostname = name is None
    return context.wrap_socket(sock, server_hostname=name or host)


def https(proxy, server, host="api.test"):
    connection = http.client.HTTPConnection(host, server.port)
    connection.sock = tunnel(proxy, host, server.port)
    return connection


def get(proxy, server, path="/", host="api.test", **headers):
    connection = https(proxy, server, host)
    try:
        connection.request(
            "GET", path, headers={k.replace("_", "-"): v for k, v in headers.items()}
        )
        response = connection.getresponse()
        response.body = response.read()
        return response
    finally:
        connection.close()


def refusals(proxy):
    return [each.reason for each in proxy.decisions if not each.allowed]


class HostListener:
    """Stands for the sandbox's port, so that real clients can use a proxy from this host."""

    def __init__(self, proxy, folder):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        (folder / "proxy.pem").write_bytes(proxy.trust)
        moved = {
            proxy.env["https_proxy"]: self.url,
            proxy.env["SSL_CERT_FILE"]: f"{folder}/proxy.pem",
        }
        self.env = {name: moved.get(value, value) for name, value in proxy.env.items()}
        self.env |= {"PATH": os.environ["PATH"], "HOME": str(folder), "PIP_CONFIG_FILE": os.devnull}
        threading.Thread(target=self._accept, args=[proxy], daemon=True).start()

    def _accept(self, proxy):
        with suppress(OSError):
            while True:
                proxy.serve(self._listener.accept()[0])

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
