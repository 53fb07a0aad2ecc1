"""The ledger: every job's state, changed only by atomic scripts on Redis's clock.

This package is the only code that knows Redis's keys; redis/scripts/_keys.lua lists them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from opentelemetry.trace import SpanKind

from goldcage_core.config.discovery import require_url
from goldcage_core.config.settings import Settings
from goldcage_core.contract import build_jobs
from goldcage_core.contract.action import Action
from goldcage_core.contract.ids import new_id, no_session
from goldcage_core.contract.operations import FileOperation, Open, Start, Step
from goldcage_core.errors import GoldcageError, InvalidAction
from goldcage_core.ledger.audit_queue import AuditQueue
from goldcage_core.ledger.content.overflow import Sweeper
from goldcage_core.ledger.images import builds
from goldcage_core.ledger.images.records import Images
from goldcage_core.ledger.jobs.admin import Admin
from goldcage_core.ledger.jobs.batches import Batches
from goldcage_core.ledger.jobs.claims import Claims
from goldcage_core.ledger.jobs.intake import Intake, Receipt
from goldcage_core.ledger.jobs.messages import Messages
from goldcage_core.ledger.jobs.queues import queue_for
from goldcage_core.ledger.jobs.reaper import Reaper
from goldcage_core.ledger.jobs.results import Results
from goldcage_core.ledger.jobs.submissions import Entry, Submission
from goldcage_core.ledger.live import Live
from goldcage_core.ledger.redis.connection import CONNECTIONS, RedisConnection
from goldcage_core.ledger.sessions import processes, steps
from goldcage_core.ledger.sessions.records import SessionRecord, Sessions
from goldcage_core.ledger.snapshots.binding import Binder
from goldcage_core.ledger.snapshots.records import Snapshots
from goldcage_core.ledger.storage import Storage
from goldcage_core.ledger.usage import UsageCounts
from goldcage_core.policy import Decision, Policy
from goldcage_core.telemetry import tracing


class Ledger:
    """One fleet's ledger, with a part for each kind of user. Nothing connects until it is used."""

    def __init__(self, settings: Settings, connections: int = CONNECTIONS) -> None:
        self.connection = RedisConnection(require_url(settings), settings, connections)
        self.intake = Intake(self.connection)
        self.results = Results(self.connection)
        self.messages = Messages(self.connection)
        self.claims = Claims(self.connection)
        self.batches = Batches(self.connection)
        self.sessions = Sessions(self.connection)
        self.images = Images(self.connection)
        self.snapshots = Snapshots(self.connection)
        self.admin = Admin(self.connection)
        self.reaper = Reaper(self.connection)
        self.storage = Storage(self.connection)
        self.sweeper = Sweeper(self.connection)
        self.usage = UsageCounts(self.connection)
        self.audit = AuditQueue(self.connection)
        self.live = Live(self.connection)

    def submit(self, action: Action, decision: Decision, submission: Submission) -> Receipt:
        (answer,) = self.submit_all([(action, decision, submission)])
        if isinstance(answer, GoldcageError):
            raise answer
        return answer

    def submit_all(
        self, page: Sequence[tuple[Action, Decision, Submission]]
    ) -> list[Receipt | GoldcageError]:
        """Queues the actions, each under a span of its own. A refusal is returned, not raised."""
        answers = self._submit_all(page)
        self.audit.refused(
            [
                (submission.tenant, answer)
                for (_, _, submission), answer in zip(page, answers, strict=True)
                if isinstance(answer, GoldcageError)
            ]
        )
        return answers

    def _submit_all(
        self, page: Sequence[tuple[Action, Decision, Submission]]
    ) -> list[Receipt | GoldcageError]:
        if not tracing.recording():
            return self.intake.submit([Entry(*each, tracing.unrecorded_carrier()) for each in page])
        spans, entries = [], []
        for action, decision, submission in page:
            span = tracing.start_span(
                f"send {decision.risk}",
                kind=SpanKind.PRODUCER,
                attributes=tracing.messaging("send", queue_for(action, decision), submission.id),
            )
            spans.append(span)
            entries.append(Entry(action, decision, submission, tracing.carrier(span)))
        try:
            answers = self.intake.submit(entries)
        except BaseException as error:
            for span in spans:
                tracing.end_span(span, type(error).__name__)
            raise
        for span, answer in zip(spans, answers, strict=True):
            if isinstance(answer, Receipt) and answer.id:
                span.set_attribute("messaging.message.id", answer.id)
            tracing.end_span(span, None if isinstance(answer, Receipt) else type(answer).__name__)
        return answers

    def open_session(self, opening: Open, policy: Policy, submission: Submission) -> Receipt:
        """Queues the job that opens a session. The two have one id."""
        options, tenant = opening.options, submission.tenant
        if options.saved_for and not self.connection.objects:
            raise InvalidAction(steps.NO_STORE, field=options.saved_for)
        with self.audit.judging(tenant):
            binder = Binder(self.snapshots, policy, tenant)
            options, action, decision = binder.decide_opening(options)
            opens = steps.opening(options, decision, tenant)
        submission = replace(submission, session=submission.id, op=opening.name, opens=opens)
        return self.submit(action, decision, submission)

    def submit_step(
        self, session: SessionRecord, step: Step, policy: Policy, submission: Submission
    ) -> Receipt:
        """Queues a step behind the session's others, or a process beside them.

        `session` may have been read long ago.
        """
        if submission.tenant != session.tenant:
            raise no_session(session.id)
        op = step.name if isinstance(step, FileOperation | Start) else None
        with self.audit.judging(session.tenant):
            action, decision = steps.bound(session, step, policy)
        if process := processes.spec_of(step):
            submission = replace(submission, process=process, lane=processes.LANE)
        return self.submit(action, decision, replace(submission, session=session.id, op=op))

    def submit_build(self, action: Action, policy: Policy, submission: Submission) -> Receipt:
        """Queues a build, from the action that `Build.as_action` makes."""
        if not self.connection.objects:
            raise InvalidAction(builds.NO_STORE)
        action = builds.with_usual_limits(action, policy)
        with self.audit.judging(submission.tenant):
            decision = builds.decide(action, action.source, policy, submission.tenant)
        return self.submit(action, decision, replace(submission, op=build_jobs.OP))

    def retry(
        self,
        job_id: str,
        policy: Policy,
        *,
        replay: bool = False,
        key: str | None = None,
        id: str | None = None,
    ) -> str:
        """Runs a finished job again as a new one, linked to it, and gives the new id.

        The old job stops being a dead letter. With `replay`, one that already has a
        successor gets no second, so that two operators can replay at once. `key` and
        `id` are the new job's.
        """
        old = self.results.standing(job_id).job
        if old.opens_session:
            raise InvalidAction(f"job {job_id} opens a session; open a new one instead")
        if old.is_process:
            raise InvalidAction(
                f"job {job_id} ran beside the steps of session {old.session}, and means nothing "
                "outside it; start it again in a session instead"
            )
        if old.session:
            raise InvalidAction(
                f"job {job_id} is a step of session {old.session}, and means nothing without "
                "the steps before it; send the action to a session again instead"
            )
        if not old.state.final:
            raise GoldcageError(f"job {job_id} is {old.state}; cancel it or let it finish first")
        changes = {"key": key, "delay": 0, "risk": old.risk}
        if old.snapshot:  # Its name may have moved on since.
            changes["snapshot"] = old.snapshot
        action = self.intake.action(job_id).model_copy(update=changes)
        submission = Submission(
            id=id or new_id(),
            tenant=old.tenant,
            lane="retries",
            parent=job_id,
            replay=replay,
            output_room=old.output_room,
        )
        if old.op == build_jobs.OP:
            return self.submit_build(action, policy, submission).id or submission.id
        with self.audit.judging(old.tenant):
            action, decision = Binder(self.snapshots, policy, old.tenant).decide(action)
        return self.submit(action, decision, submission).id or submission.id

    def close(self) -> None:
        self.live.close()
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
