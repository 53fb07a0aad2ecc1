"""Sandboxes that wait ready, so that starting and destroying them is off the caller's path.

A warm sandbox has never been used. A kept one has served a batch that shares a kernel, and
waits briefly for that batch's next action, and for no other. Such a batch starts sandboxes of
its own, made to be cheap rather than quick, and leaves the warm ones to callers who wait.
Copies of a snapshot wait as warm sandboxes do, restored and not yet thawed.

In a backlog nothing is warmed, as no processor is free to work ahead. Each job then starts a
sandbox of its own, in the cheapest way that its runtime has. So does a batch's job that finds
the processors full, as a cheap sandbox then serves it better than a warm one.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from goldcage_core.ledger.snapshots.records import SnapshotRecord
from goldcage_workers.agent_link.sandbox import Sandbox, SandboxStartError, Shape
from goldcage_workers.pools.copies import Copies, Copy
from goldcage_workers.pools.demand import Demand, Model, described
from goldcage_workers.pools.entries import Entry, Kind
from goldcage_workers.pools.load import Load
from goldcage_workers.runtimes.base import Runtime
from goldcage_workers.runtimes.host.own_cgroup import cores

log = logging.getLogger(__name__)

_REFILL_DELAY = 0.08
_COPY_REFILL_DELAY = 0.4
"""A restore takes more of the host than a start, and actions that want one are seldom tiny."""
_FAILURE_DELAY = 10.0
_CLOSE_PATIENCE = 5.0


class WarmPool:
    """Keeps up to `size` warm sandboxes, within `budget_mb` of memory. Safe for many threads.

    `processors` are those that it can count on, if not all of the host's.
    """

    def __init__(
        self,
        runtime: Runtime,
        *,
        size: int,
        budget_mb: int,
        copies: Copies | None = None,
        processors: int | None = None,
    ) -> None:
        self._runtime, self._copies = runtime, copies
        self._budget = budget_mb << 20
        self._processors = processors or cores()
        self._demand, self._load = Demand(size), Load(self._processors)
        self._changed = threading.Condition()
        self._idle: list[Entry] = []
        self._lent: dict[str, Entry] = {}
        self._coming: Counter[Kind] = Counter()
        self._awaited: Counter[Kind] = Counter()
        self._typical_bytes: dict[Model, int] = {}
        self._destroying = self._restoring = self._asking = 0
        self._refill_at = 0.0
        self._closed = False
        _in_background(self._tend)
        if copies:
            _in_background(partial(copies.watch, self._wanted_copies, self._forget))

    def take(
        self, shape: Shape, share: str | None = None, *, one_shot: bool = False, batch: bool = False
    ) -> Sandbox:
        """Returns a ready sandbox, or else a new one. Raises `SandboxStartError`.

        With `one_shot` it is for a single action, so in a backlog it is started cheaply. With
        `batch` too, it matters less how soon the action begins.
        """
        share = share if self._runtime.shares_kernel else None
        if share is not None:
            shape = replace(shape, shared=True)
            with self._changed:
                kept = self._claim((shape, share))
            entry = kept or Entry(self._runtime.start(shape), shape)
        else:
            full = batch and self._runtime.has_cheap(shape) and self._load.is_full()
            entry = self._unused(shape, one_shot, full)
        if entry.sandbox.warm:
            entry.sandbox.resume()
        entry.sandbox.reset_usage()
        if share is not None:
            entry.share, entry.turns = share, entry.turns + 1
            entry.first_bytes = entry.first_bytes or entry.sandbox.resident_bytes()
            with self._changed:
                self._lent[entry.sandbox.id] = entry
        if one_shot:
            self._load.add(entry.sandbox)
        return entry.sandbox

    def take_copy(self, record: SnapshotRecord, shape: Shape) -> Sandbox | None:
        """Returns a restored copy of the snapshot: one that is ready, or else a new one.

        Its agent is still frozen. None means that the memory image is of no use here.
        """
        if not self._copies:
            return None
        copy = Copy(record.id, shape, record)
        with self._changed:
            if entry := self._claim((copy, None)):
                self._note_demand(copy)
        sandbox = entry.sandbox if entry else self._restore_now(self._copies, copy)
        if sandbox:
            if entry:
                sandbox.resume()
            sandbox.reset_usage()
        return sandbox

    def give_back(self, sandbox: Sandbox, *, reusable: bool) -> None:
        """Takes back a sandbox to destroy or keep, without waiting.

        Only a sandbox that was taken with `share` can be kept.
        """
        self._load.remove(sandbox)
        with self._changed:
            entry = self._lent.pop(sandbox.id, None)
            if entry and reusable and entry.may_be_kept:
                self._make_ready(entry.kind, lambda: self._cleared(entry))
            else:
                self._destroy(sandbox)

    def dispose(self, sandbox: Sandbox, destroy: Callable[[], None]) -> None:
        """Has `destroy` end a sandbox, with all that is tied to it, and does not wait."""
        with self._changed:
            self._destroy(sandbox, destroy)

    def warm(self, shape: Shape) -> None:
        """Names the shape to keep ready while no other is in demand."""
        with self._changed:
            self._demand.usual = shape
            self._changed.notify_all()

    def idle(self) -> int:
        with self._changed:
            return len(self._idle)

    def shapes(self) -> list[dict[str, Any]]:
        """Lists each shape that is wanted or waiting warm, and how many are ready."""
        with self._changed:
            ready = Counter(entry.shape for entry in self._idle if entry.share is None)
            shapes = self._demand.wanted(time.monotonic()) | ready
        return [described(shape) | {"ready": ready[shape]} for shape in shapes]

    def close(self) -> None:
        """Destroys the waiting sandboxes.

        A start that is slow to finish is left for the runtime's own `close` to end.
        """
        if self._copies:
            self._copies.close()
        with self._changed:
            self._closed = True
            while self._idle:
                self._destroy(self._idle.pop().sandbox)
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._coming.total(), _CLOSE_PATIENCE)
            self._changed.wait_for(lambda: not self._destroying)

    def _unused(self, shape: Shape, one_shot: bool, full: bool) -> Entry:
        try:
            with self._changed:
                self._asking += 1
                if not full and (entry := self._claim((shape, None))):
                    self._note_demand(shape)
                    return entry
                now = time.monotonic()
                if self._asking > self._processors:
                    self._demand.crowded(now)
                backlog = now < self._demand.backlog_ends
            if full or (backlog and one_shot):
                sandbox = self._runtime.start_cheaply(shape)
            else:
                sandbox = self._runtime.start(shape)
        finally:
            with self._changed:
                self._asking -= 1
        self._note_demand(shape)  # Only now, so that a shape that cannot start displaces none.
        return Entry(sandbox, shape)

    def _restore_now(self, copies: Copies, copy: Copy) -> Sandbox | None:
        with self._changed:
            self._restoring += 1
        try:
            sandbox = copies.restore(copy)
            # One that could never wait would only take the places of those that can.
            if sandbox and (held := sandbox.resident_bytes()) < self._budget:
                with self._changed:
                    self._typical_bytes[copy] = max(self._typical_bytes.get(copy, 0), held)
                    self._note_demand(copy)
            return sandbox
        except SandboxStartError as error:  # The caller decides what becomes of the snapshot.
            log.warning("a copy could not be restored", extra={"cause": str(error)})
            return None
        finally:
            with self._changed:
                self._restoring -= 1
                self._refill_at = max(self._refill_at, time.monotonic() + _REFILL_DELAY)
                self._changed.notify_all()

    def _wanted_copies(self) -> list[Copy]:
        with self._changed:
            wanted = self._demand.wanted(time.monotonic())
        return [each for each in wanted if isinstance(each, Copy)]

    def _forget(self, model: Model) -> None:
        with self._changed:
            self._demand.forget(model)
            self._changed.notify_all()

    def _note_demand(self, shape: Model) -> None:
        with self._changed:
            now = time.monotonic()
            self._demand.record(shape, now)
            if self._idle and now >= self._refill_at:
                # A short action is over before the next start competes with it.
                spare = isinstance(shape, Copy) and any(e.shape == shape for e in self._idle)
                self._refill_at = now + (_COPY_REFILL_DELAY if spare else _REFILL_DELAY)
            self._changed.notify_all()

    def _claim(self, kind: Kind) -> Entry | None:
        """Waits for one that is on its way, unless another caller already does."""
        while not self._closed:
            for entry in [entry for entry in self._idle if entry.kind == kind]:
                self._idle.remove(entry)
                if entry.sound():
                    entry.sandbox.warm = True
                    return entry
                self._destroy(entry.sandbox)
            if self._coming[kind] <= self._awaited[kind]:
                return None
            self._awaited += Counter([kind])
            self._changed.wait()
            self._awaited -= Counter([kind])
        raise SandboxStartError("the worker is stopping")

    def _tend(self) -> None:
        with self._changed:
            while not self._closed:
                now = time.monotonic()
                wanted = self._demand.wanted(now)
                self._retire(wanted, now)
                refill_at = max(self._refill_at, self._demand.backlog_ends)
                if now >= refill_at:
                    self._refill(wanted)
                times = [refill_at, self._demand.next_change() or 0]
                times = [at for at in times + [e.expires for e in self._idle] if at > now]
                self._changed.wait(min(times) - now if times else None)

    def _retire(self, wanted: Counter[Model], now: float) -> None:
        places, room = wanted.copy(), self._budget
        # Kept sandboxes come first: they are sure to be wanted, and soon.
        for entry in sorted(self._idle, key=lambda entry: entry.share is None):
            if self._awaited[entry.kind]:
                continue
            has_place = entry.share is not None or places[entry.shape] > 0
            if has_place and entry.held_bytes <= room and now < entry.expires:
                places[entry.shape] -= entry.share is None
                room -= entry.held_bytes
            else:
                self._idle.remove(entry)
                self._destroy(entry.sandbox)

    def _refill(self, wanted: Counter[Model]) -> None:
        held = sum(entry.held_bytes for entry in self._idle)
        self._typical_bytes = {shape: self._typical_bytes.get(shape, 0) for shape in wanted}
        for shape, count in wanted.items():
            # A burst, such as a fork, is better served by all the processors than by a head start.
            if isinstance(shape, Copy) and self._restoring:
                continue
            kind, typical = (shape, None), self._typical_bytes[shape]
            count -= sum(entry.kind == kind for entry in self._idle) + self._coming[kind]
            for _ in range(count):
                starts = sum(n for (_, share), n in self._coming.items() if share is None)
                # Until one has been measured, nobody knows how many will fit.
                most = self._processors if typical else 1
                if starts >= most or held + (starts + 1) * typical >= self._budget:
                    break
                self._make_ready(kind, partial(self._started, shape))

    def _make_ready(self, kind: Kind, work: Callable[[], Entry | None]) -> None:
        def run() -> None:
            entry = None
            try:
                entry = work()
            finally:
                with self._changed:
                    self._coming -= Counter([kind])
                    if entry and self._closed:
                        self._destroy(entry.sandbox)
                    elif entry:
                        self._idle.append(entry)
                    self._changed.notify_all()

        self._coming[kind] += 1
        _in_background(run)

    def _started(self, shape: Model) -> Entry | None:
        sandbox, began = None, time.monotonic()
        try:
            if isinstance(shape, Shape):
                sandbox = self._runtime.start(shape)
            elif self._copies and not self._copies.gone(shape):
                sandbox = self._copies.restore(shape)
            if not sandbox:
                self._forget(shape)
                return None
            (entry := Entry(sandbox, shape)).warm()
        except Exception as error:
            with self._changed:
                if not self._closed:
                    log.warning("a sandbox could not be warmed", extra={"cause": str(error)})
                if isinstance(shape, Copy):  # One tenant's snapshot holds up no other sandbox.
                    self._forget(shape)
                else:
                    self._refill_at = time.monotonic() + _FAILURE_DELAY
                if sandbox:
                    self._destroy(sandbox)
            return None
        with self._changed:
            # The largest, so that the pool never starts one only to find that it does not fit.
            self._typical_bytes[shape] = max(self._typical_bytes.get(shape, 0), entry.held_bytes)
            delay = _COPY_REFILL_DELAY if isinstance(shape, Copy) else _REFILL_DELAY
            self._demand.replaced(shape, delay + time.monotonic() - began)
        return entry

    def _cleared(self, entry: Entry) -> Entry | None:
        if entry.clear():
            return entry
        with self._changed:
            self._destroy(entry.sandbox)
        return None

    def _destroy(self, sandbox: Sandbox, destroy: Callable[[], None] | None = None) -> None:
        def run() -> None:
            try:
                (destroy or sandbox.destroy)()
            except Exception:
                log.exception("a sandbox could not be destroyed", extra={"sandbox": sandbox.id})
            finally:
                with self._changed:
                    self._destroying -= 1
                    self._changed.notify_all()

        self._destroying += 1
        _in_background(run)


def _in_background(work: Callable[[], None]) -> None:
    threading.Thread(target=work, name="goldcage-pool", daemon=True).start()
