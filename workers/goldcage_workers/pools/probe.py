"""Finds out whether a runtime works, by running an action on it."""

import secrets

from goldcage_core.contract.status import Status
from goldcage_core.errors import HostError
from goldcage_workers.agent_link import exchange
from goldcage_workers.agent_link.sandbox import SandboxStartError, Shape
from goldcage_workers.agent_link.task import NullSink
from goldcage_workers.images.store import Image
from goldcage_workers.runtimes.base import Runtime


class _OutputSink(NullSink):
    """A sink that keeps only the output."""

    data = b""

    def output(self, stream: str, data: bytes) -> None:
        self.data += data


def probe(runtime: Runtime, image: Image) -> None:
    """Runs a test action in a new sandbox.

    Raises `HostError`, with the cause, unless the action comes back as it should, or
    `Unavailable` if the host's disk is full.
    """
    word, sink = secrets.token_hex(4), _OutputSink()
    try:
        sandbox = runtime.start(Shape(image=image))
        try:
            outcome = exchange.run(sandbox, runtime.echo(word), sink)
        finally:
            try:
                sandbox.verify()
            finally:
                sandbox.destroy()
    except SandboxStartError as error:
        raise HostError(f"{runtime.name} cannot start a sandbox: {error}") from None
    if outcome.status != Status.SUCCEEDED or sink.data != f"{word}\n".encode():
        raise HostError(
            f"a test action on {runtime.name} ended {outcome.status} "
            f"({outcome.error or repr(sink.data[-200:])}); run `goldcage setup` again"
        )
