"""A web server that runs in a sandbox, on the ports in its arguments. Tests choose its answers."""

import base64
import hashlib
import json
import socket
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

PAGE = b"<!doctype html><title>preview</title><h1>Hello from a sandbox</h1>"
WEBSOCKET = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
PIECE = 1 << 16
seen = []
held = set()


class Site(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        url = urlsplit(self.path)
        self.query = parse_qsl(url.query)
        seen.append(
            {"path": self.path, "headers": [(k.lower(), v) for k, v in self.headers.items()]}
        )
        with suppress(OSError):
            getattr(self, "to_" + url.path.strip("/").partition("/")[0], self.to_page)()
        self.close_connection = True

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def start(self, media_type, length=None):
        """The query's pairs are sent as headers."""
        self.send_response(200)
        for name, value in [("Content-Type", media_type), *self.query]:
            self.send_header(name, value)
        self.send_header(*(("Content-Length", length) if length else ("Connection", "close")))
        self.end_headers()

    def whole(self, media_type, body):
        self.start(media_type, len(body))
        if self.command != "HEAD":
            self.wfile.write(body)

    def pieces(self):
        left = int(self.headers.get("Content-Length", 0))
        while left and (piece := self.rfile.read(min(left, PIECE))):
            left -= len(piece)
            yield piece
        while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
            yield self.rfile.read(size + 2)[:-2]

    def hold(self):
        held.add(self.path)
        try:
            self.rfile.read()
        finally:
            held.discard(self.path)

    def to_page(self):
        self.whole("text/html", PAGE)

    def to_request(self):
        self.whole("application/json", json.dumps(seen[-1]).encode())

    def to_seen(self):
        self.whole("application/json", json.dumps({"seen": seen, "held": list(held)}).encode())

    def to_digest(self):
        digest = hashlib.sha256()
        for piece in self.pieces():
            digest.update(piece)
        self.whole("text/plain", digest.hexdigest().encode())

    def to_echo(self):
        self.start("application/octet-stream")
        for piece in self.pieces():
            self.wfile.write(piece)

    def to_raw(self):
        self.wfile.write(b"".join(self.pieces()))

    def to_stall(self):
        self.to_raw()
        self.hold()

    def to_events(self):
        self.start("text/event-stream")
        self.wfile.write(b"data: first\n\n")
        self.hold()

    def to_flood(self):
        """Sends until nothing more is taken for a second, and then holds the connection."""
        self.start("application/octet-stream")
        self.connection.settimeout(1)
        with suppress(TimeoutError):
            while True:
                self.connection.send(bytes(PIECE))
        self.connection.settimeout(None)
        self.hold()

    def to_socket(self):
        """Sends each frame back."""
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        for name, value in self.query:
            self.send_header(name, value)
        self.end_headers()
        while head := self.rfile.read(2):
            longer = self.rfile.read({126: 2, 127: 8}.get(size := head[1] & 127, 0))
            size = int.from_bytes(longer) if longer else size
            mask = int.from_bytes((self.rfile.read(4) * (size // 4 + 1))[:size])
            data = (int.from_bytes(self.rfile.read(size)) ^ mask).to_bytes(size)
            self.wfile.write(bytes([head[0], head[1] & 127]) + longer + data)
            if head[0] & 15 == 8:
                return

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = socket.SOMAXCONN
    for port in sys.argv[1:]:
        server = ThreadingHTTPServer(("127.0.0.1", int(port)), Site)
        threading.Thread(target=server.serve_forever).start()
    print("listening", flush=True)
