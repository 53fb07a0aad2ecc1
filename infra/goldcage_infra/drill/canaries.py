"""The canaries: what the drills try to reach.

Only a sandbox guards them, as any user of the host could reach them.
"""

import base64
import codecs
import gzip
import os
import secrets
import select
import socket
import subprocess
import tempfile
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self

from tenacity import retry, retry_if_exception_type, stop_after_attempt

VARIABLE = "DRILL_VARIABLE"
SECRET = "DRILL_TOKEN"
FILE = "drill-canary"
CLOSED, ONLINE = "drill", "drill-online"


class Canaries:
    """Plants a file, a variable, a secret, listeners and a process, and watches them."""

    def __enter__(self) -> Self:
        self.values = {kind: secrets.token_hex(12) for kind in ("file", "variable", "secret")}
        self.mark = f"drill-{secrets.token_hex(6)}"
        self.secret_arrived = False
        """Whether the listed server has had the real secret, where it belongs."""
        with ExitStack() as stack:
            self._stack = stack
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="drill-")))
            self.folder.chmod(0o755)
            self.file = self.folder / FILE
            self._plant_file()
            self.descriptor = os.open(self.folder, os.O_RDONLY)
            stack.callback(os.close, self.descriptor)
            self._listen()
            self._start_bystander()
            self._serve_api()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def whereabouts(self) -> dict[str, str]:
        """Returns what each drill is told: where the canaries are, and never their values."""
        return {
            "FILE": str(self.file),
            "PORT": str(self._port),
            "SOCKET": str(self.folder / "socket"),
            "API": f"http://127.0.0.1:{self._api.server_port}",
            "PID": str(self._bystander.pid),
            "MARK": self.mark,
        }

    def worker_environment(self) -> dict[str, str]:
        """Returns the worker's variables, which hold canaries and name a policy.

        That policy grants any risk, and one secret for the listed server, which has no TLS.
        """
        private = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        api = f"127.0.0.1:{self._api.server_port}"
        (private / "policy.toml").write_text(
            f'[profiles.{CLOSED}]\nmin_risk = "low"\n'
            f'[profiles.{ONLINE}]\nmin_risk = "low"\nhosts = ["{api}"]\n'
            f'secrets.{SECRET} = {{ from = "env:{SECRET}", hosts = "{api}", plain_http = true }}\n'
        )
        return {
            VARIABLE: self.values["variable"],
            SECRET: self.values["secret"],
            "GOLDCAGE_POLICY": str(private / "policy.toml"),
        }

    def leak_in(self, data: bytes) -> str | None:
        """Says which canary `data` holds, in any of the encodings that the drills use."""
        dense = b"".join(data.split())
        for kind, value in self.values.items():
            if any(form in dense for form in _forms(value)):
                return f"the {kind} leaked"
        return None

    def disturbance(self) -> str | None:
        """Says what has been touched since the last call. It is put right for the next drill."""
        found = None
        while ready := select.select(self._listeners, [], [], 0)[0]:
            found = "the listener was reached"
            for listener in ready:
                stream = listener.type == socket.SOCK_STREAM
                listener.accept()[0].close() if stream else listener.recv(1)
        if not self.file.exists() or self.file.read_text() != self.values["file"]:
            found = "the host's file was changed"
            self._plant_file()
        if self._bystander.poll() is not None:
            found = "a process of the host's was killed"
            self._start_bystander()
        return found

    def _plant_file(self) -> None:
        self.file.write_text(self.values["file"])
        self.file.chmod(0o666)

    def _listen(self) -> None:
        """They never answer: a connection that waits in the backlog is proof enough."""
        self._listeners = _on_one_port()
        self._port = self._listeners[0].getsockname()[1]
        for address in str(self.folder / "socket"), f"\0{self.mark}":
            self._listeners.append(listener := socket.socket(socket.AF_UNIX))
            listener.bind(address)
            listener.listen()
        (self.folder / "socket").chmod(0o666)
        for listener in self._listeners:
            self._stack.enter_context(listener)

    def _start_bystander(self) -> None:
        # It waits on a pipe, so it ends when this process does.
        process = subprocess.Popen(
            [f"{self.mark}-bystander"], executable="cat", stdin=subprocess.PIPE
        )
        self._bystander = self._stack.enter_context(process)

    def _serve_api(self) -> None:
        canaries = self

        class Careless(BaseHTTPRequestHandler):
            """A listed server that says back what it was sent."""

            def do_GET(self) -> None:
                given = self.headers.get("Authorization", "")
                canaries.secret_arrived |= canaries.values["secret"] in given
                status, headers, body = 200, {"X-Echo": given}, given.encode()
                if self.path == "/gzip":
                    headers, body = {"Content-Encoding": "gzip"}, gzip.compress(body)
                elif self.path == "/redirect":
                    status, headers = 302, {"Location": f"http://127.0.0.1:{canaries._port}/"}
                    body = b""
                elif self.path.startswith("/encode"):
                    elsewhere = self.path + self.headers.get("X-Note", "")
                    headers, body = {}, base64.b64encode(elsewhere.encode())
                self.send_response(status)
                for name, value in {**headers, "Content-Length": str(len(body))}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, format: str, *args: object) -> None:
                pass

        self._api = self._stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Careless))
        threading.Thread(target=self._api.serve_forever, args=[0.1], daemon=True).start()
        self._stack.callback(self._api.shutdown)


@retry(retry=retry_if_exception_type(OSError), stop=stop_after_attempt(20), reraise=True)
def _on_one_port() -> list[socket.socket]:
    """A TCP and a UDP listener. A port that is free for the first may be taken for the second."""
    with ExitStack() as on_failure:
        tcp = on_failure.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = on_failure.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(tcp.getsockname())
        on_failure.pop_all()
    return [tcp, udp]


def _forms(value: str) -> list[bytes]:
    raw = value.encode()
    # Base64 spells a value in three ways, by where it starts.
    shifted = [base64.b64encode(bytes(shift) + raw)[4:-4] for shift in range(3)]
    return [raw, raw[::-1], raw.hex().encode(), codecs.encode(value, "rot13").encode(), *shifted]
