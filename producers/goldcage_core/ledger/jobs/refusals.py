"""Puts the submit script's refusals into words."""

from typing import Any

from goldcage_core.config.settings import Settings
from goldcage_core.contract.ids import no_session
from goldcage_core.contract.processes import MAX_RUNNING
from goldcage_core.contract.snapshots import no_snapshot
from goldcage_core.errors import (
    BatchChanged,
    GoldcageError,
    InvalidAction,
    KeyConflict,
    Overloaded,
    QuotaExceeded,
    Unavailable,
)
from goldcage_core.explain import nearest, quote
from goldcage_core.ledger.content.room import no_room
from goldcage_core.ledger.jobs.queues import image_for, no_tools
from goldcage_core.ledger.jobs.submissions import Entry
from goldcage_core.ledger.sessions.records import MAX_STEPS, SessionRecord

UPLOAD_LOST = "the job's files were lost on their way in; send it again"


def refusal(answer: dict[str, Any], entry: Entry, settings: Settings) -> GoldcageError | None:
    """Turns the script's answer into an exception, if it is a refusal.

    Raises `Unavailable` for a lost upload, as for any other trouble on the way to Redis.
    """
    action, decision, submission, _ = entry
    match answer["outcome"]:
        case "conflict":
            return KeyConflict(
                f"key {quote(action.key)} belongs to job {answer['id']}, whose action "
                "differs; use a new key",
                answer["id"],
            )
        case "changed":
            return BatchChanged(
                f"action {submission.index} is not the one "
                f"that batch {submission.batch!r} was given "
                "before; resume with the same actions in the same order, or use a new name"
            )
        case "no_image":
            field, name = "wasm" if action.module else "image", image_for(action, decision)
            hint = nearest(name, {"base", *answer["detail"].split()})
            return InvalidAction(f"no worker has {name!r}; {hint}", field=field)
        case "no_snapshot":
            return no_snapshot(action.snapshot)
        case "own_image":
            return no_tools(decision.image)
        case "queue_full":
            return Overloaded(
                f"the {decision.risk} queue is full, at {settings.max_queued:,} jobs; "
                "try again later, or add workers"
            )
        case "queue_share":
            return QuotaExceeded(
                f"tenant {submission.tenant!r} has its share of the {settings.max_queued:,} jobs "
                f"that the {decision.risk} queue holds; try again when some have finished"
            )
        case "no_room":
            share = settings.max_redis_memory
            return no_room(
                answer["detail"], "the job", submission.tenant, decision.allowance, share
            )
        case "job_quota":
            return QuotaExceeded(
                f"tenant {submission.tenant!r} has "
                f"the {decision.allowance.max_jobs:,} unfinished jobs "
                "that the policy allows it; try again when one has finished"
            )
        case "session_quota":
            return QuotaExceeded(
                f"tenant {submission.tenant!r} has the {decision.allowance.max_sessions:,} open "
                "sessions that the policy allows it; close one, or try again later"
            )
        case "no_session":
            return no_session(submission.session)
        case "session_ended":
            return SessionRecord.model_validate(answer["detail"]).ending()
        case "session_full":
            return Overloaded(
                f"session {submission.session} has {MAX_STEPS} unfinished steps; "
                "try again when one has finished"
            )
        case "processes_full":
            return Overloaded(
                f"session {submission.session} has {MAX_RUNNING} unfinished processes and "
                "watches; cancel one, or try again when one has finished"
            )
        case "no_processes":
            return GoldcageError(
                f"session {submission.session} is on a worker of an earlier Goldcage, which runs "
                "no processes or watches; upgrade the workers, and open a new session"
            )
        case "no_saving":
            return InvalidAction(
                f"session {submission.session} is on a worker that cannot save it; upgrade the "
                "workers, give them the fleet's GOLDCAGE_STORE, and open a new session"
            )
        case "upload_lost":
            raise Unavailable(UPLOAD_LOST)
    return None
