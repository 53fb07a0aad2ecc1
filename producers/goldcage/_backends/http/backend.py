"""The clients' backend for whoever holds a gateway's key."""

import json
import math
import queue
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from opentelemetry import trace
from pydantic import TypeAdapter

from goldcage._backends.base import Backend, named
from goldcage._backends.calls import LOOK_AGAIN, OUTAGE_PAUSE, Call, Deadline, Sleep
from goldcage._backends.http.link import Link
from goldcage._backends.http.logs import LogStream
from goldcage._backends.http.pages import Pages
from goldcage._backends.http.request_body import RequestBody
from goldcage._backends.http.results import finished, standing
from goldcage._backends.http.watcher import PAGE, Watcher
from goldcage._backends.maps import Group, Item, Placed
from goldcage._backends.waiting import CLOSED, Ended, PoolNotice, Waiting
from goldcage_core.contract import tolerance
from goldcage_core.contract.action import Action, an_action
from goldcage_core.contract.batches import Batch, Delivery
from goldcage_core.contract.build_jobs import OPTIONS, Build
from goldcage_core.contract.http import ids
from goldcage_core.contract.ids import checked
from goldcage_core.contract.images import ImageInfo, image_name
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.job_summary import JobSummary
from goldcage_core.contract.options import check_name
from goldcage_core.contract.result import LogChunk, Result
from goldcage_core.contract.snapshots import Snapshot, no_snapshot
from goldcage_core.contract.status import Status
from goldcage_core.errors import ConfigError, GoldcageError, SnapshotNotFound
from goldcage_core.telemetry import tracing

HOLD = 0.25
"""Seconds that a submit itself waits for the result, so that a quick job takes one request.

It is short because it blocks a thread, and a cancellation waits for it.
"""
HOLDS = 12
"""Submits that may wait so at once."""
LOOKING = 10.0
"""Seconds of silence after which a look at a job counts as lost."""


