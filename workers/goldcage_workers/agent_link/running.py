"""A session's running commands: those that a thread follows, and those that await adoption."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from goldcage_workers.agent_link.carrying import CarriedCommand, FrozenState
from goldcage_workers.agent_link.channel import Channel
from goldcage_workers.agent_link.execution import Execution
from goldcage_workers.agent_link.link import Link, Mailbox
from goldcage_workers.agent_link.sandbox import CheckpointError
from goldcage_workers.guest import protocol

SETTLE_SECONDS = 30.0
_LOOK = 0.002


class Running:
    """Knows each command from its load to its last file, and can describe them all."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._followed: dict[Execution, int] = {}
        self._lock = threading.Lock()
        self.carried: dict[str, CarriedCommand] = {}
        """By key, those that nobody has adopted yet."""
        self.finished = 0
        """How many have come to an end."""

    def expect(self, state: FrozenState) -> None:
        """Makes room for what a restored sandbox's commands send. Call it before THAW."""
        link = self._link
        link.last_id = state.last_id
        for command in state.commands:
            link.mailboxes.setdefault(command.number, Mailbox(link.lock))
            self.carried[command.key] = command

    def confirm(self, numbers: bytes) -> None:
        """Takes the agent's list of what still runs. Call it with the link's lock."""
        running = {int.from_bytes(numbers[at : at + 4], "big") for at in range(0, len(numbers), 4)}
        for key, command in list(self.carried.items()):
            if command.number in running or protocol.EXIT in dict(command.frames):
                self._link.put_back(command.number, command.frames)
            else:
                del self.carried[key]
                if not command.is_step:
                    self._link.forget(command.number)

    def disown(self, key: str) -> CarriedCommand | None:
        """Gives a carried command a key that no job and no other command has."""
        with self._lock:
            if command := self.carried.get(key):
                command = command.model_copy(update={"key": f"unheard {command.number}"})
                self.carried[command.key] = command
                if key != command.key:
                    del self.carried[key]
            return command

    def carried_step(self) -> CarriedCommand | None:
        return next((each for each in list(self.carried.values()) if each.is_step), None)

    @contextmanager
    def channel(self, process: CarriedCommand) -> Iterator[Channel]:
        """Opens a carried process's channel. Its frames are kept unless the block adopts it."""
        try:
            yield Channel(self._link, process.number)
        finally:
            if process.key not in self.carried:
                with self._link.lock:
                    self._link.forget(process.number)

    @contextmanager
    def following(self, execution: Execution, number: int) -> Iterator[None]:
        with self._lock:
            self._followed[execution] = number
        try:
            yield
        finally:
            with self._lock:
                del self._followed[execution]
                self.finished += execution.started
                if execution.carried and execution.started:
                    self.carried.pop(execution.carried.key, None)

    def is_collecting(self) -> bool:
        """Says whether a command has ended, and has yet to hand over its files."""
        with self._lock:
            return any(each.exit_code is not None for each in self._followed)

    def settle(self) -> bool:
        """Waits until all that a frozen agent sent is dealt with. False if a command has ended."""
        deadline = time.monotonic() + SETTLE_SECONDS
        while not self.is_collecting():
            with self._lock, self._link.lock:
                started = (number for each, number in self._followed.items() if each.started)
                if all(map(self._link.is_awaited, started)):
                    return True
            if time.monotonic() > deadline:
                raise CheckpointError("a command's output could not be passed on")
            time.sleep(_LOOK)
        return False

    def await_collections(self) -> None:
        while self.is_collecting():  # Each has deadlines of its own.
            time.sleep(_LOOK)

    def commands(self, *, with_output: bool) -> list[CarriedCommand]:
        """Describes those that run. The agent must be frozen."""
        with self._lock:
            followed = [each for each in self._followed if each.started]
            adopted = {each.carried.key for each in followed if each.carried}
            waiting = [each for key, each in self.carried.items() if key not in adopted]
        running = (each for each in followed if each.exit_code is None)
        return [
            *(each.state(with_output=with_output) for each in running),
            *map(self._now, waiting),
        ]

    def _now(self, command: CarriedCommand) -> CarriedCommand:
        with self._link.lock:
            frames = list(self._link.mailboxes[command.number].frames)
        # A restored agent renews all credit.
        kept = [each for each in frames if each[0] != protocol.CREDIT]
        return command.model_copy(update={"frames": kept})
