"""The backend for whoever may reach Redis: it decides policy and writes the ledger."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, Self

from goldcage._backends.base import Backend, named
from goldcage._backends.calls import LOOK_AGAIN, OUTAGE_PAUSE, Call, Deadline, Sleep, Waits
from goldcage._backends.maps import Group, Item, Placed
from goldcage._backends.waiting import Ended, PoolNotice, Waiting
from goldcage_core.config.settings import Settings
from goldcage_core.contract.action import Action, an_action
from goldcage_core.contract.batches import Batch, Delivery
from goldcage_core.contract.build_jobs import Build
from goldcage_core.contract.ids import new_id, not_found
from goldcage_core.contract.images import ImageInfo
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.job_summary import JobSummary
from goldcage_core.contract.result import Cut, LogChunk, Result
from goldcage_core.contract.snapshots import Snapshot
from goldcage_core.contract.status import Risk, Status
from goldcage_core.errors import ConfigError, GoldcageError, InvalidAction, Unavailable
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.content.log_cursor import START, LogCursor, LogPosition
from goldcage_core.ledger.jobs.intake import Receipt
from goldcage_core.ledger.jobs.results import Recorded, Standing, unserved
from goldcage_core.ledger.jobs.states import read_states
from goldcage_core.ledger.jobs.submissions import Submission
from goldcage_core.ledger.jobs.summaries import summarize
from goldcage_core.ledger.redis.connection import CONNECTIONS
from goldcage_core.ledger.redis.listener import Listener
from goldcage_core.ledger.sessions.records import LOOK_AT_STEP
from goldcage_core.ledger.snapshots.binding import Binder
from goldcage_core.ledger.snapshots.records import Snapshots
from goldcage_core.patience import patience
from goldcage_core.policy import Decision, Policy, PolicyFile
from goldcage_core.policy.output_room import output_room

BRIEFLY = 0.03
"""Seconds of patience with an outage that only allow for replacing a stale connection."""
MANY = 64
GATHER = 0.0002
"""Seconds for each of many jobs that an ending waits for others, as each look costs as much."""
LONGEST_GATHER = 0.05


class LogUpdate(NamedTuple):
    """What one read of a job's log brought, which may be nothing."""

    chunks: Sequence[tuple[LogChunk, LogPosition]] = ()
    no_pool: str | None = None
    end: Status | None = None
    """The job's status, if this is the last update."""
    outage: Unavailable | None = None
    """Why the read failed. It will be tried again."""


def _look_in(standing: Standing) -> float:
    """With no reaper, a queue deadline or a session's lease passes silently until it is seen."""
    longest, left = LOOK_AT_STEP if standing.job.session else LOOK_AGAIN, standing.expires_in
    return longest if left is None else min(longest, left + 0.001)


def _ended(read: Callable[[], Recorded]) -> Ended:
    found = read()
    return Ended(found.result, found.complete)


