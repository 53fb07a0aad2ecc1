"""Has sessions leave their worker unasked: when idle, at a deadline, or in a drain."""

import logging
import time
from collections import defaultdict
from contextlib import suppress
from typing import Literal

from goldcage_core.errors import GoldcageError, Overloaded, Unavailable
from goldcage_core.ledger import Ledger
from goldcage_core.patience import patience
from goldcage_core.policy import PolicyFile
from goldcage_workers.agent_link.sandbox import CheckpointError
from goldcage_workers.attempts.context import ONCE_BEGUN
from goldcage_workers.attempts.lease import Stopped
from goldcage_workers.attempts.stages import Stages
from goldcage_workers.attempts.stalls import Stalls
from goldcage_workers.sessions.handover import StepState
from goldcage_workers.sessions.live_session import LiveSession
from goldcage_workers.sessions.pacing import Pacing
from goldcage_workers.sessions.saver import OnSave, save

log = logging.getLogger(__name__)

STORE_PATIENCE = 10.0
"""Seconds that a session stands frozen for a store that does not answer, before it is served on."""
FIRST_REST = {"move": 1.0, "idle": 10.0, "deadline": 10.0}
LONGEST_REST = {"move": 30.0, "idle": 600.0, "deadline": 600.0}
"""Seconds between the tries at a save that fails. They double from the first."""
SLOW_SAVE = 5.0
"""Seconds after which a save no longer keeps another waiting."""

Cause = Literal["idle", "deadline", "move"]


class _StepEnded(Exception):
    """The step ended after the layers were made, so they may lack some of its files."""


class Leaving:
    """Saves sessions and gives them back to the ledger, several at once."""

    def __init__(
        self, ledger: Ledger, policy: PolicyFile, on_save: OnSave, stalls: Stalls, processors: int
    ) -> None:
        self._ledger, self._policy, self._on_save = ledger, policy, on_save
        self._stalls = stalls
        self.draining = False
        self.short_of_time = False
        """Whether the drain is near its end, so that a session must go with what it can."""
        # More would only share the processors, and leave every save unfinished at a deadline.
        self._pacing = Pacing(max(4, processors), SLOW_SAVE)

    def attend(self, session: LiveSession, stages: Stages) -> None:
        """Has the session leave when that is due, and returns once it has left or is over."""
        failures, next_try = defaultdict[Cause, int](int), defaultdict[Cause, float](float)
        no_memory, hurried = None, False
        while not (session.over.is_set() or session.why_over):
            session.due.clear()
            cause: Cause | None = "move" if self.draining else session.lease.pause_for
            if self.short_of_time and not hurried:
                hurried, next_try["move"] = True, 0
            if not cause or time.monotonic() < next_try[cause]:
                session.due.wait(1)
                continue
            try:
                self._leave(session, cause, stages, no_memory if hurried else None)
            except Stopped:
                return
            except Exception as error:
                if session.why_over and not session.left:  # Its end is reported, with the cause.
                    return
                facts = {"session": session.id, "cause": str(error)}
                unforeseen = not isinstance(error, GoldcageError)
                log.warning("a session could not be saved", extra=facts, exc_info=unforeseen)
                rest = min(FIRST_REST[cause] * 2 ** min(failures[cause], 10), LONGEST_REST[cause])
                session.stays = hurried
                if hurried and isinstance(error, Unavailable):  # The drain waits out an outage.
                    session.stays, rest = False, FIRST_REST[cause]
                elif (
                    cause == "move" and not no_memory and (why := _why_files_alone(session, error))
                ):
                    no_memory = f"its memory could not be saved: {why}"
                    session.stays, rest = False, 0 if hurried else rest
                failures[cause] += 1
                next_try[cause] = time.monotonic() + rest

    def _leave(
        self, session: LiveSession, cause: Cause, stages: Stages, no_memory: str | None
    ) -> None:
        handover = session.handover
        session.lease.pause_for = None

        def carries() -> bool:
            # With only its files saved the step is lost, so it gets all the time that there is.
            return session.runtime.checkpoints or self.short_of_time

        try:
            while True:
                # The step may take hours, and may itself be waiting for a process to start.
                handover.shut(to_processes=cause != "move")
                in_use = cause == "idle" and session.in_use
                if cause != "move" and (in_use or handover.step != "none"):
                    return
                step = handover.wait_for_step(carries)
                with self._pacing.place(), suppress(_StepEnded):
                    handover.shut(to_processes=True)
                    if not session.why_over:
                        self._save_and_release(session, cause, stages, no_memory, step)
                    return
        finally:
            handover.open()

    def _save_and_release(
        self,
        session: LiveSession,
        cause: Cause,
        stages: Stages,
        no_memory: str | None,
        step: StepState,
    ) -> None:
        handover, claim = session.handover, session.lease.claim

        def check() -> None:
            if handover.step != step:
                raise _StepEnded

        allowance = self._policy.current().allowance(claim.job.tenant)
        released = False
        try:
            check()
            with patience(STORE_PATIENCE, session.lease.check, self._stalls.waiting):
                saved = save(
                    session,
                    cause,
                    allowance,
                    stages,
                    self._on_save,
                    no_memory=no_memory,
                    check=check,
                )
            handover.gather()
            with patience(ONCE_BEGUN, session.check_not_abandoned):
                record = self._ledger.sessions.release(
                    session.id,
                    claim.token,
                    saved=saved.record.id,
                    resume=cause == "move",
                    used=session.used(),
                )
            released = record.live
        finally:
            if session.left:
                session.has_left("moved" if cause == "move" else "paused", released=released)


def _why_files_alone(session: LiveSession, error: Exception) -> str | None:
    """Gives the cause of a failure after which it is best to save the session without memory."""
    # A durable one does better to go back to its last saved state, which has its memory.
    if session.durable or not isinstance(error, CheckpointError | Overloaded):
        return None
    return error.public_message or str(error)
