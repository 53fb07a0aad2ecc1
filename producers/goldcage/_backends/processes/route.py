"""The way to one process: dialling it, and doing so again for as long as the client is patient."""

import socket
from dataclasses import dataclass
from functools import partial
from typing import Any

from goldcage._backends.base import Backend
from goldcage._backends.calls import OUTAGE_PAUSE, Deadline, Waits
from goldcage._backends.dialling import apart
from goldcage._backends.processes.attachment import Attachment
from goldcage._backends.processes.readiness import Ready
from goldcage._backends.sessions import SessionBackend
from goldcage._backends.waiting import CLOSED
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.live import Attach
from goldcage_core.errors import (
    GoldcageError,
    ProcessEnded,
    SessionEnded,
    SessionNotFound,
    SessionPaused,
    StreamBroken,
    Unavailable,
)
from goldcage_core.patience import patience

FIRST_PAUSE = 0.02


@dataclass(frozen=True)
class Route:
    """A process's job, and the backends that lead to it."""

    jobs: Backend[Any]
    sessions: SessionBackend
    session_id: str
    job_id: str
    resumes: bool = True
    """Whether attaching may resume a paused session."""

    def attach(
        self, outage: "Outage", ready: Ready, inbox: Inbox, *, wake: bool = True
    ) -> Waits[Attachment | None]:
        """Opens a stream to the process, or returns None if that has ended.

        Without `wake`, it waits for as long as the session is paused.
        """
        while True:
            yield from outage.pause()
            try:
                connection = yield from apart(partial(self._dial, wake and self.resumes), inbox)
                attachment = Attachment(connection, ready)
            except SessionPaused:
                outage.excused()
            except (ProcessEnded, SessionEnded, SessionNotFound):
                return None
            except (StreamBroken, Unavailable) as error:
                outage.failed(error)
            except GoldcageError as error:
                # Everyone comes back at once after a break, and old streams may still count.
                if not (error.retryable and outage.begun):
                    raise
                outage.failed(error)
            else:
                self.jobs.streams.add(attachment)
                if self.jobs.closed:  # Too late to be closed with the others.
                    attachment.close()
                return attachment

    def check_open(self) -> None:
        if self.jobs.closed:
            raise GoldcageError(CLOSED)

    def _dial(self, wake: bool) -> socket.socket:
        self.check_open()
        with patience(0, self.check_open):  # An outage is waited out with no thread held.
            return self.sessions.dial(self.session_id, Attach(self.job_id), wake=wake)


class Outage:
    """The time since a process was last heard from, which may last `seconds`."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.over()

    @property
    def begun(self) -> bool:
        return self._deadline is not None

    def over(self) -> None:
        self._deadline: Deadline | None = None
        self._pause = 0.0

    def failed(self, error: GoldcageError) -> None:
        """Raises `error` if patience has run out. The first failure is tried again at once."""
        if not self._deadline:
            self._deadline = Deadline(self._seconds)
        elif self._deadline.passed:
            raise error
        else:
            self._back_off()

    def excused(self) -> None:
        """Hears of a wait that is no fault, and so spends no patience."""
        self._deadline = None
        self._back_off()

    def _back_off(self) -> None:
        self._pause = min(2 * self._pause or FIRST_PAUSE, OUTAGE_PAUSE)

    def pause(self) -> Waits[None]:
        pause = Deadline(self._pause)
        while not pause.passed:
            yield pause.sleep()
