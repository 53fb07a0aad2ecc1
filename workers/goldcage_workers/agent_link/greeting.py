"""The messages that the host sends a sandbox before any tenant's data enters it."""

import marshal
import os
import socket
import time
from collections.abc import Hashable

from goldcage_core.contract.options import USUAL_USER
from goldcage_workers.agent_link import bundle
from goldcage_workers.agent_link.channel import Broken, Channel
from goldcage_workers.agent_link.link import Link
from goldcage_workers.agent_link.sandbox import SandboxStartError, Shape
from goldcage_workers.guest import protocol
from goldcage_workers.guest.accounts import HOME, OWN_PROGRAMS
from goldcage_workers.guest.likeness import UNKNOWN, UNLIKE
from goldcage_workers.images.store import Image

_LIMITS = ("memory_mb", "cpus", "disk_mb", "max_processes")
_MOST_KNOWN = 1024


def environment(image: Image) -> dict[str, str]:
    """Returns the usual user's variables on this image, which an action's own replace."""
    defaults = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
    env = defaults | dict(image.env)
    path = f"{HOME}{OWN_PROGRAMS}:{env['PATH']}"
    return env | {"HOME": HOME, "USER": USUAL_USER, "PATH": path, "PYTHONUNBUFFERED": "1"}


def greet(stream: socket.socket, shape: Shape, timeout: float, likeness: int = UNLIKE) -> int:
    """Sends the settings, and waits for an agent of our version to answer.

    It may be repeated on a new stream. It returns the image's `likeness`, which the agent finds
    if that is `UNKNOWN`. Only one whose init forks the actions from a held interpreter can use it.
    """
    deadline = time.monotonic() + timeout
    env = {name.encode(): value.encode() for name, value in environment(shape.image).items()}
    limits = {name: getattr(shape, name) for name in _LIMITS}
    home = dict(shape.image.env).get("HOME", "").encode()
    sources = {"hook": bundle.hook(), "preloader": bundle.preloader()}
    facts = {"env": env, "images_home": home, **sources, **limits}
    if likeness != UNLIKE:  # A greeting that is repeated leaves it as it is.
        facts["likeness"] = likeness
    settings = marshal.dumps(facts, protocol.MARSHAL_VERSION)
    hello = protocol.MAGIC + bytes([protocol.VERSION]) + os.urandom(protocol.NONCE_BYTES)
    try:
        channel = Channel(Link(stream))
        channel.send(protocol.frame(protocol.HELLO, hello + settings), deadline)
        answer = channel.expect(protocol.HELLO, deadline)
    except Broken as error:
        raise SandboxStartError(f"no greeting from the agent: {error}") from None
    if likeness == UNKNOWN and answer:
        answer, likeness = answer[:-1], answer[-1]
    if answer != hello or likeness >= UNKNOWN or not channel.link.drained:
        raise SandboxStartError(f"the agent does not speak version {protocol.VERSION}")
    return likeness


class Likenesses:
    """Remembers what agents found of images' Pythons, as finding it costs a fifth of a start.

    An agent says so before any of the image's code has run. Safe for many threads.
    """

    def __init__(self) -> None:
        self._known: dict[Hashable, int] = {}

    def greet(self, stream: socket.socket, shape: Shape, timeout: float, root: Hashable) -> None:
        """Greets a new agent. `root` stands for the files that it runs from."""
        key = root, shape.image.digest, shape.image.env
        likeness = greet(stream, shape, timeout, self._known.get(key, UNKNOWN))
        if len(self._known) >= _MOST_KNOWN:
            self._known.clear()
        self._known[key] = likeness


def prepare(stream: socket.socket, timeout: float) -> None:
    """Has the agent clear away any earlier action and start an interpreter for the next."""
    deadline = time.monotonic() + timeout
    try:
        channel = Channel(Link(stream))
        channel.send(protocol.frame(protocol.PREPARE), deadline)
        channel.expect(protocol.READY, deadline)
    except Broken as error:
        raise SandboxStartError(f"the sandbox could not be prepared: {error}") from None
