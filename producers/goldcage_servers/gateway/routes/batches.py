"""The routes that take many actions, or give many jobs' results, in one request."""

import logging
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from goldcage.server_api import Deadline, Group, Item, Placed
from goldcage_core.contract.batches import Delivery
from goldcage_core.contract.http import ids
from goldcage_core.contract.options import MIB, check_name
from goldcage_core.contract.status import Status
from goldcage_core.errors import (
    BatchChanged,
    ConfigError,
    GoldcageError,
    InvalidAction,
    JobNotFound,
    Overloaded,
    Unavailable,
)
from goldcage_core.ledger.jobs.states import batch_length, read_states
from goldcage_servers.gateway import batch_schemas as shapes
from goldcage_servers.gateway.actions import (
    forget_body,
    is_large,
    key_prefix,
    names_uploads,
    to_action,
)
from goldcage_servers.gateway.answers import as_json
from goldcage_servers.gateway.batch_schemas import body_of, read_as
from goldcage_servers.gateway.callers import Caller
from goldcage_servers.gateway.deps import Fleet, Who, caller_of, gateway_of
from goldcage_servers.gateway.fragments import ONCE, Wait, answer
from goldcage_servers.gateway.problems import Problem, describe
from goldcage_servers.gateway.schemas import JobState
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.gateway.views import finished_view
from goldcage_servers.gateway.waiting import seen_by, until_finished

log = logging.getLogger(__name__)
router = APIRouter(prefix="/v1/batches", tags=["batches"])

PAGE = 16
"""Actions or results that share a round trip to Redis."""
FEW = 4 * PAGE
"""Small actions that count as short work, so that a `map`'s page never queues behind copies."""
MAX_RESULT_BYTES = 8 * MIB
MAX_GAP = 100_000
"""How far past its end a named batch may be added to. The ledger keeps a mark for each place."""

_EXAMPLE = {"actions": [{"python": "print(1)"}, {"shell": "echo 2"}]}
_SOME = {"ids": ["0" * 24]}


@router.post(
    "",
    responses={200: answer("Each action's job, or why it has none, in order.", shapes.ACCEPTED)},
    openapi_extra=body_of(shapes.NewBatch, _EXAMPLE) | ONCE,
)
async def submit_batch(request: Request, wait: Wait = 0) -> Response:
    """Queues many actions. One that is refused does not stop the rest.

    With `wait`, the answer holds the results that come in time. It is 429 if the fleet had
    room for none.
    """
    gateway, caller = gateway_of(request.scope), caller_of(request.scope)
    asked, deadline = await read_as(shapes.NewBatch, request), Deadline(wait)
    nonce = request.headers.get(ids.HEADER) or secrets.token_hex(12)
    group = Group(asked.name, asked.share_kernel, nonce)
    rows = dict(zip(asked.indexes or range(len(asked.actions)), asked.actions, strict=True))
    large = len(rows) > FEW or await is_large(request, *asked.actions)
    thread = gateway.copy if large else gateway.call
    # A name makes a batch safe to repeat already, and keys would stop it from being resumed.
    prefix = None if asked.name else key_prefix(request)
    placed: dict[int, Placed | GoldcageError] = {}
    pages = _submit(gateway, caller, group, rows, prefix, placed)
    # A turn for each page, so that the work stops with its caller and holds no thread for long.
    while len(placed) < len(rows):
        await thread(next, pages, None)
    if outage := next((each for each in placed.values() if isinstance(each, Unavailable)), None):
        # A caller who can repeat the request is asked to, as the clients take a problem as final.
        if ids.HEADER in request.headers or Placed not in map(type, placed.values()):
            raise outage
        log.warning("cannot serve all of a request", extra={"cause": str(outage)})
    if all(isinstance(each, Overloaded) for each in placed.values()):
        raise next(each for each in placed.values() if isinstance(each, Overloaded))

    entries = [_entry(index, placed[index]) for index in rows]
    del asked, rows, pages
    forget_body(request)
    jobs = [each for each in entries if each.get("id") and (wait or not each["created"])]
    if jobs:
        # The jobs are accepted, so from here their ids must get back, whatever becomes of Redis.
        with suppress(Unavailable):
            job_ids = [each["id"] for each in jobs]
            states = await until_finished(gateway, caller, request, job_ids, deadline)
            for entry in jobs:
                entry["status"] = states.get(entry["id"])

            def with_results() -> Response:  # In one turn, so that no results wait in line.
                results = _results(gateway, job_ids, states)
                return as_json(
                    {"jobs": [each | results.get(each.get("id", ""), {}) for each in entries]}
                )

            if wait:
                return await gateway.transfer(with_results)
    return as_json({"jobs": entries})


