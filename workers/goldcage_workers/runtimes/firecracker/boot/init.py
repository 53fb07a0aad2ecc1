"""Process 1 of a VM: waits to be woken, makes this clone unlike the others, and runs the agent.

The snapshot is taken while it waits on a connection to the host. A restore resets that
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
WAKE = struct.Struct("!Q64s")
"""The host's answer to WAITING: its time in nanoseconds, and a seed."""
RNDADDENTROPY, RNDRESEEDCRNG = 0x40085203, 0x5207
WARM_UP = (
    "/usr/bin/python3 -c 'import collections, json, math, random, re, traceback, typing'; "
    "bash -c 'cat /dev/null'"
)


def await_host() -> tuple[socket.socket, bytes]:
    while True:
        connection = socket.socket(socket.AF_VSOCK)
        with suppress(OSError):
            connection.connect((socket.VMADDR_CID_HOST, PORT))
            connection.sendall(WAITING)
            message = connection.recv(WAKE.size, socket.MSG_WAITALL)
            if len(message) == WAKE.size:
                return connection, message
        connection.close()


def renew(now: int, seed: bytes) -> None:
    time.clock_settime_ns(time.CLOCK_REALTIME, now)
    # The kernel reseeds after a restore by itself, but only after a short race.
    with open("/dev/urandom", "wb", buffering=0) as pool:
        fcntl.ioctl(pool, RNDADDENTROPY, struct.pack("ii", len(seed) * 8, len(seed)) + seed)
        fcntl.ioctl(pool, RNDRESEEDCRNG)


def main() -> None:
    agent = importlib.import_module("goldcage_guest.agent").Agent(
        image="/run/image", scratch="/run/scratch", system="layered", cgroup="/sys/fs/cgroup/action"
    )
    # What is read now is in the snapshot, so that no clone has to read it from disk. Another
    # image's programs are not trusted to run here, outside the action's confinement.
    os.system(WARM_UP)
    os.sync()
    connection, message = await_host()
    with connection:
        renew(*WAKE.unpack(message))
        connection.sendall(AWAKE)
        agent.serve(connection.fileno())
    # The host has gone, perhaps with its watchdog, so the VM must end by itself.


if __name__ == "__main__":
    main()
