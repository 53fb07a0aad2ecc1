"""Process 1 of a VM: waits to be woken, makes this VM unlike the others, and runs the agent.

Templates and checkpoints are taken while it waits on a connection to the host. Either resets that
connection, and it dials again. The host never dials: a connection made just before the reset
dies without a word. If this process ever exits, the kernel panics and the VM ends.
"""

import fcntl
import importlib
import os
import socket
import struct
import time
from contextlib import suppress

PORT = 52
WAITING, AWAKE = b"?", b"!"
PASSWORD_BYTES = 16
"""It follows WAITING, since an action can dial the host too."""
WAKE = struct.Struct(f"!Q64s{PASSWORD_BYTES}s")
"""The host's answer to WAITING: its time in nanoseconds, a seed, and the next password."""
RNDADDENTROPY, RNDRESEEDCRNG = 0x40085203, 0x5207
ACTIONS = "/sys/fs/cgroup/action"
MOST_REFUSALS = 100
WARM_UP = (
    "/usr/bin/python3 -c 'import collections, json, math, random, re, traceback, typing'; "
    "bash -c 'cat /dev/null'"
)


class Stream:
    """The agent's connection to the host, which keeps its descriptor from one dial to the next."""

    def __init__(self) -> None:
        self._password = bytes(PASSWORD_BYTES)
        self.fd = self._dial().detach()

    def redial(self) -> None:
        """Keeps the session's programs still, so that none in a copy has the old time or seed."""
        freeze_actions(True)
        with self._dial() as connection:
            os.dup2(connection.fileno(), self.fd, inheritable=False)
        freeze_actions(False)

    def _dial(self) -> socket.socket:
        connection, message = await_host(self._password)
        now, seed, self._password = WAKE.unpack(message)
        renew(now, seed)
        connection.sendall(AWAKE)
        return connection


def await_host(password: bytes) -> tuple[socket.socket, bytes]:
    for _ in range(MOST_REFUSALS):
        connection = socket.socket(socket.AF_VSOCK)
        if connection.connect_ex((socket.VMADDR_CID_HOST, PORT)):
            time.sleep(0.1)
        else:
            with suppress(OSError):
                connection.sendall(WAITING + password)
                message = connection.recv(WAKE.size, socket.MSG_WAITALL)
                if len(message) == WAKE.size:
                    return connection, message
        connection.close()
    raise ConnectionRefusedError("the host has gone")


def renew(now: int, seed: bytes) -> None:
    # A clock that is right is a little ahead of the message, and must not be set back for that.
    if not 0 <= time.time_ns() - now < 500_000_000:
        time.clock_settime_ns(time.CLOCK_REALTIME, now)
    # The kernel reseeds after a restore by itself, but only after a short race.
    with open("/dev/urandom", "wb", buffering=0) as pool:
        fcntl.ioctl(pool, RNDADDENTROPY, struct.pack("ii", len(seed) * 8, len(seed)) + seed)
        fcntl.ioctl(pool, RNDRESEEDCRNG)


def freeze_actions(frozen: bool) -> None:
    """A process that is in the kernel may take longer to stop, but never gets back to its code."""
    with open(f"{ACTIONS}/cgroup.freeze", "wb", buffering=0) as file:
        file.write(b"%d" % frozen)


def main() -> None:
    agent = importlib.import_module("goldcage_guest.agent").Agent(
        image="/run/image", scratch="/run/scratch", system="layered", cgroup=ACTIONS
    )
    # What is read now is in the template, so that no clone has to read it from disk. Another
    # image's programs are not trusted to run here, outside the action's confinement.
    os.system(WARM_UP)
    os.sync()
    stream = Stream()
    agent.serve(stream.fd, redial=stream.redial)
    # The host has gone, perhaps with its watchdog, so the VM must end by itself.


if __name__ == "__main__":
    main()