@router.post(
    "/results",
    responses={200: answer("A missing job never was, or is past its `keep`.", shapes.RESULTS)},
    openapi_extra=body_of(shapes.Awaited, _SOME),
)
async def get_results(request: Request, wait: Wait = 0) -> Response:
    """Gives the results of any jobs, of a batch or not. A wait that runs out is no error."""
    gateway, caller = gateway_of(request.scope), caller_of(request.scope)
    asked = await read_as(shapes.Awaited, request)
    job_ids, any_one = list(dict.fromkeys(asked.ids)), asked.until == "any"
    states = await until_finished(
        gateway, caller, request, job_ids, Deadline(wait), any_one=any_one
    )

    def respond() -> Response:
        results = _results(gateway, job_ids, states) if asked.results else {}
        known = [each for each in job_ids if each in states]
        finished = [
            {"id": each, "status": states[each]} | results.get(each, {})
            for each in known
            if states[each].final
        ]
        unfinished = [each for each in known if not states[each].final]
        missing = [each for each in job_ids if each not in states]
        return as_json({"finished": finished, "unfinished": unfinished, "missing": missing})

    return await gateway.transfer(respond) if asked.results else respond()


@router.post("/cancel", openapi_extra=body_of(shapes.Jobs, _SOME))
async def cancel_jobs(request: Request, caller: Who, gateway: Fleet) -> shapes.Cancelled:
    """Cancels many jobs. Those that have finished keep their results."""
    asked, connection = await read_as(shapes.Jobs, request), gateway.ledger.connection

    def cancel() -> dict[str, Status]:
        own = list(read_states(connection, asked.ids, seen_by(caller)).of)
        gateway.ledger.admin.cancel_all(own)
        return read_states(connection, own, None).of

    states = await gateway.call(cancel)
    return shapes.Cancelled(
        jobs=[JobState(id=each, status=states[each]) for each in asked.ids if each in states],
        missing=[each for each in asked.ids if each not in states],
    )


@router.post(
    "/delivered",
    status_code=204,
    openapi_extra=body_of(shapes.Deliveries, {"results": [{"id": "0" * 24, "index": 0}]}),
)
async def note_delivered(request: Request, caller: Who, gateway: Fleet) -> None:
    """Says that these results are had, which starts their `keep`.

    Until then a batch keeps a result for at least a day, and a named one for good.
    """
    asked = await read_as(shapes.Deliveries, request)

    def deliver() -> None:
        job_ids = [each.id for each in asked.results]
        own = read_states(gateway.ledger.connection, job_ids, caller.tenant).of
        results = [
            Delivery(id=each.id, index=each.index, brief=each.brief)
            for each in asked.results
            if each.id in own
        ]
        gateway.ledger.batches.deliver(caller.tenant, asked.name, results, None)

    await gateway.call(deliver)


@router.get("")
async def list_batches(
    caller: Who,
    gateway: Fleet,
    all_tenants: Annotated[bool, Query(description="For operators.")] = False,
) -> shapes.NamedBatches:
    """Lists the named batches, oldest first."""
    found = await gateway.transfer(
        gateway.backend(caller.tenant).batches, all_tenants and caller.operator
    )
    return shapes.NamedBatches(batches=[shapes.NamedBatch(**asdict(each)) for each in found])


