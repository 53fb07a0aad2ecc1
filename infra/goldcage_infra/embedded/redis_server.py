"""The embedded fleet's Redis. It has no port: only a socket that its owner alone can open."""

import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from goldcage_core.config.embedded import socket_of
from goldcage_core.errors import HostError
from goldcage_infra.embedded.restarter import Restarter
from goldcage_infra.host import as_root, owner


class RedisServer(Restarter):
    """Keeps a `redis-server` running on a unix socket."""

    orphan_signal = "TERM"

    def __init__(
        self,
        name: str,
        *,
        data: Path | None,
        memory_mb: int,
        output: IO[bytes],
        pass_fds: Sequence[int] = (),
    ) -> None:
        """Prepares the command.

        With `data`, a folder, whatever Redis has acknowledged is on disk there.
        """
        program = shutil.which("redis-server")
        if program is None:
            raise HostError(f"redis-server is not installed; run `{as_root('setup')}`")
        self.socket = socket_of(name)
        self.url = f"unix://{self.socket}"
        self._answered = threading.Event()
        options = {
            "port": "0",
            "unixsocket": str(self.socket),
            "unixsocketperm": "600",
            "maxmemory": f"{memory_mb}mb",
            "maxmemory-policy": "noeviction",
            "save": "",
            "loglevel": "warning",
            "dir": str(data or "/"),
            "appendonly": "yes" if data else "no",
            # With `everysec`, Redis replies before it writes whenever the disk is slow.
            "appendfsync": "always",
        }
        argv = [word for key, value in options.items() for word in (f"--{key}", value)]
        super().__init__("Redis", [program, *argv], output=output, pass_fds=pass_fds)

    def wait_until_ready(self) -> None:
        """Waits until Redis answers, or raises if it exits.

        There is no deadline, since a large log takes long to load.
        """
        while not self._answered.wait(0.02):
            if self.ended.is_set():
                raise HostError(f"the embedded Redis did not start: {self.last_output()}")
        self.settled = True

    def started(self, process: subprocess.Popen[bytes]) -> None:
        while process.poll() is None:
            with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(5)
                connection.connect(str(self.socket))
                os.chown(self.socket, owner(), -1)
                connection.sendall(b"PING\r\n")
                if connection.recv(64).startswith(b"+PONG"):
                    self._answered.set()
                    return
            time.sleep(0.01)