class HttpBackend(Backend[Watcher]):
    """A `Backend` that sends each call to a gateway."""

    threads = HOLDS + 4

    def __init__(self, url: str, key: str | None, tenant: str, patience: float) -> None:
        self.link = Link(url, key, patience)
        self._expected = None if named("tenant", tenant) == "default" else tenant
        self._holds = threading.Semaphore(HOLDS)
        self._pages = Pages(self.link)
        super().__init__()

    @property
    def patience(self) -> float:
        return self.link.patience

    @property
    def reached(self) -> bool:
        return self.link.reached

    def _new_listener(self) -> Watcher:
        return Watcher(self.link)

    def close(self) -> None:
        super().close()
        self.link.close()

    def mint(self) -> tuple[str, dict[str, str]]:
        """Makes the id of something new, and the headers of the request that creates it."""
        nonce = secrets.token_hex(12)
        return ids.job_id(self.link.key, nonce), self._making(nonce)

    @contextmanager
    def holding(self, deadline: Deadline, most: float = math.inf) -> Iterator[str]:
        """Gives the `wait` for a request that makes something, and counts it while it lasts."""
        may_wait = self._holds.acquire(blocking=False)
        try:
            # Never 0, as that tells the gateway that nobody is waiting.
            yield f"{max(min(HOLD * may_wait, most, deadline.left), 0.001):.3f}"
        finally:
            if may_wait:
                self._holds.release()

    def submit(self, action: Action, path: str = "/v1/jobs", *, most_output: bool = False) -> str:
        headers = self.mint()[1]
        if most_output:
            headers["Prefer"] = "most-output"
        with closing(RequestBody(self.link, an_action(action))) as request_body:
            view = self.link.call(
                "POST", path, request_body.json, headers=headers, silence=request_body.silence
            )
        return str(view["id"])

    def run(
        self,
        action: Action,
        wait: float | None,
        inbox: Inbox,
        path: str = "/v1/jobs",
        most: float = math.inf,
    ) -> Call[Result]:
        deadline, keyed, listener = Deadline(wait), bool(an_action(action).key), self.listener
        with self.within(deadline):
            job_id, headers = self.mint()
        with self.cancelled_if_left(job_id, keyed):
            with (
                self.within(deadline),
                closing(RequestBody(self.link, action)) as request_body,
                self.holding(deadline, most) as hold,
            ):
                view = self.link.call(
                    "POST",
                    f"{path}?wait={hold}",
                    request_body.json,
                    headers=headers,
                    silence=request_body.silence,
                )
            found = standing(self.link, view)
            if isinstance(found, Ended):
                yield found.result
                return
            with self.listening([view["id"]], inbox):
                if not (
                    found.no_pool or action.queue_timeout or deadline.passed or listener.closed
                ):
                    listener.watch(view["id"])
                    yield deadline.sleep()
                yield from self._await(view["id"], deadline, inbox)

    def state(self, job_id: str) -> Status:
        summary = self.link.call("GET", f"/v1/jobs/{checked(job_id)}/state")
        return tolerance.status(summary["status"], finished=bool(summary["finished_at"]))

    def summary(self, job_id: str, **terms: Any) -> JobSummary:
        view = self.link.call("GET", f"/v1/jobs/{checked(job_id)}/state", **terms)
        return JobSummary.model_validate(view)

    def _look_for_pid(self, job_id: str, waited: float) -> tuple[JobSummary, float]:
        """A gateway wakes nobody for this. It is rare, as most begin within their own request."""
        job = self.summary(job_id, patience=0, silence=LOOKING)
        return job, min(HOLD / 10 + waited / 4, OUTAGE_PAUSE)

    def jobs(self, session_id: str, status: Status, limit: int) -> list[JobSummary]:
        asked = {"session": session_id, "status": status.value, "limit": limit}
        page = self.link.call("GET", "/v1/jobs", params=asked)
        return [JobSummary.model_validate(each) for each in page["jobs"]]

    def look(self, job_id: str) -> Ended | Waiting:
        listener = self.listener
        view = self.link.call("GET", f"/v1/jobs/{checked(job_id)}", patience=0, silence=LOOKING)
        found = standing(self.link, view)
        if isinstance(found, Waiting):
            listener.watch(job_id)
        return found

    def cancel(self, job_id: str) -> None:
        self.link.call("POST", f"/v1/jobs/{checked(job_id)}/cancel")

    def logs(self, job_id: str, follow: bool, inbox: Inbox) -> Call[LogChunk]:
        notice, listener, wake = PoolNotice(follow), self.listener, partial(inbox.put, job_id)
        with (
            self.listening([checked(job_id)], inbox),
            closing(LogStream(self.link, job_id, follow, wake)) as stream,
        ):
            while not listener.closed:
                try:
                    event = stream.events.get_nowait()
                except queue.Empty:
                    yield Sleep(LOOK_AGAIN)
                    continue
                if event is None:
                    return
                if isinstance(event, Exception):
                    raise event
                if isinstance(event, str):
                    notice.give(event)
                else:
                    yield event
        raise GoldcageError(CLOSED)

    def new_id(self, group: Group, index: int) -> str:
        return ids.job_id(self.link.key, ids.in_batch(group.nonce, index))

    def check_group(self, group: Group) -> None:
        """Does nothing, as only the gateway knows the policy."""

    def submit_page(self, group: Group, page: Sequence[Item]) -> list[Placed | GoldcageError]:
        answers = self._pages.submit(group, page, self._making(group.nonce))
        if made := [each.id for each in answers if isinstance(each, Placed) and each.created]:
            self.listener.watch(*filter(None, made))
        return answers

    def read_ahead(self, job_ids: Sequence[str]) -> dict[str, Callable[[], Ended]]:
        answer = self.link.call("POST", "/v1/batches/results", {"ids": job_ids}, patience=0)
        views = (each["result"] for each in answer["finished"] if each.get("result"))
        return {view["id"]: partial(finished, self.link, view) for view in views}

    def deliver(
        self, name: str | None, results: Sequence[Delivery], patience: float | None
    ) -> None:
        for at in range(0, len(results), PAGE):
            body = {"name": name, "results": results[at : at + PAGE]}
            self.link.call(
                "POST", "/v1/batches/delivered", body, patience=patience, silence=LOOKING
            )

    def cancel_all(self, job_ids: Sequence[str]) -> None:
        for at in range(0, len(job_ids), PAGE):
            self._cancel(job_ids[at : at + PAGE])

    def batches(self, everyones: bool = False) -> list[Batch]:
        self._check_tenant()
        answer = self.link.call("GET", "/v1/batches", params={"all_tenants": everyones})
        return TypeAdapter(list[Batch]).validate_python(answer["batches"])

    def delete_batch(self, name: str) -> bool:
        self._check_tenant()
        return bool(self.link.call("DELETE", f"/v1/batches/named/{name}")["deleted"])

    def submit_build(self, build: Build, action: Action) -> str:
        headers = self.mint()[1]
        body = build.model_dump(exclude_defaults=True)
        body |= {name: value for name, value in action.given_json().items() if name in OPTIONS}
        # The context travels as an action's input does: ahead of the request, if it is large.
        carrier = Action.shell("", stdin=action.stdin)  # type: ignore[arg-type]
        with closing(RequestBody(self.link, carrier)) as sent:
            body["context"] = json.loads(sent.json).get("stdin")
            view = self.link.call("POST", "/v1/images", body, headers=headers, silence=sent.silence)
        return str(view["id"])

    def image(self, name: str) -> ImageInfo:
        self._check_tenant()
        return ImageInfo.model_validate(self.link.call("GET", f"/v1/images/{image_name(name)}"))

    def images(self) -> list[ImageInfo]:
        return [ImageInfo.model_validate(each) for each in self._listed("images")]

    def delete_image(self, name: str) -> bool:
        self._check_tenant()
        return bool(self.link.call("DELETE", f"/v1/images/{image_name(name)}")["deleted"])

    def snapshot(self, id_or_name: str) -> Snapshot:
        return Snapshot.model_validate(self._on_snapshot("GET", id_or_name))

    def snapshots(self) -> list[Snapshot]:
        return [Snapshot.model_validate(each) for each in self._listed("snapshots", limit=500)]

    def delete_snapshot(self, id_or_name: str) -> bool:
        try:
            return bool(self._on_snapshot("DELETE", id_or_name)["deleted"])
        except SnapshotNotFound:
            return False

    def _on_snapshot(self, method: str, id_or_name: str) -> Any:
        self._check_tenant()
        try:
            path = f"/v1/snapshots/{check_name(id_or_name)}"
        except ValueError:
            raise no_snapshot(id_or_name) from None
        return self.link.call(method, path)

    def _listed(self, what: str, **params: int) -> Iterator[Any]:
        """Yields all that the tenant has of a kind, page by page."""
        self._check_tenant()
        cursor = ""
        while cursor is not None:
            page = self.link.call("GET", f"/v1/{what}", params={"cursor": cursor, **params})
            yield from page[what]
            cursor = page["next"]

    def _cancel(self, job_ids: Sequence[str]) -> Any:
        return self.link.call("POST", "/v1/batches/cancel", {"ids": job_ids}, silence=LOOKING)

    def _cancel_left(self, job_id: str) -> None:
        """An interrupted submit may still be on its way in."""
        deadline = Deadline(1)
        while self._cancel([job_id])["missing"] and not deadline.passed:
            time.sleep(0.05)

    def _making(self, nonce: str) -> dict[str, str]:
        self._check_tenant()
        return {ids.HEADER: nonce, **tracing.carrier(trace.get_current_span())}

    def _check_tenant(self) -> None:
        """The key decides the tenant. A caller who named another must not make jobs under it."""
        if expected := self._expected:
            actual = self.link.call("GET", "/v1/whoami")["tenant"]
            if actual != expected:
                raise ConfigError(
                    f"tenant: the key is that of {actual!r}, not {expected!r}; "
                    "leave tenant out, or use the other's key"
                )
            self._expected = None
