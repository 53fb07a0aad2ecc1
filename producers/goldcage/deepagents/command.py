"""Runs one of an agent's commands as a process of its session."""

import threading
from concurrent.futures import CancelledError
from contextlib import suppress

from deepagents.backends.protocol import ExecuteResponse
from tenacity import Retrying

from goldcage import Action, GoldcageError, InvalidAction, Process, Session
from goldcage.adapter_tools import WHILE_FULL, Limits, as_from_a_shell, lowered, own_result
from goldcage_core.contract.options import DAY, MIB

MAX_OUTPUT = 3 * MIB
"""The most that all of a session's processes can have at once."""


class Command:
    """One thread runs it, and another may abandon it."""

    def __init__(self, session: Session, script: str, timeout: float) -> None:
        self._session = session
        self._script = f"exec 2>&1; {script}"  # One stream keeps the order of the two.
        self._timeout = min(timeout or DAY, DAY)
        self._process: Process | None = None
        self._abandoned = threading.Event()

    def run(self) -> ExecuteResponse:
        try:
            self._process = self._started({"timeout": self._timeout, "max_output": MAX_OUTPUT})
        except InvalidAction as refusal:  # As by a rule. The model may try something else.
            return ExecuteResponse(f"{refusal}\n", 126)
        try:
            self._check_wanted()
            result = Retrying(**WHILE_FULL)(self._process.result)
        except BaseException:
            self.abandon()
            raise
        state = self._session.state() if result.error else None
        code, stdout, stderr = as_from_a_shell(own_result(result, state))
        gap = "\n" if stdout and stderr and not stdout.endswith("\n") else ""
        return ExecuteResponse(stdout + gap + stderr, code, result.truncated)

    def abandon(self) -> None:
        self._abandoned.set()
        if self._process:
            with suppress(GoldcageError):  # Its timeout ends it all the same.
                self._process.cancel()

    def _started(self, limits: Limits) -> Process:
        try:
            return Retrying(**WHILE_FULL)(self._start, limits)
        except InvalidAction as refusal:
            if refusal.job_id:
                return self._session.process(refusal.job_id)  # Its result says whose fault it was.
            return self._started(lowered(limits, refusal))

    def _start(self, limits: Limits) -> Process:
        self._check_wanted()
        return self._session.start(Action.shell(self._script, stdin=b"", **limits))

    def _check_wanted(self) -> None:
        if self._abandoned.is_set():
            raise CancelledError
