"""Chooses how `run` runs its action: as a plain job, or as a process in a short session.

A job is cheaper, needs no room for a session, and can be run again. So a process is used only for
what a job cannot have: a terminal, or input that is still coming or is too large to hold.
"""

from dataclasses import dataclass, replace

from goldcage_core.contract.action import Action
from goldcage_core.contract.options import MAX_FILE_BYTES
from goldcage_core.errors import GoldcageError, InvalidAction, QuotaExceeded
from goldcage_infra.cli.destination import Destination
from goldcage_infra.cli.running import Ended, as_job, as_process
from goldcage_infra.cli.standard_input import StandardInput

_ONLY_FOR_JOBS = ("retries", "key", "delay", "cpu_timeout")


@dataclass(frozen=True)
class Launch:
    """An action and its input. `wait` and `stream` ask for that whole, or as it comes."""

    action: Action
    stdin: StandardInput
    tty: bool
    stream: bool
    wait: bool
    live: bool

    def prepare(self) -> None:
        """Reads as much of the input as should come before the fleet is asked."""
        option = next((name for name in _ONLY_FOR_JOBS if getattr(self.action, name)), "")
        flag = f"--{option.replace('_', '-')}"
        if self.tty or self.stream:
            if option:
                other = "-t" if self.tty else "--stream"
                raise InvalidAction(f"{flag} cannot go with {other}; leave one of them out")
        elif option:
            self._read_whole(f"{flag} needs all of it first")
        elif self.wait:
            self.stdin.read_to_end()
        else:
            self.stdin.read_what_is_there()

    def run(self, to: Destination) -> Ended:
        if self.tty or not self.stdin.ended:
            try:
                if ended := self._in_a_session(to):
                    return ended
            except GoldcageError as refusal:
                # The plain class is how a worker of an earlier release is told of.
                only_of_sessions = type(refusal) in (InvalidAction, QuotaExceeded, GoldcageError)
                if self.tty or self.stream or self.stdin.sending or not only_of_sessions:
                    raise
                self._read_whole(f"it cannot be streamed ({refusal})")
        action = self.action
        if (data := self.stdin.whole(asked=self.wait)) is not None:
            action = action.model_copy(update={"stdin": data})
        return as_job(to.cage, action, live=self.live)

    def _read_whole(self, why: str) -> None:
        self.stdin.read_to_end(f", as {why}")
        if self.stdin.too_large:
            raise InvalidAction(
                f"standard input is larger than {MAX_FILE_BYTES >> 20} MiB, and {why}"
            )

    def _in_a_session(self, to: Destination) -> Ended | None:
        """Gives None if the input ended while it waited for a session, so that a job will do."""
        # Late, as it loads asyncio.
        from goldcage_infra.cli.short_session import in_its_session, short_session

        action = self.action
        # A process has no timeout by default, which suits only a person at a terminal.
        if not (self.tty and self.stdin.typed):
            action = action.model_copy(update={"timeout": action.timeout})
        with short_session(to, action, None if self.tty else self.stdin) as session:
            if not session:
                return None
            action = in_its_session(action)
            try:
                return as_process(session, action, self.stdin, tty=self.tty, live=self.live)
            except InvalidAction as error:
                if error.field != "timeout" or not error.ceiling or self.action.gives("timeout"):
                    raise
                lowered = {"timeout": error.ceiling}
            action = action.model_copy(update=lowered)
            result, whole = as_process(session, action, self.stdin, tty=self.tty, live=self.live)
            return Ended(
                replace(result, lowered_limits={**result.lowered_limits, **lowered}), whole
            )
