"""The messages that the host sends a sandbox before any tenant's data enters it."""

import marshal
import os
import socket
import time

from goldcage_core.contract.options import USUAL_USER
from goldcage_workers.agent_link import bundle
from goldcage_workers.agent_link.channel import Broken, Channel
from goldcage_workers.agent_link.link import Link
from goldcage_workers.agent_link.sandbox import SandboxStartError, Shape
from goldcage_workers.guest import protocol
from goldcage_workers.guest.accounts import HOME, OWN_PROGRAMS
from goldcage_workers.images.store import Image

_LIMITS = ("memory_mb", "cpus", "disk_mb", "max_processes")


def environment(image: Image) -> dict[str, str]:
    """Returns the usual user's variables on this image, which an action's own replace."""
    defaults = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
    env = defaults | dict(image.env)
    path = f"{HOME}{OWN_PROGRAMS}:{env['PATH']}"
    return env | {"HOME": HOME, "USER": USUAL_USER, "PATH": path, "PYTHONUNBUFFERED": "1"}


def greet(stream: socket.socket, shape: Shape, timeout: float) -> None:
    """Sends the settings, and waits for an agent of our version to answer.

    It may be repeated on a new stream.
    """
    deadline = time.monotonic() + timeout
    env = {name.encode(): value.encode() for name, value in environment(shape.image).items()}
    limits = {name: getattr(shape, name) for name in _LIMITS}
    home = dict(shape.image.env).get("HOME", "").encode()
    sources = {"hook": bundle.hook(), "preloader": bundle.preloader()}
    facts = {"env": env, "images_home": home, **sources, **limits}
    settings = marshal.dumps(facts, protocol.MARSHAL_VERSION)
    hello = protocol.MAGIC + bytes([protocol.VERSION]) + os.urandom(protocol.NONCE_BYTES)
    try:
        channel = Channel(Link(stream))
        channel.send(protocol.frame(protocol.HELLO, hello + settings), deadline)
        answer = channel.expect(protocol.HELLO, deadline)
    except Broken as error:
        raise SandboxStartError(f"no greeting from the agent: {error}") from None
    if answer != hello or not channel.link.drained:
        raise SandboxStartError(f"the agent does not speak version {protocol.VERSION}")


def prepare(stream: socket.socket, timeout: float) -> None:
    """Has the agent clear away any earlier action and start an interpreter for the next."""
    _prepare(stream, timeout, b"")


def prepare_template(stream: socket.socket, timeout: float) -> bool:
    """Does as `prepare`, and says whether each copy would have random numbers of its own."""
    return _prepare(stream, timeout, protocol.FOR_COPIES) == protocol.FOR_COPIES


def _prepare(stream: socket.socket, timeout: float, purpose: bytes) -> bytes:
    deadline = time.monotonic() + timeout
    try:
        channel = Channel(Link(stream))
        channel.send(protocol.frame(protocol.PREPARE, purpose), deadline)
        return channel.expect(protocol.READY, deadline)
    except Broken as error:
        raise SandboxStartError(f"the sandbox could not be prepared: {error}") from None