class RedisBackend(Backend[Listener]):
    """One tenant's way to the ledger, for a client or for a gateway."""

    threads = CONNECTIONS

    def __init__(
        self, ledger: Ledger, policy: PolicyFile, tenant: str, listener: Listener | None = None
    ) -> None:
        self.ledger, self.tenant = ledger, tenant
        self._policy = policy
        self._lane = secrets.token_hex(4)
        super().__init__(listener)

    @classmethod
    def connect(cls, settings: Settings, tenant: str) -> Self:
        tenant, policy = named("tenant", tenant), PolicyFile(settings.policy)
        return cls(Ledger(settings), policy, tenant)

    @classmethod
    def borrowed(cls, ledger: Ledger, listener: Listener, policy: PolicyFile, tenant: str) -> Self:
        """Makes a backend on a gateway's own connections. It is cheap, and must not be closed."""
        return cls(ledger, policy, tenant, listener)

    @property
    def policy(self) -> Policy:
        return self._policy.current()

    @property
    def patience(self) -> float:
        return self.ledger.connection.settings.redis_patience

    @property
    def reached(self) -> bool:
        return self.ledger.connection.reached

    @property
    def default_risk(self) -> Risk:
        return self.policy.default_risk

    def _new_listener(self) -> Listener:
        return Listener(self.ledger.connection)

    def close(self) -> None:
        super().close()
        self.ledger.close()

    def decide(self, action: Action) -> tuple[Action, Decision]:
        """Decides an action that is being submitted, so a refusal goes to the audit log.

        It gives the action back with all that its snapshot fixes, if it names one.
        """
        action = an_action(action)
        with self.ledger.audit.judging(self.tenant):
            return self._binder().decide(action)

    def _binder(self) -> Binder:
        return Binder(Snapshots(self.ledger.connection), self.policy, self.tenant)

    def submission(self, lane: str, **details: Any) -> Submission:
        return Submission(id=new_id(), tenant=self.tenant, lane=lane, **details)

    def output_room(self, action: Action) -> int | None:
        return output_room(self.policy, action, self.tenant, action.source)

    def submit(self, action: Action, *, most_output: bool = False) -> str:
        action, decision = self.decide(action)
        room = self.output_room(action) if most_output else None
        submission = self.submission(self._lane, output_room=room)
        return self.ledger.submit(action, decision, submission).id or submission.id

    def run(self, action: Action, wait: float | None, inbox: Inbox) -> Call[Result]:
        deadline = Deadline(wait)
        with self.within(deadline):
            action, decision = self.decide(action)
        # Callers who wait have a lane of their own, so they never queue behind a backlog.
        submission = self.submission("waiting", channel=self.listener.channel)
        with (
            self.cancelled_if_left(submission.id, bool(action.key)),
            self.listening([submission.id], inbox),
        ):
            with self.within(deadline):
                receipt = self.ledger.submit(action, decision, submission)
            if receipt.created and receipt.pool and not action.queue_timeout:
                # The submit asked for a wake-up, so there is no need to look first.
                yield deadline.sleep()
            yield from self._await(receipt.id or submission.id, deadline, inbox)

    def state(self, job_id: str) -> Status:
        return self.ledger.results.stub(job_id).state

    def summary(self, job_id: str) -> JobSummary:
        return summarize(self.ledger.results.stub(job_id))

    def _look_for_pid(self, job_id: str, waited: float) -> tuple[JobSummary, float]:
        channel = self.listener.channel
        found = self.ledger.results.read(job_id, channel, BRIEFLY, whole=False, replicated=False)
        return summarize(found.job), LOOK_AT_STEP

    def cuts(self, job_id: str, inbox: Inbox) -> Waits[Mapping[str, Cut]]:
        """Leaves long output unread, which a gateway would otherwise hold for each follower."""
        found = yield from self.wait_for_job(job_id, Deadline(None), inbox, tenant=None)
        assert isinstance(found, Recorded)
        return found.result.cuts

    def jobs(self, session_id: str, status: Status, limit: int) -> list[JobSummary]:
        page = self.ledger.admin.page(
            session=session_id, status=status, tenant=self.tenant, limit=limit
        )
        return [summarize(each) for each in page.items]

    def look(self, job_id: str) -> Ended | Waiting:
        found = self.ledger.results.read(job_id, self.listener.channel, patience=0)
        if isinstance(found, Recorded):
            return Ended(found.result, found.complete)
        return Waiting(found.waiting_for(), found.no_pool, _look_in(found))

    def wait_for_job(
        self, job_id: str, deadline: Deadline, inbox: Inbox, *, tenant: str | None
    ) -> Waits[Recorded | Standing]:
        """Waits for a job, and returns its result, or where it stands at the deadline.

        Given a `tenant`, another's job is not found. Long output is left in the log.
        """
        channel = self.listener.channel if deadline.wait != 0 else None

        def look() -> tuple[Recorded | Standing, Sleep | None]:
            found = self.ledger.results.read(job_id, channel, BRIEFLY, whole=False)
            if tenant not in (None, found.job.tenant):
                raise not_found(job_id)
            return found, None if isinstance(found, Recorded) else Sleep(_look_in(found))

        return self._wait([job_id], look, deadline, inbox)

    def wait_for_states(
        self,
        job_ids: Sequence[str],
        deadline: Deadline,
        inbox: Inbox,
        *,
        tenant: str | None,
        any_one: bool = False,
    ) -> Waits[dict[str, Status]]:
        """Waits for all of many jobs, or for any one, and returns their states.

        A job that is gone, or is not `tenant`'s, counts as finished and is left out.
        """
        channel = self.listener.channel if deadline.left else None
        states: dict[str, Status] = {}
        unfinished, due = set(job_ids), set[str]()
        wanted, look_at_all = len(unfinished), Deadline(0)

        def look() -> tuple[dict[str, Status], Sleep | None]:
            nonlocal look_at_all
            everyone = look_at_all.passed or deadline.passed
            due.update(unfinished if everyone else unfinished.intersection(inbox.take()))
            with patience(BRIEFLY):  # An outage is waited out with no thread held.
                found = read_states(self.ledger.connection, list(due), tenant, channel, LOOK_AGAIN)
            if everyone:
                look_at_all = Deadline(found.look_in)
            states.update(found.of)
            for job_id in due.difference(found.of):
                states.pop(job_id, None)
            unfinished.difference_update(
                each for each in due if each not in states or states[each].final
            )
            due.clear()
            if not unfinished or (any_one and len(unfinished) < wanted):
                return states, None
            gather = min(GATHER * len(unfinished), LONGEST_GATHER) if len(unfinished) >= MANY else 0
            return states, Sleep(look_at_all.left, gather)

        return self._wait(job_ids if channel else (), look, deadline, inbox)

    def cancel(self, job_id: str) -> None:
        self.ledger.admin.cancel(job_id)

    def logs(self, job_id: str, follow: bool, inbox: Inbox) -> Call[LogChunk]:
        notice = PoolNotice(follow)
        with closing(self.log_updates(job_id, follow, inbox)) as updates:
            for update in updates:
                if isinstance(update, LogUpdate):
                    yield from (chunk for chunk, _ in update.chunks)
                    notice.give(update.no_pool)
                else:
                    yield update

    def log_updates(
        self,
        job_id: str,
        follow: bool,
        inbox: Inbox,
        start: LogPosition = START,
        every: float = LOOK_AGAIN,
    ) -> Call[LogUpdate]:
        """The one loop that follows a log. It sleeps at most `every` seconds between updates."""
        cursor = LogCursor(start)
        with self.listening([job_id], inbox):
            while True:
                channel, patience = (self.listener.channel, BRIEFLY) if follow else (None, None)
                try:
                    page = self.ledger.results.log(
                        job_id, cursor.attempt, cursor.offset, channel, patience
                    )
                except Unavailable as error:
                    if not (follow and self.reached):
                        raise
                    yield LogUpdate(outage=error)
                    yield Sleep(OUTAGE_PAUSE)
                    continue
                chunks = list(cursor.feed(page.attempt, page.data))
                if not page.more and (page.finished or not follow):
                    chunks += cursor.flush() if page.finished else ()
                    yield LogUpdate(chunks, end=page.state)
                    return
                queued = page.state == Status.QUEUED
                yield LogUpdate(
                    chunks, unserved(page.risk, page.queue, page.pool) if queued else None
                )
                if not page.more:
                    # A queue deadline passes silently when no reaper runs.
                    due = page.deadline_in if queued else None
                    yield Sleep(min(every, (due + 1) / 1000) if due else every)

    def new_id(self, group: Group, index: int) -> str:
        return new_id()

    def check_group(self, group: Group) -> None:
        if group.share_kernel and not self.policy.share_kernel:
            raise ConfigError("the policy forbids share_kernel; leave it out")

    def submit_page(
        self, group: Group, page: Sequence[Item], *, watch: bool = True
    ) -> list[Placed | GoldcageError]:
        answers: dict[int, Placed | GoldcageError] = {}
        decided: dict[int, tuple[Action, Decision, Submission]] = {}
        denied: list[tuple[str, GoldcageError]] = []
        binder = self._binder()
        for item in page:
            submission = Submission(
                id=item.id,
                tenant=self.tenant,
                lane=group.lane,
                channel=self.listener.channel if watch else None,
                share=group.lane if group.share_kernel else None,
                batch=group.name,
                index=item.index,
                patience=0,
            )
            try:
                with patience(0):  # As for the submit: the caller waits an outage out.
                    action, decision = binder.decide(an_action(item.action))
                decided[item.index] = action, decision, submission
            except InvalidAction as error:
                answers[item.index] = error
                if isinstance(item.action, Action):
                    denied.append((self.tenant, error))
        self.ledger.audit.refused(denied, by_policy=True)
        receipts = self.ledger.submit_all(list(decided.values()))
        for (index, (_, decision, _)), receipt in zip(decided.items(), receipts, strict=True):
            if isinstance(receipt, Receipt):
                lacking = unserved(decision.risk, receipt.queue, receipt.pool)
                answers[index] = Placed(receipt.id, receipt.created, decision.risk, lacking)
            else:
                answers[index] = receipt
        return [answers[item.index] for item in page]

    def read_ahead(self, job_ids: Sequence[str]) -> dict[str, Callable[[], Ended]]:
        fetched = self.ledger.results.read_ahead(job_ids)
        return {job_id: partial(_ended, read) for job_id, read in fetched.items()}

    def deliver(
        self, name: str | None, results: Sequence[Delivery], patience: float | None
    ) -> None:
        self.ledger.batches.deliver(self.tenant, name, results, patience)

    def cancel_all(self, job_ids: Sequence[str]) -> None:
        self.ledger.admin.cancel_all(job_ids)

    def batches(self, everyones: bool = False) -> list[Batch]:
        return [
            each for each in self.ledger.batches.all() if everyones or each.tenant == self.tenant
        ]

    def delete_batch(self, name: str) -> bool:
        return self.ledger.batches.delete(self.tenant, name)

    def submit_build(self, build: Build, action: Action) -> str:
        submission = self.submission("builds")
        return self.ledger.submit_build(action, self.policy, submission).id or submission.id

    def image(self, name: str) -> ImageInfo:
        return self.ledger.images.get(self.tenant, name).info()

    def images(self) -> list[ImageInfo]:
        return [each.info() for each in self.ledger.images.all(self.tenant)]

    def delete_image(self, name: str) -> bool:
        return self.ledger.images.delete(self.tenant, name)

    def snapshot(self, id_or_name: str) -> Snapshot:
        return self.ledger.snapshots.get(self.tenant, id_or_name).info()

    def snapshots(self) -> list[Snapshot]:
        return [each.info() for each in self.ledger.snapshots.all(self.tenant)]

    def delete_snapshot(self, id_or_name: str) -> bool:
        return self.ledger.snapshots.delete(self.tenant, id_or_name)
