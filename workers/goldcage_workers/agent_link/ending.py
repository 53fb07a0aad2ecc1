"""Whether a session's sandbox is of any more use, and if not, why."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from goldcage_workers.agent_link.channel import Broken, Refused
from goldcage_workers.agent_link.sandbox import Sandbox

OUT_OF_MEMORY = "its sandbox ran out of memory; raise memory_mb"


class Ending:
    """Keeps the first cause of a session's end, and kills its sandbox. Any thread may call it."""

    def __init__(self, sandbox: Sandbox, on_end: Callable[[], object] | None) -> None:
        self.why: str | None = None
        self._sandbox, self._on_end = sandbox, on_end
        self._lock = threading.Lock()
        self._kills_survived: float = 0

    def survived(self) -> None:
        """Notes that no kill for memory so far has ended the session."""
        self._kills_survived = self._sandbox.memory_kills()

    def note(self, why: str) -> None:
        with self._lock:
            if not self.why:
                killed = self._sandbox.memory_kills() > self._kills_survived
                self.why = OUT_OF_MEMORY if killed or self._sandbox.out_of_memory() else why
                self._sandbox.kill()

    def check_memory(self) -> None:
        if self._sandbox.out_of_memory():
            self.note(OUT_OF_MEMORY)

    def tell(self) -> None:
        """Calls `on_end` once. It is apart from `note`, so that the callback finds no lock held."""
        if self.why:
            with self._lock:
                on_end, self._on_end = self._on_end, None
            if on_end:
                on_end()

    def fault(self, why: str) -> None:
        self.note(why)
        self.tell()

    def intended(self, why: str) -> None:
        """Ends the session at its holder's wish, so that nobody is told."""
        self._on_end, self._kills_survived = None, math.inf
        self.note(why)

    @contextmanager
    def if_broken(self, under_way: Callable[[], bool] = lambda: True) -> Iterator[None]:
        """Ends the session if the block leaves the stream in a state that nobody knows."""
        try:
            yield
        except Refused:
            raise
        except Broken as error:
            self.note(str(error))
            raise
        except BaseException:
            if under_way():
                self.note("a step was broken off")
            raise
