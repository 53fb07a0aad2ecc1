"""Turns an action into a queued job, and a stored job back into its action."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from goldcage_core.contract import build_jobs
from goldcage_core.contract.action import Action
from goldcage_core.contract.ids import not_found
from goldcage_core.contract.options import USUAL_USER
from goldcage_core.contract.processes import MAX_RUNNING
from goldcage_core.contract.status import Risk
from goldcage_core.errors import GoldcageError, InvalidAction, Unavailable
from goldcage_core.ledger.content import room
from goldcage_core.ledger.content.overflow import Hold, inputs_of, required
from goldcage_core.ledger.content.packing import Packed, StoredContent
from goldcage_core.ledger.content.reader import PIECE
from goldcage_core.ledger.jobs import needs
from goldcage_core.ledger.jobs.excerpts import Contents
from goldcage_core.ledger.jobs.queues import (
    image_for,
    may_be_own,
    own_queue,
    queue_for,
    saved_queue,
)
from goldcage_core.ledger.jobs.refusals import UPLOAD_LOST, refusal
from goldcage_core.ledger.jobs.results import Results
from goldcage_core.ledger.jobs.submissions import Entry, Submission, check_alone
from goldcage_core.ledger.records import ALL_IN_REDIS, FORMAT, Part, Spec
from goldcage_core.ledger.redis.arguments import ScriptCall
from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds
from goldcage_core.ledger.sessions.records import MAX_STEPS, SessionRecord
from goldcage_core.patience import patience
from goldcage_core.policy import Decision
from goldcage_core.policy.grants import only_the_usual_user


@dataclass(frozen=True)
class Receipt:
    """The ledger's answer to a submission that it accepted."""

    id: str | None
    """None if a named batch has delivered this action already."""
    created: bool
    risk: Risk
    queue: str
    pool: int
    """How many workers serve its queue."""
    session: SessionRecord | None = None
    """The session that it opens."""


