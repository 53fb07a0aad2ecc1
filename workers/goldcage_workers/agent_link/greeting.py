"""The messages that the host sends a sandbox before any tenant's data enters it."""

import marshal
import os
import socket
import time

from goldcage_workers.agent_link.channel import Broken, Channel
from goldcage_workers.agent_link.sandbox import SandboxStartError, Shape
from goldcage_workers.guest import protocol
from goldcage_workers.images.store import Image


def environment(image: Image) -> dict[str, str]:
    """Returns the variables that every action on this image has, unless it sets its own."""
    defaults = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
    ours = {"HOME": "/home/sandbox", "USER": "sandbox", "PYTHONUNBUFFERED": "1"}
    return defaults | dict(image.env) | ours


def greet(stream: socket.socket, shape: Shape, timeout: float) -> None:
    """Sends the settings, and waits for an agent of our version to answer.

    It may be repeated on a new stream.
    """
    deadline = time.monotonic() + timeout
    env = {name.encode(): value.encode() for name, value in environment(shape.image).items()}
    settings = marshal.dumps((env, shape.memory_mb, shape.disk_mb), protocol.MARSHAL_VERSION)
    hello = protocol.MAGIC + bytes([protocol.VERSION]) + os.urandom(protocol.NONCE_BYTES)
    try:
        channel = Channel(stream)
        channel.send(protocol.frame(protocol.HELLO, hello + settings), deadline)
        answer = channel.expect(protocol.HELLO, deadline)
    except Broken as error:
        raise SandboxStartError(f"no greeting from the agent: {error}") from None
    if answer != hello or not channel.drained:
        raise SandboxStartError(f"the agent does not speak version {protocol.VERSION}")


def prepare(stream: socket.socket, timeout: float) -> None:
    """Has the agent clear away any earlier action and start an interpreter for the next."""
    deadline = time.monotonic() + timeout
    try:
        channel = Channel(stream)
        channel.send(protocol.frame(protocol.PREPARE), deadline)
        channel.expect(protocol.READY, deadline)
    except Broken as error:
        raise SandboxStartError(f"the sandbox could not be prepared: {error}") from None
