"""The thread that keeps a session's link served when no command waits on it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from goldcage_workers.agent_link.carrying import Carried
from goldcage_workers.agent_link.link import Broken, Closed, Link, Mailbox, Stalled
from goldcage_workers.agent_link.sandbox import Sandbox
from goldcage_workers.guest import protocol

IDLE_SECONDS = 1.0
"""How often an idle sandbox is looked at, and asked whether it could be paused."""


class Idler:
    """Serves a session's connections between its commands, and pauses a quiet sandbox.

    `stepping` says whether a step or a call is under way.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        link: Link,
        stepping: Callable[[], bool],
        on_fault: Callable[[str], None],
    ) -> None:
        self._sandbox, self._link = sandbox, link
        self._stepping, self._on_fault = stepping, on_fault
        self._mailbox = Mailbox(link.lock)
        self._use = threading.Condition()
        self._users = 0
        self._paused = self._quiet = self._asked = False
        self._last_use = link.now()
        link.handlers[protocol.STEPS, protocol.QUIET] = self._hear
        self._thread = threading.Thread(target=self._run, name="session-idler", daemon=True)

    def start(self) -> None:
        self._link.share()
        self._thread.start()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps the sandbox running during the block. Any number of threads may be in one."""
        with self._use:
            if self._paused:
                self._paused = False
                self._sandbox.resume()
            self._users += 1
            self._asked = self._quiet = False
        try:
            yield
        finally:
            with self._use:
                self._users -= 1
                self._last_use = self._link.now()
                self._use.notify_all()

    def close(self) -> None:
        """Stops the thread and closes the tunnels. It waits for the commands that are running."""
        with self._link.lock:
            self._link.fail(Closed("the sandbox died"))
        if threading.current_thread() is not self._thread:
            self._thread.join()
        with self._use:
            self._use.wait_for(lambda: not self._users)
            if self._paused:
                self._paused = False
                self._sandbox.resume()
            with self._link.lock:
                self._link.close()

    def _hear(self, answer: bytes) -> None:
        self._quiet = answer == b"\1"
        self._link.wake(self._mailbox)

    def _run(self) -> None:
        try:
            while True:
                with self._link.lock, suppress(Stalled):
                    deadline = self._link.now() + IDLE_SECONDS
                    self._link.wait(self._mailbox, lambda: self._quiet, deadline)
                self._look()
        except Carried:
            return
        except (Broken, OSError) as error:
            with self._link.lock:
                self._link.fail(Broken(str(error)))
            with self._use:  # A command that saw it may know more of the cause.
                self._use.wait_for(lambda: not self._users)
            self._on_fault(str(error))

    def _look(self) -> None:
        link = self._link
        # The kernel may kill one part of a runtime and leave the rest waiting for it.
        if self._sandbox.out_of_memory():
            raise Broken("the sandbox died")
        with link.lock:  # Nobody would take these, and enough of them would block the stream.
            if link.mailboxes[protocol.STEPS].frames and not self._stepping():
                raise Broken("the sandbox broke the protocol")
        with self._use:
            quiet, self._quiet = self._quiet and self._asked, False
            if self._users or self._paused:
                return
            if any(link.tunnels) or link.outbox or link.now() - self._last_use < IDLE_SECONDS:
                return
            if quiet:
                self._paused = True
                self._sandbox.pause()
                return
            self._asked = True
            with link.lock:
                link.post(protocol.frame(protocol.QUIET))
