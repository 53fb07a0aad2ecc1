"""A worker's own metrics. The queues' figures come from `goldcage control`."""

from collections.abc import Callable, Mapping

from opentelemetry.metrics import NoOpMeter

from goldcage_core.ledger.jobs.claims import WorkerInfo
from goldcage_workers.process.monitor import Monitor

STAGES = ("queued", "start", "run", "collect")
BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


class WorkerMetrics:
    """Registers and records a worker's metrics."""

    def __init__(self, monitor: Monitor, describe: Callable[[], WorkerInfo]) -> None:
        self._labels = {"risk": describe().queue}
        self._wanted = not isinstance(monitor.meter, NoOpMeter)
        self._attempts = monitor.meter.create_counter(
            "goldcage.worker.attempts", description="Attempts, by ending"
        )
        self._sessions = monitor.meter.create_counter(
            "goldcage.worker.ended_sessions", description="Sessions that ended or left, by state"
        )
        self._stages = monitor.meter.create_histogram(
            "goldcage.worker.stage.duration",
            "s",
            "Time in each stage of an attempt",
            explicit_bucket_boundaries_advisory=BUCKETS,
        )
        self._saves = monitor.meter.create_histogram(
            "goldcage.worker.save.duration",
            "s",
            "Time to save a session, by cause and outcome",
            explicit_bucket_boundaries_advisory=BUCKETS,
        )

        def gauge(name: str, text: str, read: Callable[[WorkerInfo], int]) -> None:
            monitor.watch(
                f"goldcage.worker.{name}", text, lambda: [(read(describe()), self._labels)]
            )

        gauge("slots", "Jobs that can run at once", lambda info: info.slots)
        gauge("busy", "Jobs running", lambda info: info.busy)
        gauge("warm", "Sandboxes waiting", lambda info: info.warm)
        gauge("sessions", "Sessions held", lambda info: info.sessions)
        gauge("session_room", "More sessions that it would take", lambda info: info.session_room)
        gauge("ready", "1 while it takes jobs", lambda info: int(info.state == "ready"))

    def session_ended(self, state: str) -> None:
        self._sessions.add(1, {**self._labels, "state": state})

    def saved(self, cause: str, succeeded: bool, seconds: float) -> None:
        outcome = "saved" if succeeded else "failed"
        self._saves.record(seconds, {**self._labels, "cause": cause, "outcome": outcome})

    def record(self, ending: str, seconds: Mapping[str, float]) -> None:
        if not self._wanted:
            return
        self._attempts.add(1, {**self._labels, "ending": ending})
        for stage in STAGES:
            if stage in seconds:
                self._stages.record(seconds[stage], {**self._labels, "stage": stage})
