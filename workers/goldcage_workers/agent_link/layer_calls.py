"""Asks a build's agent to take a layer, or to give one. What it gives is not read here."""

import marshal
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from goldcage_workers.agent_link import bundle, exchange
from goldcage_workers.agent_link.channel import Broken
from goldcage_workers.agent_link.stepper import Stepper
from goldcage_workers.guest import protocol
from goldcage_workers.guest.protocol import frame


class Requests:
    """Makes the calls to one of the agent's classes. The first brings its code."""

    def __init__(self, name: str) -> None:
        self._name, self._code = name, bundle.layers_code(name)

    def frame(self, number: int, *call: str | int) -> bytes:
        code, self._code = self._code, []
        payload = marshal.dumps((code, self._name, call), protocol.MARSHAL_VERSION)
        return frame(protocol.LAYERS, payload, number)


class LayerCalls:
    """Each raises `OSError` if a file was at fault, and `Broken` if the session has ended."""

    def __init__(self, stepper: Stepper, seconds_left: Callable[[], float]) -> None:
        self._stepper, self._seconds_left = stepper, seconds_left
        self._requests = Requests("Layers")

    def apply(self, layer: Iterable[bytes]) -> None:
        rest = chain(exchange.data_frames(layer), [frame(protocol.LOADED)])
        self._call(chain(self._request("apply"), rest))

    def mark(self) -> None:
        """Has `export` count from now. A layer that is applied later is no change."""
        self._call(self._request("mark"))

    def export(self, write: Callable[[bytes], object]) -> None:
        """Ends what the last step left running, and gives the changes since a mark or an export."""
        self._call(chain([frame(protocol.STOP)], self._request("export")), write)

    def _request(self, verb: str) -> Iterator[bytes]:
        yield self._requests.frame(protocol.STEPS, verb)

    def _call(
        self, frames: Iterable[bytes], write: Callable[[bytes], object] | None = None
    ) -> None:
        with self._stepper.channel() as channel:
            deadline = channel.now() + self._seconds_left()
            for batch in exchange.batches(frames):
                channel.send(batch, deadline)
            kind, payload = channel.receive(deadline)
            while kind == protocol.DATA and payload and write:
                write(payload)
                kind, payload = channel.receive(deadline)
            if kind != protocol.DONE or len(payload) != 1:
                raise Broken("the sandbox broke the protocol")
        if payload[0]:
            raise OSError(payload[0], os.strerror(payload[0]))