@router.delete("/named/{name}")
async def delete_batch(name: str, caller: Who, gateway: Fleet) -> shapes.Deleted:
    """Forgets one of the key's own tenant's named batches, and cancels its unfinished jobs."""
    try:
        check_name(name)
    except ValueError as error:
        raise InvalidAction(str(error), field="name") from None
    return shapes.Deleted(
        deleted=await gateway.transfer(gateway.ledger.batches.delete, caller.tenant, name)
    )


def _submit(
    gateway: Gateway,
    caller: Caller,
    group: Group,
    rows: Mapping[int, object],
    prefix: str | None,
    placed: dict[int, Placed | GoldcageError],
) -> Iterator[None]:
    """Submits a page at each step, and notes in `placed` what became of its rows."""
    backend = gateway.backend(caller.tenant)
    try:
        backend.check_group(group)
    except ConfigError as error:
        raise Problem(403, str(error)) from None
    connection, beyond = gateway.ledger.connection, max(rows) - len(rows) - MAX_GAP
    if group.name and beyond > 0 and beyond > batch_length(connection, caller.tenant, group.name):
        raise InvalidAction(
            f"{max(rows):,} is far past the batch's end; send in order", field="indexes"
        )

    page: list[Item] = []
    try:
        for count, (index, row) in enumerate(rows.items(), 1):
            try:
                job_id = caller.job_id(ids.in_batch(group.nonce, index))
                action = to_action(gateway, caller, row)
                if prefix and not action.key:
                    action = action.model_copy(update={"key": f"{prefix}{index}"})
                page.append(Item(job_id, index, action))
            except InvalidAction as error:
                placed[index] = error
            # A named batch must stop at the first action that has changed, and an action with
            # uploads may hold much memory.
            if group.name or len(page) == PAGE or count == len(rows) or names_uploads(row):
                answers = backend.submit_page(group, page, watch=False)
                for item, found in zip(page, answers, strict=True):
                    if isinstance(found, BatchChanged):
                        raise found
                    placed[item.index] = found
                page = []
                yield
    except Unavailable as outage:  # The ids of those that got in must get back.
        doubtful = {item.index: _Doubtful(str(outage), item.id) for item in page}
        placed |= dict.fromkeys(rows, outage) | doubtful | placed


class _Doubtful(Unavailable):
    """Redis went while an action was on its way. If it got in, this is its job."""

    def __init__(self, message: str, job_id: str) -> None:
        super().__init__(message)
        self.job_id = job_id


def _entry(index: int, placed: Placed | GoldcageError) -> dict[str, Any]:
    if isinstance(placed, GoldcageError):
        return {
            "index": index,
            "problem": describe(placed, logged=not isinstance(placed, Unavailable)),
        }
    status = Status.QUEUED if placed.created else None
    return {"index": index, "status": status, **placed._asdict()}


def _results(
    gateway: Gateway, job_ids: Sequence[str], states: Mapping[str, Status]
) -> dict[str, dict[str, Any]]:
    """Reads the results of the finished jobs in `states`, until the answer is large."""
    finished = [each for each in job_ids if each in states and states[each].final]
    results: dict[str, dict[str, Any]] = {}
    room = MAX_RESULT_BYTES
    for at in range(0, len(finished), PAGE):
        page = gateway.ledger.results.read_ahead(finished[at : at + PAGE], whole=False)
        for job_id, read in page.items():
            if room <= 0:
                return results
            with suppress(JobNotFound):
                found = read()
                result = found.result
                files = found.report.files.values() if found.complete else ()
                room -= sum(map(len, (result.stdout, result.stderr, *result.figures)))
                room -= sum(len(data) for each in result.displays for data in each.raw.values())
                room -= sum(part.size for part in files) + found.unread
                room -= len(found.report.model_dump_json(exclude_defaults=True))
                results[job_id] = {"result": finished_view(found)}
    return results
