"""The ledger: every job's state, changed only by atomic scripts on Redis's clock.

This package is the only code that knows Redis's keys; scripts/_keys.lua lists them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from opentelemetry.trace import SpanKind

from goldcage import _telemetry as telemetry
from goldcage._action import Action
from goldcage._discovery import require_url
from goldcage._errors import GoldcageError, InvalidAction
from goldcage._ledger import steps
from goldcage._ledger.admin import Admin
from goldcage._ledger.batches import Batches
from goldcage._ledger.claims import Claims
from goldcage._ledger.intake import Entry, Intake, Order, Receipt, new_id
from goldcage._ledger.overflow import Sweeper
from goldcage._ledger.queues import queue_for
from goldcage._ledger.reaper import Reaper
from goldcage._ledger.results import Results
from goldcage._ledger.sessions import SessionRecord, Sessions, no_session
from goldcage._ledger.store import CONNECTIONS, Store
from goldcage._policy import Decision, Policy
from goldcage._session_terms import SessionOptions
from goldcage._settings import Settings


class Ledger:
    """One fleet's ledger, a room for each kind of user. Nothing connects until it is used."""

    def __init__(self, settings: Settings, connections: int = CONNECTIONS) -> None:
        self.store = Store(require_url(settings), settings, connections)
        self.intake = Intake(self.store)
        self.results = Results(self.store)
        self.claims = Claims(self.store)
        self.batches = Batches(self.store)
        self.sessions = Sessions(self.store)
        self.admin = Admin(self.store)
        self.reaper = Reaper(self.store)
        self.sweeper = Sweeper(self.store)

    def submit(self, action: Action, decision: Decision, order: Order) -> Receipt:
        (answer,) = self.submit_all([(action, decision, order)])
        if isinstance(answer, GoldcageError):
            raise answer
        return answer

    def submit_all(
        self, page: Sequence[tuple[Action, Decision, Order]]
    ) -> list[Receipt | GoldcageError]:
        """Queues the actions, each under a span of its own. A refusal is returned, not raised."""
        if not telemetry.recording():
            return self.intake.submit(
                [Entry(*each, telemetry.unrecorded_carrier()) for each in page]
            )
        spans, entries = [], []
        for action, decision, order in page:
            span = telemetry.start_span(
                f"send {decision.risk}",
                kind=SpanKind.PRODUCER,
                attributes=telemetry.messaging("send", queue_for(action, decision), order.id),
            )
            spans.append(span)
            entries.append(Entry(action, decision, order, telemetry.carrier(span)))
        try:
            answers = self.intake.submit(entries)
        except BaseException as error:
            for span in spans:
                telemetry.end_span(span, type(error).__name__)
            raise
        for span, answer in zip(spans, answers, strict=True):
            if isinstance(answer, Receipt) and answer.id:
                span.set_attribute("messaging.message.id", answer.id)
            telemetry.end_span(span, None if isinstance(answer, Receipt) else type(answer).__name__)
        return answers

    def open_session(self, options: SessionOptions, policy: Policy, order: Order) -> Receipt:
        """Queues the job that opens a session. The two have one id."""
        action = options.opener()
        decision = policy.decide(action, tenant=order.tenant)
        opens = steps.opening(options, decision, order.tenant)
        return self.submit(
            action, decision, replace(order, session=order.id, op="open", opens=opens)
        )

    def submit_step(
        self, session: SessionRecord, action: Action, policy: Policy, order: Order
    ) -> Receipt:
        """Queues a step behind the session's others. `session` may have been read long ago."""
        if order.tenant != session.tenant:
            raise no_session(session.id)
        step, decision = steps.bound(session, action, policy)
        return self.submit(step, decision, replace(order, session=session.id))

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
        if old.op == "open":
            raise InvalidAction(f"job {job_id} opens a session; open a new one instead")
        if old.session:
            raise InvalidAction(
                f"job {job_id} is a step of session {old.session}, and means nothing without "
                "the steps before it; send the action to a session again instead"
            )
        if not old.state.final:
            raise GoldcageError(f"job {job_id} is {old.state}; cancel it or let it finish first")
        changes = {"key": key, "delay": 0, "risk": old.risk}
        action = self.intake.action(job_id).model_copy(update=changes)
        order = Order(
            id=id or new_id(), tenant=old.tenant, lane="retries", parent=job_id, replay=replay
        )
        return self.submit(action, policy.decide(action, tenant=old.tenant), order).id or order.id

    def close(self) -> None:
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
