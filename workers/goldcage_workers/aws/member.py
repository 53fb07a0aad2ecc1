"""This host in its Auto Scaling group: joining, protection, health and leaving.

A claim never waits for AWS. Protection only steers scale-in towards idle hosts. What keeps a job
safe, even one claimed an instant before its host is chosen, is the termination hook: it is held
until every job has ended, and every session has been saved or has ended.
"""

import logging
import math
import random
import threading
import time
from collections.abc import Callable

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_random_exponential

from goldcage_core.contract.status import Risk
from goldcage_core.errors import HostError
from goldcage_workers.aws.api import Api, AwsError
from goldcage_workers.aws.metadata import Metadata
from goldcage_workers.aws.settings import JOINING_HOOK, LEAVING_HOOK, AwsSettings

log = logging.getLogger(__name__)

SPOT_MARGIN = 25.0
"""Seconds before a Spot host goes at which its jobs are stopped, to record and archive that."""
NOTHING_PENDING = "ValidationError"
"""Auto Scaling's answer about a hook that is not waiting for this host."""

# In polls.
IDLE_BEFORE_RELEASE = 6
BETWEEN_HEARTBEATS = 12
BROKEN_BEFORE_REPORT = 24
BETWEEN_PROTECTIONS = 60


class Member:
    """Speaks for this host to its Auto Scaling group, and watches for notices to leave.

    It is a context round the worker's whole life, as the host may vanish once it ends.
    """

    def __init__(self, options: AwsSettings, risk: Risk) -> None:
        self._api, self._metadata = Api("autoscaling"), Metadata()
        self.instance_id = self._metadata.instance_id()
        self.deadline = math.inf
        """When running jobs must be stopped, on the monotonic clock."""
        self._group, self._poll = options.group(risk), options.poll
        self._terminating = self._joined = self._reported = False
        self._protected: bool | None = None
        self._busy_at = self._protected_at = self._beat_at = -math.inf
        self._sound_at = time.monotonic()
        self._resting: dict[str, float] = {}
        self._closed = threading.Event()
        self._group_thread: threading.Thread | None = None

    @property
    def leaving(self) -> bool:
        return self._terminating or self.deadline < math.inf

    def __enter__(self) -> "Member":
        self._look()
        # A thread of its own, so that a slow call to AWS never delays a Spot notice.
        threading.Thread(target=self._watch, name="notices", daemon=True).start()
        return self

    def start(self, *, busy: Callable[[], bool], broken: Callable[[], bool]) -> None:
        """Starts the thread that joins the group, and reports the host's work and health."""
        self._group_thread = threading.Thread(
            target=self._serve, args=[busy, broken], name="group", daemon=True
        )
        self._group_thread.start()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._closed.set()
        if self._group_thread:
            self._group_thread.join()
        if self._terminating:
            self._insist(lambda: self._complete(LEAVING_HOOK))
        elif isinstance(error, HostError):
            self._insist(self._report)
        elif self._protected:
            self._try("protection", lambda: self._protect(False))

    def _watch(self) -> None:
        while not self._closed.wait(self._poll):
            self._look()

    def _look(self) -> None:
        self._try("spot notice", self._look_for_spot, rest=0)
        self._try("lifecycle state", self._look_for_termination, rest=0)

    def _look_for_spot(self) -> None:
        if self.deadline == math.inf and (left := self._metadata.spot_seconds_left()) is not None:
            self.deadline = time.monotonic() + left - SPOT_MARGIN
            log.warning("spot notice", extra={"seconds_left": round(left)})

    def _look_for_termination(self) -> None:
        if not self._terminating and self._metadata.terminating():
            self._terminating = True
            log.info("termination notice")

    def _serve(self, busy: Callable[[], bool], broken: Callable[[], bool]) -> None:
        while not self._closed.wait(min(self._poll, 0.25)):
            now = time.monotonic()
            if busy():
                self._busy_at = now
            if not broken():
                self._sound_at = now
            if self._terminating:
                self._try("heartbeat", self._beat)
                continue
            self._try("joining", self._join)
            self._try("protection", self._follow_work)
            if not self._reported and now - self._sound_at > BROKEN_BEFORE_REPORT * self._poll:
                self._try("health", self._report)

    def _polls_since(self, moment: float) -> float:
        return (time.monotonic() - moment) / self._poll

    def _join(self) -> None:
        if not self._joined:
            self._complete(JOINING_HOOK)
            self._joined = True

    def _follow_work(self) -> None:
        wanted = self._polls_since(self._busy_at) < IDLE_BEFORE_RELEASE
        # Control lifts a surplus host's protection, and the group may then keep the host after all.
        stale = wanted and self._polls_since(self._protected_at) > BETWEEN_PROTECTIONS
        if wanted != self._protected or stale:
            self._protect(wanted)

    def _protect(self, wanted: bool) -> None:
        self._protected = None  # A call whose reply is lost may have taken effect.
        self._api.call(
            "set_instance_protection",
            AutoScalingGroupName=self._group,
            InstanceIds=[self.instance_id],
            ProtectedFromScaleIn=wanted,
        )
        self._protected, self._protected_at = wanted, time.monotonic()

    def _beat(self) -> None:
        if self._polls_since(self._beat_at) > BETWEEN_HEARTBEATS:
            self._api.call("record_lifecycle_action_heartbeat", **self._action(LEAVING_HOOK))
            self._beat_at = time.monotonic()

    def _complete(self, hook: str) -> None:
        try:
            self._api.call(
                "complete_lifecycle_action", LifecycleActionResult="CONTINUE", **self._action(hook)
            )
        except AwsError as error:
            # A restarted worker has joined already. A leaving one may be early, so it asks again.
            if hook == LEAVING_HOOK or error.code != NOTHING_PENDING:
                raise
        else:
            log.info("hook completed", extra={"hook": hook})

    def _action(self, hook: str) -> dict[str, str]:
        return {
            "AutoScalingGroupName": self._group,
            "LifecycleHookName": hook,
            "InstanceId": self.instance_id,
        }

    def _report(self) -> None:
        self._api.call(
            "set_instance_health",
            InstanceId=self.instance_id,
            HealthStatus="Unhealthy",
            ShouldRespectGracePeriod=False,
        )
        self._reported = True
        log.warning("reported unhealthy")

    def _try(self, duty: str, step: Callable[[], None], rest: float = 2) -> None:
        """After a failure the duty rests for about `rest` polls, out of step with other hosts."""
        if time.monotonic() < self._resting.get(duty, 0):
            return
        try:
            step()
            self._resting.pop(duty, None)
        except Exception as error:  # The threads must outlive whatever they meet.
            if duty not in self._resting:
                log.warning("aws call failed", extra={"duty": duty, "cause": str(error)})
            self._resting[duty] = time.monotonic() + rest * self._poll * random.uniform(0.5, 1.5)

    def _insist(self, step: Callable[[], None]) -> None:
        """For last words. If they never arrive, the hook's own timeout ends the host."""
        try:
            Retrying(
                retry=retry_if_exception_type(AwsError),
                stop=stop_after_delay(60),
                wait=wait_random_exponential(self._poll / 5, max=2 * self._poll),
                reraise=True,
            )(step)
        except AwsError as error:
            log.warning("aws call failed", extra={"duty": "leaving", "cause": str(error)})
