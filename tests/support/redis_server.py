"""A real Redis of the test's own, on loopback."""

import itertools
import os
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.waiting import until

# Below the kernel's own range, so that no other socket is given one while its server is down.
# Each of the processes that run tests side by side has ports of its own.
_PROCESS = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = range(20_000 + _PROCESS, 32_768, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
_turns = itertools.count(os.getpid() * 997)  # Runs on one host start far apart.


def free_port():
    """A port that nothing has, and that no recent call gave."""
    for turn in itertools.islice(_turns, len(_PORTS)):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", _PORTS[turn % len(_PORTS)]))
            return probe.getsockname()[1]
    raise AssertionError("no port is free")


class RedisServer:
    """Keeps its data across `kill` and `start`. `options` are redis-server's own arguments."""

    def __init__(self, folder, *options, program="redis-server"):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis(port=self.port, host="127.0.0.1", retry=Retry(NoBackoff(), 1))
        self.process = None
        # With "no", each write still reaches the kernel before its reply, so it survives a kill.
        self._argv = [
            *(program, "--port", str(self.port), "--bind", "127.0.0.1", "--dir", str(self.folder)),
            *("--save", "", "--appendonly", "yes", "--appendfsync", "no", "--logfile", "redis.log"),
            *map(str, options),
        ]

    def start(self):
        self.process = subprocess.Popen(self._argv, stdin=subprocess.DEVNULL)
        until(self._answers, "Redis to start")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def restart(self):
        self.kill()
        self.start()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.client.close()
        self.kill()

    def _answers(self):
        assert self.process.poll() is None, f"Redis ended; see {self.folder}/redis.log"
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False
