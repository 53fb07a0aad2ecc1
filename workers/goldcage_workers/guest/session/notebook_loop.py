"""The session's event loop, which runs while a cell awaits, and between cells.

Jupyter runs every cell inside its loop, where `asyncio.run` fails, and so do libraries that refuse
to block a loop. Here code that does not await runs outside it, and is lent the loop when it asks.
"""

from __future__ import annotations

import _thread
import asyncio
import contextvars
import os
import selectors
import sys
from contextlib import suppress
from types import TracebackType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_STARTS_A_LOOP = frozenset(("run", "run_until_complete", "new_event_loop"))


class _Selector(selectors.DefaultSelector):
    """Tells of each time that the loop is about to wait."""

    def __init__(self, waiting: Callable[[float | None], None]) -> None:
        super().__init__()
        self._waiting = waiting

    def select(self, timeout: float | None = None) -> Any:
        self._waiting(timeout)
        return super().select(timeout)


class Loop:
    """Runs what cells await, and the tasks that they leave."""

    def __init__(self, namespace: dict[str, Any], main_thread: int) -> None:
        self.cell_awaits = False
        """Whether the running cell awaits anywhere, so that all of it may expect a loop."""
        self.unwinding = False
        """Whether an interrupted cell is being cancelled."""
        self.between_cells = False
        self._namespace, self._main_thread = namespace, main_thread
        self._awake: Any = None
        self._inherited: list[object] = []
        self._loop: Any = None
        self._make_current()
        self._lend()
        os.register_at_fork(after_in_child=self._leave_to_the_parent)

    def _open(self) -> Any:
        if self._loop is None or self._loop.is_closed():
            self._selector = _Selector(self._waiting)
            self._loop = asyncio.SelectorEventLoop(self._selector)
        return self._loop

    def _make_current(self) -> None:
        """`asyncio.run` leaves no current loop. One that a cell has set for itself stays."""
        if _thread.get_ident() != self._main_thread:
            return
        with suppress(RuntimeError):
            if self._loop and not asyncio.get_event_loop().is_closed():
                return
        asyncio.set_event_loop(self._open())

    def _leave_to_the_parent(self) -> None:
        """A child that used or closed this loop would change what the parent's waits for."""
        self._inherited.append(self._loop)
        self._loop, self.between_cells = None, False
        self._make_current()

    def _lend(self) -> None:
        running = asyncio._get_running_loop
        strict = asyncio.get_running_loop

        def for_asyncio() -> Any:
            """Serves `create_task` and its kin."""
            if running() is None and _thread.get_ident() == self._main_thread:
                return self._open()
            return strict()

        def get_running_loop() -> Any:
            """Return the running event loop, which for a cell's own code is the session's."""
            if running() is None:
                caller = sys._getframe(1)
                # Code that can start a loop of its own asks in order to learn whether it may.
                if _STARTS_A_LOOP.isdisjoint(caller.f_code.co_names) and (
                    self.cell_awaits or caller.f_globals is self._namespace
                ):
                    return for_asyncio()
            return strict()

        asyncio.events.get_running_loop = for_asyncio
        asyncio.get_running_loop = get_running_loop

    def run(self, coroutine: Any) -> Any:
        """Runs a part of a cell that awaits, as if the rest of the cell were in the same task."""
        loop = self._open()
        ending: list[Any] = []
        waited_for = True

        async def cell() -> None:
            try:
                ending[:] = await coroutine, None, contextvars.copy_context()
            except BaseException as error:
                ending[:] = None, error, contextvars.copy_context()
            if waited_for:
                loop.stop()

        task = loop.create_task(cell())
        loop._ready.rotate(1)  # The cell goes on before the tasks that it has just made begin.
        try:
            while not task.done():
                loop.run_forever()
        except BaseException as error:
            place = _place_of(coroutine)
            self.unwinding = True
            task.cancel()
            while not task.done():  # Until the next interrupt, if it will not end.
                loop.run_forever()
            raise error.with_traceback(place) from None
        finally:
            waited_for = self.unwinding = False
        value, raised, context = ending
        for variable, held in context.items():
            variable.set(held)
        if raised:
            raise raised
        return value

    def end_cell(self) -> None:
        self.cell_awaits = False
        self._make_current()
        if self._open()._ready or self._loop._scheduled:
            self._stay_awake(True)

    def serve_until_readable(self, fd: int) -> None:
        """Runs the tasks between cells."""
        loop, readable = self._open(), []

        def wake() -> None:
            readable.append(fd)
            loop.stop()

        loop.add_reader(fd, wake)
        try:
            self.between_cells = True
            while not readable:  # A task may stop the loop too.
                loop.run_forever()
        finally:
            self.between_cells = False
            loop.remove_reader(fd)

    def _waiting(self, timeout: float | None) -> None:
        if not self.between_cells:
            return
        # Two of the descriptors are the loop's own and the agent's.
        busy = timeout is not None or len(self._selector.get_map()) > 2
        self._stay_awake(busy or bool(asyncio.all_tasks(self._loop)))
        executor = self._loop._default_executor
        if not self._awake and getattr(executor, "_thread_name_prefix", "") == "asyncio":
            # Its idle threads would keep the sandbox awake. The loop makes another when it must.
            self._loop._default_executor = None
            executor.shutdown(wait=False)

    def _stay_awake(self, wanted: bool) -> None:
        """Holds a second thread, as a sandbox is paused only if its Python has one."""
        if wanted and not self._awake:
            lock = _thread.allocate_lock()
            lock.acquire()
            with suppress(RuntimeError):  # It is at `max_processes`, so others keep it awake.
                _thread.start_new_thread(lock.acquire, ())
                self._awake = lock
        elif self._awake and not wanted:
            self._awake.release()
            self._awake = None


def _place_of(coroutine: Any) -> TracebackType | None:
    """Makes a traceback of where it waits."""
    frames = []
    while frame := getattr(coroutine, "cr_frame", None):
        frames.append(frame)
        coroutine = coroutine.cr_await
    place = None
    for frame in reversed(frames):
        place = TracebackType(place, frame, frame.f_lasti, frame.f_lineno)
    return place
