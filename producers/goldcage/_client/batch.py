"""Runs a `map`: streams actions in and results out, and holds only a window of job ids."""

import math
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from goldcage._backends.base import Backend, named
from goldcage._backends.calls import (
    END,
    LOOK_AGAIN,
    NOT_YET,
    OUTAGE_PAUSE,
    Call,
    Deadline,
    Pull,
    Sleep,
)
from goldcage._backends.leaving import tidy
from goldcage._backends.maps import Group, Item, Placed
from goldcage._backends.waiting import Ended, PoolNotice, timed_out
from goldcage_core.contract.action import Action
from goldcage_core.contract.batches import Delivery
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.result import Result, at_index
from goldcage_core.contract.status import Risk, Status
from goldcage_core.errors import (
    BatchChanged,
    InvalidAction,
    JobNotFound,
    Overloaded,
    Unavailable,
    WaitTimeout,
)

WINDOW = 256
DELIVERY_PAGE = 32
FLUSH_PAUSE = 1.0
"""Seconds between notes of deliveries that do not fill a page."""
STALLED = 6
"""Refusals in a row, some seconds' worth, after which the caller is told."""
PAGE = 16
"""Actions or results that share a round trip."""
LONGEST_STRIDE = 64
"""The same, while results come briskly and the fleet has a backlog."""
GATHER = 0.1
"""The most seconds that a result waits for others to be read with, when many are under way."""


@dataclass
class _Slot:
    """An action whose result is not yet delivered."""

    id: str
    risk: Risk
    ours: bool = False
    """Whether this map made the job. One found by its key is somebody else's to cancel."""
    brief: bool = False
    look_at: float = math.inf
    refusal: Result | None = None


