"""Templates: memory images of ready, never-used sandboxes, from which a backlog's jobs start.

Restoring one costs less than starting gVisor's kernel, Python and the agent. Copies have the same
address layout and hash seed, so a template serves only the owner that it was made for.
"""

import logging
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path

from goldcage_core.errors import GoldcageError
from goldcage_workers.agent_link.greeting import prepare_template
from goldcage_workers.agent_link.sandbox import Sandbox
from goldcage_workers.runtimes.gvisor.memory_image import size_of
from goldcage_workers.runtimes.host.enclosures import Enclosures

log = logging.getLogger(__name__)

LIFE_SECONDS = 300.0
"""For how long an owner's starts are counted, and any template that they lead to is used."""
STARTS_FIRST = 3
"""The starts that go without. Making one costs what about five copies save."""
MOST = 32
"""Each takes some 13 MB of the disk."""
LARGEST = 64 << 20
"""An image's own code runs as its Python starts, and must not make a template fill the disk."""

_MOST_COUNTED = 8 * MOST
_PREPARE_PATIENCE = 120.0


class Template:
    """A memory image, whose folder lasts for as long as anyone holds this."""

    def __init__(self, parent: Path) -> None:
        parent.mkdir(exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)


@dataclass
class _Place:
    """One key's starts, and its template while it has one that works."""

    expiry: threading.Timer
    starts: int = 0
    template: Template | None = None


class Templates:
    """Makes a template for each key that keeps being asked for. Safe for many threads."""

    def __init__(self, enclosures: Enclosures) -> None:
        self._enclosures = enclosures
        self._lock = threading.Lock()
        self._places: dict[Hashable, _Place] = {}

    def copy(
        self, key: Hashable, start: Callable[[], Sandbox], restore: Callable[[Path], Sandbox]
    ) -> Sandbox:
        """Returns a copy of the key's template, or else a sandbox from `start`.

        `key` names the owner, and all that a memory image depends on.
        """
        place, due = self._count(key)
        if place is None:
            return start()
        try:
            if due:
                place.template = self._make(start)
            if template := place.template:
                return restore(template.folder)
        except (GoldcageError, OSError) as error:  # It is not tried again until its place expires.
            place.template = None
            log.warning("sandboxes start without a template", extra={"cause": str(error)})
        return start()

    def close(self) -> None:
        with self._lock:
            for place in self._places.values():
                place.expiry.cancel()
            self._places.clear()

    def _count(self, key: Hashable) -> tuple[_Place | None, bool]:
        """Counts a start, and says whether its caller is the one to make the template."""
        with self._lock:
            if not (place := self._places.get(key)):
                if len(self._places) >= _MOST_COUNTED:
                    return None, False
                expiry = threading.Timer(LIFE_SECONDS, self._expire, [key])
                expiry.name, expiry.daemon = "goldcage-template", True
                place = self._places[key] = _Place(expiry)
                expiry.start()
            if place.starts == STARTS_FIRST and self._made() >= MOST:
                return None, False
            place.starts += 1
            return place, place.starts == STARTS_FIRST + 1

    def _made(self) -> int:
        return sum(place.starts > STARTS_FIRST for place in self._places.values())

    def _expire(self, key: Hashable) -> None:
        with self._lock:
            self._places.pop(key, None)

    def _make(self, start: Callable[[], Sandbox]) -> Template | None:
        """The sandbox is started for this alone, and is sent no action."""
        sandbox = start()
        try:
            if not prepare_template(sandbox.stream, _PREPARE_PATIENCE):
                return None
            if sandbox.resident_bytes() > 2 * LARGEST:  # It has gVisor's own memory too.
                return None
            template = Template(self._enclosures.folder / "templates")
            sandbox.checkpoint(template.folder)
            return template if size_of(template.folder) <= LARGEST else None
        finally:
            sandbox.destroy()
