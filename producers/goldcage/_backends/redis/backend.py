"""The clients' core for whoever may reach Redis: it decides policy and writes the ledger."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self

from goldcage._backends.base import Backend, Ended, Group, Item, Placed, PoolNotice, Waiting, named
from goldcage._backends.calls import LOOK_AGAIN, OUTAGE_PAUSE, Call, Deadline, Sleep
from goldcage_core.config.settings import Settings
from goldcage_core.contract.action import Action, an_action
from goldcage_core.contract.batches import Batch, Delivery
from goldcage_core.contract.ids import new_id
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.result import STREAMS, LogChunk, Result
from goldcage_core.contract.status import Risk, Status
from goldcage_core.errors import ConfigError, GoldcageError, InvalidAction, Unavailable
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.content.log import LogReader, WholeCharacters
from goldcage_core.ledger.jobs.intake import Receipt, Submission
from goldcage_core.ledger.jobs.queues import no_pool
from goldcage_core.ledger.jobs.results import Finished, Standing
from goldcage_core.ledger.redis.connection import CONNECTIONS
from goldcage_core.ledger.redis.listener import Listener
from goldcage_core.ledger.sessions.records import LOOK_AT_STEP
from goldcage_core.policy import Decision, Policy, PolicyFile


def time_to_look(standing: Standing) -> float:
    """With no reaper, a queue deadline or a session's lease passes silently until it is seen."""
    job = standing.job
    longest = LOOK_AT_STEP if job.session else LOOK_AGAIN
    if job.deadline and job.state == Status.QUEUED:
        return min(longest, (job.deadline - standing.now + 1) / 1000)
    return longest


def unserved(risk: Risk, queue: str, pool: int) -> str | None:
    return None if pool else no_pool(risk, queue)


def _ended(read: Callable[[], Finished]) -> Ended:
    found = read()
    return Ended(found.result, found.complete)


class RedisBackend(Backend[Listener]):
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
        """A tenant's core on a gateway's own connections. It is cheap, and must not be closed."""
        return cls(ledger, policy, tenant, listener)

    @property
    def policy(self) -> Policy:
        return self._policy.current()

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

    def decide(self, action: Action) -> Decision:
        return self.policy.decide(an_action(action), tenant=self.tenant)

    def submission(self, lane: str, **details: Any) -> Submission:
        return Submission(id=new_id(), tenant=self.tenant, lane=lane, **details)

    def submit(self, action: Action) -> str:
        submission = self.submission(self._lane)
        return self.ledger.submit(action, self.decide(action), submission).id or submission.id

    def run(self, action: Action, wait: float | None, inbox: Inbox) -> Call[Result]:
        deadline, decision = Deadline(wait), self.decide(action)
        # Callers who wait have a lane of their own, so they never queue behind a backlog.
        patience = min(deadline.left, self.ledger.connection.settings.redis_patience)
        submission = self.submission("waiting", channel=self.listener.channel, patience=patience)
        with (
            self.cancelled_if_left(submission.id, bool(action.key)),
            self._listening(submission.id, inbox),
        ):
            receipt = self.ledger.submit(action, decision, submission)
            if receipt.created and receipt.pool and not action.queue_timeout:
                # The submit asked for a wake-up, so there is no need to look first.
                yield deadline.sleep()
            yield from self._await(receipt.id or submission.id, deadline, inbox)

    def state(self, job_id: str) -> Status:
        return self.ledger.results.standing(job_id).job.state

    def look(self, job_id: str) -> Ended | Waiting:
        found = self.ledger.results.read(job_id, self.listener.channel, patience=0)
        if isinstance(found, Finished):
            return Ended(found.result, found.complete)
        job = found.job
        lacking = unserved(job.risk, job.queue, found.pool) if job.state == Status.QUEUED else None
        return Waiting(found.waiting_for(), lacking, time_to_look(found))

    def cancel(self, job_id: str) -> None:
        self.ledger.admin.cancel(job_id)

    def logs(self, job_id: str, follow: bool, inbox: Inbox) -> Call[LogChunk]:
        notice, attempt = PoolNotice(follow), 0
        reader, streams = LogReader(), {stream: WholeCharacters() for stream in STREAMS}

        def unfinished_characters() -> Iterator[LogChunk]:
            for stream, characters in streams.items():
                if characters.held:
                    yield LogChunk(stream=stream, data=characters.held, attempt=attempt)
                    characters.held = b""

        with self._listening(job_id, inbox):
            while True:
                channel, patience = (self.listener.channel, 0) if follow else (None, None)
                try:
                    page = self.ledger.results.log(
                        job_id, attempt, reader.offset, channel, patience
                    )
                except Unavailable:
                    if not (follow and self.ledger.connection.reached):
                        raise
                    yield Sleep(OUTAGE_PAUSE)
                    continue
                if page.attempt != attempt:
                    yield from unfinished_characters()
                    attempt, reader = page.attempt, LogReader()
                for stream, data in reader.feed(page.data):
                    if whole := streams[stream].feed(data):
                        yield LogChunk(stream=stream, data=whole, attempt=attempt)
                if page.more:
                    continue
                if page.finished:
                    yield from unfinished_characters()
                if page.finished or not follow:
                    return
                pause = LOOK_AGAIN
                if page.queued:
                    notice.give(unserved(page.risk, page.queue, page.pool))
                    pause = min(pause, (page.deadline_in or pause * 1000) / 1000)
                yield Sleep(pause)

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
                decided[item.index] = item.action, self.decide(item.action), submission
            except InvalidAction as error:
                answers[item.index] = error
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

    def cancel_all(self, job_ids: Sequence[str], patience: float) -> None:
        self.ledger.admin.cancel_all(job_ids, patience)

    def batches(self, everyones: bool = False) -> list[Batch]:
        return [
            each for each in self.ledger.batches.all() if everyones or each.tenant == self.tenant
        ]

    def delete_batch(self, name: str) -> bool:
        return self.ledger.batches.delete(self.tenant, name)
