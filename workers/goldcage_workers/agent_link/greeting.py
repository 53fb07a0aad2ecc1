"""What the host says to a sandbox before any tenant's data enters it."""

import marshal
import os
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from goldcage_workers.agent_link.channel import Broken, Channel
from goldcage_workers.agent_link.sandbox import SandboxStartError, Shape
from goldcage_workers.guest import protocol
from goldcage_workers.images.store import Image


@dataclass(frozen=True, kw_only=True)
class Extras:
    """What a runtime adds for every action: variables, and read-only files directly in /run."""

    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)


def environment(image: Image) -> dict[str, str]:
    """What every action on this image finds, under its own variables."""
    defaults = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
    ours = {"HOME": "/home/sandbox", "USER": "sandbox", "PYTHONUNBUFFERED": "1"}
    return defaults | dict(image.env) | ours


def greet(
    stream: socket.socket, shape: Shape, timeout: float, extras: Extras | None = None
) -> None:
    """Returns once an agent of our version answers. It may be repeated on a new stream."""
    deadline = time.monotonic() + timeout
    extras = extras or Extras()
    variables = {**environment(shape.image), **extras.env}
    env = {name.encode(): value.encode() for name, value in variables.items()}
    settings = marshal.dumps(
        (env, dict(extras.files), shape.memory_mb, shape.disk_mb), protocol.MARSHAL_VERSION
    )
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
