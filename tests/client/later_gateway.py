"""Stands in for a later release's gateway: a loopback proxy that adds to a real one's answers."""

import json
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.waiting import WAIT

WORDS = {
    "queued": "parked",
    "running": "migrating",
    "succeeded": "evicted",
    "medium": "extreme",
    "open": "paused",
    "closed": "archived",
    "file": "socket",
    "urn:goldcage:invalid": "urn:goldcage:unheard-of",
    "urn:goldcage:job-not-found": "urn:goldcage:job-moved",
}
WORDED = {"status", "ending", "risk", "state", "kind", "type"}
BY_NAME = {"cuts", "labels", "files", "file_errors", "delivered", "lowered_limits"}


def later(value, name=""):
    """The value with each of WORDS replaced, and one more field in every object."""
    if isinstance(value, list):
        return [later(each) for each in value]
    if isinstance(value, dict):
        more = {} if name in BY_NAME else {"later": {"a": [1]}}
        return {key: later(each, key) for key, each in value.items()} | more
    return WORDS.get(value, value) if name in WORDED else value


def later_events(text):
    lines = [
        f"data: {json.dumps(later(json.loads(line[5:])))}" if line.startswith("data:") else line
        for line in text.split("\n")
    ]
    return "event: display\ndata: not JSON\n\n" + "\n".join(lines)


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        upstream = HTTPConnection("127.0.0.1", self.server.upstream, timeout=WAIT)
        try:
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            kind, answer = response.getheader("Content-Type", ""), response.read()
        finally:
            upstream.close()
        if "json" in kind:
            answer = json.dumps(later(json.loads(answer))).encode()
        elif "event-stream" in kind:
            answer = later_events(answer.decode()).encode()
        self.send_response(response.status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST = do_PUT = do_DELETE = forward

    def log_message(self, *_):
        pass


class LaterGateway(ThreadingHTTPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.url = upstream, f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02]).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
