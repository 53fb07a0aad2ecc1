"""Watches over the runtime, so that a broken host takes no jobs."""

import logging
import threading
from collections.abc import Callable

from goldcage_core.errors import GoldcageError, Unavailable
from goldcage_workers.images.store import ImageStore
from goldcage_workers.pools.probe import probe
from goldcage_workers.runtimes.base import Runtime

log = logging.getLogger(__name__)

INTERVAL = 5.0


class Health:
    """Looks the host over now and then, and runs a real action when there is cause for doubt."""

    def __init__(
        self,
        runtime: Runtime,
        images: ImageStore,
        *,
        fit: Callable[[], None],
        on_change: Callable[[], None],
    ) -> None:
        """Prepares the checks.

        `fit` raises when, sound runtime or not, the worker should take no job.
        """
        self.problem: str | None = None
        self.unready: str | None = None
        self.doubted = True
        self.image_names: list[str] = []
        self._runtime, self._images, self._fit = runtime, images, fit
        self._on_change = on_change
        self._due = threading.Event()
        self._closed = False
        self._no_room: str | None = None
        self._thread = threading.Thread(target=self._run, name="health", daemon=True)

    def start(self) -> None:
        """Checks the host once, and starts the thread that goes on checking.

        It raises if the host cannot serve.
        """
        for advice in self._examine():
            log.warning("advice", extra={"advice": advice})
        self.doubted, self.unready = False, _fault_in(self._fit) or self._no_room
        self._thread.start()

    def doubt(self) -> None:
        """Asks for a check with a real action. No job is taken until an action has run."""
        self.doubted = True
        self._due.set()

    def close(self) -> None:
        self._closed = True
        self._due.set()

    def _examine(self) -> list[str]:
        advice = self._runtime.check()
        base = self._runtime.usual_image(self._images)
        self.image_names = self._images.names("wasm" if self._runtime.runs_wasm else "linux")
        if swept := self._runtime.sweep():
            log.warning("swept a dead worker's sandboxes", extra={"count": swept})
        if self.doubted or self.problem or self._no_room:
            try:
                probe(self._runtime, base)
            except Unavailable as error:  # A full disk is no fault of the runtime, and may pass.
                self._no_room = str(error)
            else:
                self._no_room = None
        return advice

    def _findings(self) -> tuple[object, ...]:
        return self.problem, self.unready, self.doubted, self.image_names

    def _run(self) -> None:
        while True:
            self._due.wait(INTERVAL)
            self._due.clear()
            if self._closed:
                return
            before = self._findings()
            self.problem = _fault_in(self._examine)
            self.unready = _fault_in(self._fit) or self._no_room
            self.doubted = self._due.is_set()  # Last, as jobs are taken once it is cleared.
            if self.problem != before[0] and not self._closed:
                event = "the runtime is broken" if self.problem else "the runtime works again"
                log.warning(event, extra={"cause": self.problem})
            if self._findings() != before:
                self._on_change()


def _fault_in(look: Callable[[], object]) -> str | None:
    try:
        look()
    except GoldcageError as error:
        return str(error)
    except Exception as error:  # The watch must outlive whatever it finds.
        return f"{type(error).__name__}: {error}"
    return None