class Batch:
    """One call of `map`, which a driver runs by its `steps`."""

    def __init__(
        self,
        backend: Backend[Any],
        *,
        wait: float | None,
        ordered: bool,
        name: str | None,
        share_kernel: bool,
        window: int,
        in_memory: bool,
    ) -> None:
        """Checks the options. `in_memory` says that asking for an action can never block."""
        if window < 1:
            raise InvalidAction(f"must be 1 or more, not {window}", field="window")
        self._backend, self._name = backend, None if name is None else named("name", name)
        self._group = Group(self._name, share_kernel)
        backend.check_group(self._group)
        self._deadline, self._notice = Deadline(wait), PoolNotice(wait is None)
        self._ordered, self._window = ordered, window
        # A named batch must stop at the first action that has changed, so it sends them singly.
        self._singly = not in_memory or name is not None
        self._stride = 0
        """How many results can be left to gather without the fleet's running short of work."""

        self._slots: dict[int, _Slot] = {}
        self._places: dict[str, list[int]] = {}
        self._changed: dict[int, None] = {}
        self._ahead: dict[str, Callable[[], Ended] | None] = {}
        self._delivered: list[Delivery] = []
        self._unsent: dict[int, Item] = {}
        self._count = 0
        self._end: Any = None
        self._submit_at = self._flush_at = 0.0
        self._pace = self._noted = 0.0
        """The usual seconds between deliveries, of late, and when the last one was."""
        self._refusals = 0
        self._blocked_by = ""

    def steps(self, inbox: Inbox) -> Call[Result]:
        self._inbox, self._listener = inbox, self._backend.listener
        self._deadline.restart()
        abandoned = True
        try:
            yield from self._loop()
        except WaitTimeout:
            abandoned = False
            raise
        finally:
            self._close(cancel=abandoned and not self._name)
        # What the iterable raised comes last, so that the results before it are not lost.
        if isinstance(self._end, Exception):
            raise self._end

    @property
    def _page(self) -> int:
        return 1 if self._singly else max(1, min(PAGE, self._window // PAGE), self._stride)

    def _loop(self) -> Call[Result]:
        while self._end is None or self._slots:
            if self._has_room():
                yield from self._pull()
            try:
                with self._backend.within(self._deadline):
                    submitted = self._submit()
                    found = self._take()
                    if not (found or submitted) and time.monotonic() >= self._flush_at:
                        self._flush(patience=0)
            except Unavailable as error:
                if not self._backend.reached:
                    raise
                yield from self._pause(OUTAGE_PAUSE, str(error))
                continue
            if found:
                result, delivery = found
                yield result
                # Noted only once the caller is back for more: one that failed or was killed
                # while it held this result gets it again when it resumes.
                self._note(delivery, result.timings.queued)
                self._deadline.restart()
            elif not submitted and self._slots and not self._has_room():
                yield from self._pause(self._time_to_look())

    def _pull(self) -> Call[Result]:
        for _ in range(self._page):
            item = yield Pull(self._patience)
            if item is NOT_YET:
                if self._slots and self._deadline.passed and not self._has_news():
                    yield from self._pause(0)
                return
            self._accept(item)
            if self._end is not None:
                break
        self._deadline.restart()  # The caller's own time is not waiting.

    def _patience(self) -> float:
        """How long the caller's next action may be waited for."""
        if not self._slots:
            return LOOK_AGAIN
        seconds = self._deadline.sleep(self._time_to_look()).seconds
        return 0 if self._has_news() else seconds

    def _has_news(self) -> bool:
        return next(iter(self._slots)) in self._changed if self._ordered else bool(self._changed)

    def _has_room(self) -> bool:
        return (
            self._end is None and not self._unsent and len(self._slots) + self._page <= self._window
        )

    def _accept(self, item: object) -> None:
        if item is END or isinstance(item, Exception):
            self._end = item
            return
        if not isinstance(item, Action):
            self._end = InvalidAction(f"item {self._count} is {type(item).__name__}, not an Action")
            return
        index, job_id = self._count, self._backend.new_id(self._group, self._count)
        self._count += 1
        # The job is listened for, and counted as ours, before its submit can be interrupted.
        self._slots[index] = _Slot(job_id, item.risk or self._backend.default_risk, ours=True)
        self._listen(index)
        self._unsent[index] = Item(job_id, index, item)

    def _submit(self) -> bool:
        """Sends the waiting actions, and says whether the fleet took them all."""
        if not self._unsent or time.monotonic() < self._submit_at:
            return False
        page, full = list(self._unsent.values()), None
        answers = self._backend.submit_page(self._group, page)
        for item, answer in zip(page, answers, strict=True):
            index, action = item.index, item.action
            if isinstance(answer, Overloaded):
                full = answer
                continue
            if isinstance(answer, BatchChanged):
                raise answer
            del self._unsent[index]
            if isinstance(answer, Placed):
                self._receive(index, action, answer)
            else:
                self._refuse(index, action, answer)
        self._refusals = self._refusals + 1 if full else 0
        if full:
            pause = min(0.05 * 2 ** min(self._refusals, 10), 2 * full.retry_after)
            self._submit_at = time.monotonic() + pause * random.uniform(0.5, 1)
            self._blocked_by = str(full)
            if self._refusals >= STALLED and len(self._slots) == len(self._unsent):
                self._notice.say("full", f"the batch waits: {full}")
        return not full

    def _receive(self, index: int, action: Action, receipt: Placed) -> None:
        slot = self._slots[index]
        slot.risk = receipt.risk
        slot.brief = not action.key and "keep" not in action.model_fields_set
        slot.look_at = time.monotonic() + action.delay + (action.queue_timeout or LOOK_AGAIN)
        self._notice.give(receipt.no_pool)
        if not receipt.id:
            self._untrack(index)
        elif not receipt.created:
            self._stop_listening(index)
            slot.id, slot.ours = receipt.id, False
            self._listen(index)
            self._changed[index] = None

    def _refuse(self, index: int, action: Action, error: Exception) -> None:
        slot = self._slots[index]
        slot.refusal = _stand_in(slot, Status.DENIED, error, action)
        self._changed[index] = None

    def _take(self) -> tuple[Result, Delivery] | None:
        """The next result that may be delivered, if there is one."""
        for job_id in self._inbox.take():
            self._changed.update(dict.fromkeys(self._places.get(job_id, ())))
        while self._changed:
            index = next(iter(self._slots if self._ordered else self._changed))
            if index not in self._changed:
                return None
            slot = self._slots[index]
            found = self._read(index, slot)
            del self._changed[index]
            if found:
                self._untrack(index)
                brief = slot.brief and found.complete
                return at_index(found.result, index), Delivery(id=slot.id, index=index, brief=brief)
        return None

    def _read(self, index: int, slot: _Slot) -> Ended | None:
        if index in self._unsent:
            return None
        if slot.refusal:
            return Ended(slot.refusal)
        try:
            if fetched := self._read_ahead(slot.id):
                return fetched()
            found = self._backend.look(slot.id)
        except JobNotFound as error:
            return Ended(_stand_in(slot, Status.LOST, error))
        if isinstance(found, Ended):
            return found
        self._notice.give(found.no_pool)
        slot.look_at = time.monotonic() + found.look_in
        return None

    def _read_ahead(self, job_id: str) -> Callable[[], Ended] | None:
        """The job's result, if it came in one round trip with others that wait to be read."""
        if not self._ahead and len(self._changed) > 1:
            near = islice(self._slots if self._ordered else self._changed, max(PAGE, self._stride))
            ids = [self._slots[index].id for index in near if index in self._changed]
            self._ahead = dict.fromkeys(ids) | self._backend.read_ahead(ids)
        return self._ahead.pop(job_id, None)

    def _time_to_look(self) -> float:
        """Marks the slots that are due a look, and says how long until more is due."""
        now = time.monotonic()
        times = [self._submit_at] if self._unsent else []
        for index, slot in self._slots.items():
            times.append(slot.look_at)
            if slot.look_at <= now:
                self._changed[index] = None
            if self._ordered:
                break
        return min(times) - now

    def _pause(self, seconds: float, reason: str = "") -> Call[Result]:
        if not self._deadline.passed:
            yield Sleep(self._deadline.sleep(seconds).seconds, self._gather())
            return
        first = next(iter(self._slots), None)
        if first is None or first in self._unsent:
            reason = reason or self._blocked_by
            raise WaitTimeout(
                f"no job was accepted in time: {reason}", waited=self._deadline.wait, reason=reason
            )
        job_id = self._slots[first].id
        if not reason:
            try:
                with self._backend.within(self._deadline):
                    found = self._backend.look(job_id)
            except Unavailable as error:
                raise timed_out(job_id, self._deadline, str(error)) from None
            if isinstance(found, Ended):  # It ended just now, and its wake-up is on the way.
                self._inbox.put(job_id)
                return
            reason = found.reason
        raise timed_out(job_id, self._deadline, reason)

    def _gather(self) -> float:
        """Long enough for a few more results, yet too few to leave the fleet short of work."""
        if len(self._slots) < 4 * PAGE or self._pace > GATHER:
            return 0
        return min(GATHER, self._pace * max(len(self._slots) / 32, self._stride))

    def _untrack(self, index: int) -> None:
        self._stop_listening(index)
        self._changed.pop(index, None)
        del self._slots[index]

    def _listen(self, index: int) -> None:
        job_id = self._slots[index].id
        self._places.setdefault(job_id, []).append(index)
        self._listener.add(job_id, self._inbox)

    def _stop_listening(self, index: int) -> None:
        job_id = self._slots[index].id
        self._places[job_id].remove(index)
        if not self._places[job_id]:
            del self._places[job_id]
            self._ahead.pop(job_id, None)
            self._listener.remove(job_id, self._inbox)

    def _note(self, delivery: Delivery, queued: float) -> None:
        now = time.monotonic()
        self._pace += (now - (self._noted or now) - self._pace) / LONGEST_STRIDE
        self._noted = now
        # So many ended while this job waited for a worker. A third of them can be spared.
        spare = min(queued / 3, GATHER) / self._pace if self._pace else 0
        self._stride = int(min(spare, len(self._slots) / 3, self._window / 4, LONGEST_STRIDE))
        self._delivered.append(delivery)
        if self._name or len(self._delivered) >= max(DELIVERY_PAGE, self._stride):
            with suppress(Unavailable), self._backend.within(self._deadline):
                self._flush(patience=0)

    def _flush(self, patience: float | None) -> None:
        if self._delivered:
            self._backend.deliver(self._name, self._delivered, patience)
            self._delivered, self._flush_at = [], time.monotonic() + FLUSH_PAUSE

    def _close(self, cancel: bool) -> None:
        unfinished = [slot.id for slot in self._slots.values() if slot.ours]
        for index in list(self._slots):
            self._untrack(index)

        def finish() -> None:
            self._flush(patience=None)
            if cancel:
                self._backend.cancel_all(unfinished)

        tidy(finish)


def _stand_in(
    slot: _Slot, status: Status, error: Exception, action: Action | None = None
) -> Result:
    """The result of an action that has no job, so that one such does not end the batch."""
    return Result(
        job_id="" if action else slot.id,
        status=status,
        error=str(error),
        risk=slot.risk,
        key=action.key if action else None,
        labels=action.labels if action else {},
    )
