"""A session's processes on its worker: which of them run, and who is attached to them."""

import socket
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from goldcage_core.contract.options import MIB
from goldcage_core.errors import InvalidAction, Overloaded, ProcessEnded, SessionPaused
from goldcage_core.ledger.records import Spec
from goldcage_workers.sessions.attachment import Attachment
from goldcage_workers.sessions.live_process import LiveProcess
from goldcage_workers.sessions.process_notes import ProcessNotes
from goldcage_workers.sessions.process_output import OutputBudget

MAX_ATTACHED = 256
"""Streams to a session's processes at once. Each has two threads."""
BETWEEN_WORKERS = "the session is between workers; try again"
USUAL_OUTPUT = MIB
MORE_OUTPUT = 128 * MIB
"""The sum of a session's processes' `max_output` above the usual, as their tails are held here."""


class Processes:
    """The attempts that run beside a session's steps, and the way to attach to them.

    `notes` are those of the worker that held the session before.
    """

    def __init__(self, notes: Mapping[str, Any] | None = None) -> None:
        self.budget = OutputBudget()
        self._notes = dict(notes or {})
        self._attachments: set[Attachment] = set()
        self._interrupted = False
        self._live: dict[str, LiveProcess] = {}
        self._holders: Counter[LiveProcess] = Counter()
        """Its attempt, and each stream. One that has yet to say `Hello` is owed all output."""
        self._attempts = self._more_output = 0
        self._closed = False
        self._changed = threading.Condition()

    @property
    def attached(self) -> int:
        """How many clients are."""
        return len(self._attachments)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Held by a process until its result is in, so that the session's end comes after it."""
        with self._changed:
            self._attempts += 1
        try:
            yield
        finally:
            with self._changed:
                self._attempts -= 1
                self._changed.notify_all()

    @contextmanager
    def output_room(self, spec: Spec, *, given: bool) -> Iterator[int]:
        """Gives the `max_output` that a process gets. One that was `given` is never lowered."""
        with self._changed:
            wanted, left = max(0, spec.max_output - USUAL_OUTPUT), MORE_OUTPUT - self._more_output
            if given and wanted > left:
                raise InvalidAction(
                    f"the session's other processes leave room for {USUAL_OUTPUT + left:,} bytes; "
                    "ask for less, or follow the output as it comes",
                    field="max_output",
                )
            self._more_output += (more := min(wanted, left))
        try:
            yield spec.max_output - wanted + more
        finally:
            with self._changed:
                self._more_output -= more

    def add(self, job_id: str, live: LiveProcess) -> None:
        """Lets clients attach to it."""
        with self._changed:
            self._live[job_id] = live
            self._holders[live] += 1
            if self._interrupted:
                live.interrupt(True)
            if notes := self._notes.pop(job_id, None):
                live.take_up(ProcessNotes.model_validate(notes))
            if self._closed:
                live.output.release()
            self._changed.notify_all()

    def remove(self, job_id: str) -> None:
        with self._changed:
            if live := self._live.pop(job_id, None):
                self._let_go(live)

    def trim(self) -> None:
        """Drops the output that silent processes keep for nobody. Call it every so often."""
        with self._changed:
            for live in self._holders:
                live.output.trim()

    def interrupt(self) -> None:
        """Breaks every stream and brings every process to rest, as the session is to leave."""
        with self._changed:
            self._interrupted, lives = True, list(self._live.values())
            for live in lives:
                live.interrupt(True)
            for attachment in self._attachments:
                attachment.cut()
        for live in lives:
            live.input.await_rest()

    def carry_on(self) -> None:
        """Undoes `interrupt`, as the session stays after all."""
        with self._changed:
            self._interrupted = False
            for live in self._holders:
                live.interrupt(False)

    def notes(self) -> dict[str, Any]:
        """Gives, as JSON, what clients need to go on. There is none without `interrupt`."""
        with self._changed:
            if not self._interrupted:
                return {}
            own = {job: live.notes().model_dump(mode="json") for job, live in self._live.items()}
            return self._notes | own

    def await_process(self, job_id: str, seconds: float) -> bool:
        """Says whether the process is here, or comes in time."""
        with self._changed:
            return self._changed.wait_for(lambda: job_id in self._live, seconds)

    def attach(self, job_id: str) -> socket.socket:
        """Gives the client's end of a new stream to the process. Raises `ProcessEnded`."""
        with self._changed:
            if self._interrupted:
                raise SessionPaused(BETWEEN_WORKERS)
            if not (live := self._live.get(job_id)):
                raise ProcessEnded(
                    f"job {job_id} is not a running process of this session; read its result"
                )
            if self.attached >= MAX_ATTACHED:
                raise Overloaded(
                    f"{MAX_ATTACHED} streams are attached to the session's processes; detach one"
                )
            ours, theirs = socket.socketpair()
            attachment = Attachment(live, ours, lambda: self._closed)
            threading.Thread(
                target=self._serve, args=[live, attachment], name="attached", daemon=True
            ).start()
            self._attachments.add(attachment)
            self._holders[live] += 1
        return theirs

    def close(self) -> None:
        """Waits for every attempt's result. The sandbox must have been killed."""
        with self._changed:
            self._closed = True
            for live in self._live.values():
                live.output.release()
            self._changed.wait_for(lambda: not self._attempts)

    def _serve(self, live: LiveProcess, attachment: Attachment) -> None:
        try:
            attachment.serve()
        finally:
            with self._changed:
                self._attachments.remove(attachment)
                self._let_go(live)

    def _let_go(self, live: LiveProcess) -> None:
        self._holders[live] -= 1
        if not self._holders[live]:
            del self._holders[live]
            live.output.close()