class Intake:
    """Writes new jobs, with their content."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    def submit(self, page: Sequence[Entry]) -> list[Receipt | GoldcageError]:
        """Gives each entry's receipt, or why it was refused. Small ones share one round trip."""
        answers: dict[int, dict[str, Any]] = {}
        small: dict[int, ScriptCall] = {}
        refused: dict[int, GoldcageError] = {}
        for place, entry in enumerate(page):
            try:
                if entry.submission.share and entry.action.user != USUAL_USER:
                    raise only_the_usual_user("with share_kernel, later actions get its kernel")
                if entry.action.shell_name and not entry.submission.session:
                    problem = "only a session has shells; use session.shell()"
                    raise InvalidAction(problem, field="shell_name")
                is_step = entry.submission.session and not entry.submission.process
                if entry.action.interpreter_name and not is_step:
                    problem = "only a session's steps run in its interpreters; use session.run()"
                    raise InvalidAction(problem, field="interpreter_name")
                check_alone(entry.action, entry.submission)
                has_store, process = self._connection.objects is not None, entry.submission.process
                unbound = entry.decision.unbound
                packed = Packed(entry.action, has_store=has_store, process=process, unbound=unbound)
                args = self._describe(entry, packed)
                if args["size"] <= PIECE and not packed.large:
                    small[place] = args, [item for pair in packed.fields.items() for item in pair]
                else:
                    answers[place] = self._submit_large(entry.submission.id, args, packed)
            except InvalidAction as error:
                refused[place] = error
        if small:
            replies = self._connection.scripts(
                "submit",
                list(small.values()),
                replicated=True,
                patience=page[0].submission.patience,
            )
            answers.update(zip(small, (answer for (answer,) in replies), strict=True))

        return [
            refused.get(place) or self._receipt(answers[place], entry)
            for place, entry in enumerate(page)
        ]

    def action(self, job_id: str) -> Action:
        """Rebuilds the action of a job that is still kept."""
        job = Results(self._connection).standing(job_id).job
        content_reader, large = Contents(self._connection, job).inputs(), job.stored_inputs
        if not (stored := content_reader.value("spec")):
            raise not_found(job_id)
        spec = Spec.model_validate_json(stored)
        if large:
            required(self._connection, job_id)

        def again(part: Part) -> bytes | StoredContent:
            kept = StoredContent(content_reader, part)
            return kept if large and part.slot in large.slots else bytes(kept)

        content = {
            "source": bytes(again(spec.source)),
            "stdin": spec.stdin and again(spec.stdin),
            "files": {name: again(part) for name, part in spec.files.items()},
        }
        options = json.loads(stored)
        options.pop("process", None)
        return Action.model_validate(options | content)

    def _describe(self, entry: Entry, packed: Packed) -> dict[str, Any]:
        """The submit script's arguments."""
        action, decision, submission, trace = entry
        size, writes = sum(map(len, packed.fields.values())), needs.may_write(entry)
        record = _record(action, decision, submission) | {
            "trace": trace,
            "in_size": size,
            "digest": packed.digest,
            "may_write": None if writes == needs.USUAL_WRITES else writes,
            # Only where this producer could read it.
            "archive": "store" if self._connection.objects else "redis",
        }
        if packed.large:
            stored = {"folder": inputs_of(submission.id), "slots": list(packed.large)}
            record |= {"version": FORMAT, "stored": True, "stored_inputs": stored}
        batch = submission.batch and {
            "name": f"{submission.tenant}:{submission.batch}",
            "index": submission.index,
        }
        if_own = saved_queue if submission.saves else own_queue
        return {
            "job": {name: value for name, value in record.items() if value is not None},
            "batch": batch,
            "channel": submission.channel,
            "replay": submission.replay,
            "snapshot_gone": decision.snapshot_gone or None,
            "image": image_for(action, decision),
            "own_queue": if_own(decision.risk) if may_be_own(action, decision) else None,
            "has_tools": decision.tools is not None or None,
            "size": size,
            "cost": needs.cost(action, size),
            "store_size": sum(part.size for part, _ in packed.large.values()),
            "delay": milliseconds(action.delay),
            "queue_timeout": action.queue_timeout and milliseconds(action.queue_timeout),
            "opens": submission.opens,
            "max_steps": submission.session and MAX_STEPS,
            "max_running": submission.process and MAX_RUNNING,
            "max_jobs": decision.allowance.max_jobs,
            "max_sessions": decision.allowance.max_sessions,
            "max_queued": self._connection.settings.max_queued,
            **room.limits(self._connection, decision.allowance),
        }

    def _submit_large(self, job_id: str, args: dict[str, Any], packed: Packed) -> Any:
        submit = partial(self._connection.script, "submit", replicated=True, **args)
        (answer,) = submit(dry=True)
        if answer["outcome"] != "admitted":
            return answer
        try:
            hold = Hold(self._connection, job_id, refusal=lambda: Unavailable(UPLOAD_LOST))
            for slot in packed.large:
                hold.put(f"{inputs_of(job_id)}{slot}", packed.content(slot))
            for field, value in packed.fields.items():
                self._connection.script("stage", field, value, id=job_id)
        except BaseException:
            with suppress(GoldcageError), patience(0, fresh=True):  # Then it lapses.
                self._connection.script("stage", drop=True, id=job_id)
            raise
        return submit(uploaded=len(packed.fields))[0]

    def _receipt(self, answer: dict[str, Any], entry: Entry) -> Receipt | GoldcageError:
        return refusal(answer, entry, self._connection.settings) or Receipt(
            answer.get("id"),
            answer["outcome"] == "created",
            entry.decision.risk,
            answer["queue"],
            answer["pool"],
            SessionRecord.model_validate(answer["session"]) if "session" in answer else None,
        )


def _record(action: Action, decision: Decision, submission: Submission) -> dict[str, Any]:
    max_keep, is_build = decision.allowance.max_keep, submission.op == build_jobs.OP
    queue = queue_for(action, decision, saved=submission.saves)
    return {
        "version": ALL_IN_REDIS,
        "id": submission.id,
        "tenant": submission.tenant,
        "lane": submission.lane,
        "share": submission.share,
        "output_room": submission.output_room,
        "mapped": submission.index is not None or None,
        "parent": submission.parent,
        "session": submission.session,
        "op": submission.op,
        "terminal": submission.process and submission.process.terminal,
        "timed": (submission.process and submission.process.timed) or None,
        "webhook": action.webhook,
        "risk": decision.risk,
        "queue": own_queue(decision.risk) if is_build else queue,
        "snapshot": decision.snapshot,
        "own_image": decision.image if decision.own_image else None,
        "reasons": decision.reasons,
        "lowered_limits": decision.limits or None,
        "repeatable": decision.repeatable,
        "kind": action.kind,
        "key": action.key,
        "labels": action.labels,
        "memory_mb": decision.limits.get("memory_mb", action.memory_mb),
        "retries": action.retries or None,
        "retry_on": dict.fromkeys(action.retry_on if action.retries else (), True),
        "keep": milliseconds(min(action.keep, max_keep or math.inf)),
        "max_keep": max_keep and milliseconds(max_keep),
    }
