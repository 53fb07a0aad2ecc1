"""A few long requests that wake any number of waiters, each for its own jobs."""

import threading
import time
from itertools import islice

from goldcage._backends.calls import OUTAGE_PAUSE
from goldcage._backends.http.link import Link
from goldcage_core.contract.inbox import Inbox
from goldcage_core.errors import Unavailable

PAGE = 1000
"""Jobs in one request."""
LONG, BRIEF = 20.0, 0.1
"""Seconds that a request waits. No job can join one that is under way, so the last is brief."""
THREADS = 4


class Watcher:
    """Wakes waiters when their jobs end, by long requests to the gateway.

    The requests hold no state, so one that is cut, or outlives its gateway, is sent again.
    """

    def __init__(self, link: Link) -> None:
        self.closed = False
        self._link = link
        self._changed = threading.Condition()
        self._inboxes: dict[str, set[Inbox]] = {}
        self._due: dict[str, None] = {}
        self._asked: set[str] = set()
        self._threads = self._busy = self._long_ones = 0
        self._long = LONG

    def add(self, job_id: str, inbox: Inbox) -> None:
        with self._changed:
            self._inboxes.setdefault(job_id, set()).add(inbox)

    def remove(self, job_id: str, inbox: Inbox) -> None:
        with self._changed:
            inboxes = self._inboxes.get(job_id, set())
            inboxes.discard(inbox)
            if not inboxes:
                self._inboxes.pop(job_id, None)
                self._due.pop(job_id, None)

    def watch(self, *job_ids: str) -> None:
        """Wakes each job's inboxes once, when it has ended. The jobs must exist by now."""
        with self._changed:
            self._due.update((each, None) for each in job_ids if each not in self._asked)
            if self._busy == self._threads < THREADS:
                self._threads += 1
                threading.Thread(target=self._run, name="goldcage", daemon=True).start()
            self._changed.notify()

    def abandon(self) -> None:
        """Has the threads end in their own time. Safe in a finalizer, as it waits for nothing."""
        self.closed = True

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._wake(list(self._inboxes))
            self._changed.notify_all()

    def _run(self) -> None:
        with self._changed:
            while not self.closed and (self._due or self._changed.wait_for(self._wanted, LONG)):
                self._serve([each for each in self._take() if each in self._inboxes])
            self._threads -= 1

    def _wanted(self) -> bool:
        return self.closed or bool(self._due)

    def _take(self) -> list[str]:
        page = list(islice(self._due, PAGE))
        for job_id in page:
            del self._due[job_id]
        return page

    def _serve(self, page: list[str]) -> None:
        """Called with the lock, which it lets go of while it asks."""
        if self.closed or not page:
            return
        long = self._long_ones < THREADS - 1
        self._asked.update(page)
        self._busy, self._long_ones = self._busy + 1, self._long_ones + long
        if self._due:
            self.watch()
        self._changed.release()
        try:
            ended = self._ask(page, self._long if long else BRIEF)
        finally:
            self._changed.acquire()
        self._busy, self._long_ones = self._busy - 1, self._long_ones - long
        self._asked.difference_update(page)
        self._due.update(dict.fromkeys(set(page).difference(ended)))
        self._wake(ended)

    def _ask(self, page: list[str], wait: float) -> list[str]:
        began, body = time.monotonic(), {"ids": page, "until": "any", "results": False}
        try:
            answer = self._link.once(
                "POST", f"/v1/batches/results?wait={wait:g}", json=body, silence=wait + 10
            )
            ended = [*(each["id"] for each in answer["finished"]), *answer["missing"]]
        except Unavailable:
            ended = []
            if time.monotonic() - began > 1:  # Perhaps a proxy allows less.
                self._long = max(1, self._long / 2)
                return ended
        except Exception:
            ended = page  # Waiters look for themselves, and so learn the cause.
        else:
            if wait > BRIEF and not ended and self._long < LONG:
                self._long += 0.5
            return ended
        time.sleep(OUTAGE_PAUSE)
        return ended

    def _wake(self, job_ids: list[str]) -> None:
        for job_id in job_ids:
            for inbox in self._inboxes.get(job_id, ()):
                inbox.put(job_id)
