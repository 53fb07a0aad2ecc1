"""An attempt's spans and timings."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from opentelemetry.trace import Span, SpanKind

from goldcage_core.contract.result import EgressDecision, Usage
from goldcage_core.contract.status import Status
from goldcage_core.ledger.records import Record
from goldcage_core.telemetry import tracing


def kind_of_stages() -> type["Stages"]:
    """Chooses by how this process traces, which is settled before a worker starts."""
    if tracing.recording():
        return _Traced
    return _Sampled if tracing.samples() else Stages


class Stages:
    """Times an attempt's stages. It makes no spans, and serves when nobody records them."""

    def __init__(self, job: Record) -> None:
        attempt = job.attempts[-1]
        self.seconds = {"queued": max(0, attempt.claimed - attempt.ready) / 1000}
        self._job = job
        self._stage, self._since = "start", time.monotonic()

    def sandbox_ready(self, warm: bool) -> dict[str, str]:
        """Gives the variables that put the action's own spans in the job's trace."""
        return _variables(self._job.trace)

    def running(self) -> None:
        self._enter("run")

    def collecting(self) -> None:
        self._enter("collect")

    def reached(self, decisions: Sequence[EgressDecision]) -> None:
        pass

    def stop_clock(self) -> None:
        self._enter("")

    def end(self, ending: Status, exit_code: int | None, usage: Usage) -> None:
        pass

    def carried(self, usage: Usage) -> None:
        """Ends this worker's part of an attempt that goes on elsewhere."""

    @contextmanager
    def saving(self, cause: str) -> Iterator[None]:
        yield

    def session_ended(self, state: str, usage: Usage) -> None:
        pass

    def _enter(self, stage: str) -> None:
        now = time.monotonic()
        self.seconds[self._stage] = round(now - self._since, 4)
        self._stage, self._since = stage, now


class _Sampled(Stages):
    """Stages of a worker that records nothing, yet tells the action what its sampler decides."""

    def sandbox_ready(self, warm: bool) -> dict[str, str]:
        trace = self._job.trace
        return _variables({**trace, "traceparent": tracing.decided(trace["traceparent"])})


class _Traced(Stages):
    """Stages with spans.

    The wait and the processing hang under the producer's span; the stages, under the processing.
    """

    def __init__(self, job: Record) -> None:
        super().__init__(job)
        attempt, sent = job.attempts[-1], tracing.remote_span(job.trace)
        # Measured on Redis's clock and laid on ours, which may differ from it.
        since = time.time_ns() - int(self.seconds["queued"] * 1e9)
        tracing.start_span(f"wait {job.risk}", sent, start_time=since).end()
        self._process = tracing.start_span(
            f"process {job.risk}",
            sent,
            kind=SpanKind.CONSUMER,
            attributes={
                **tracing.messaging("process", job.queue, job.id),
                "goldcage.attempt": len(job.attempts),
                "goldcage.risk": job.risk.value,
                "goldcage.runtime": attempt.runtime,
                "goldcage.tenant": job.tenant,
                **({"goldcage.session": job.session} if job.session else {}),
                **({"goldcage.snapshot": job.snapshot} if job.snapshot else {}),
            },
        )
        self._starting = self._open("start sandbox")
        self._executing: Span | None = None
        self._collecting: Span | None = None
        self._ran_until: int | None = None

    def sandbox_ready(self, warm: bool) -> dict[str, str]:
        if not self._executing:
            self._starting.set_attribute("goldcage.warm", warm)
            self._starting.end()
            tool = self._job.op or self._job.kind
            self._executing = self._open(
                f"execute_tool {tool}",
                {
                    "gen_ai.operation.name": "execute_tool",
                    "gen_ai.tool.name": tool,
                    "gen_ai.tool.type": "function",
                    "gen_ai.tool.call.id": self._job.id,
                },
            )
        return _variables(tracing.carrier(self._executing))

    def collecting(self) -> None:
        super().collecting()
        self._ran_until = time.time_ns()
        self._collecting = self._open("collect")

    def reached(self, decisions: Sequence[EgressDecision]) -> None:
        for each in decisions:
            facts = {f"goldcage.egress.{name}": value for name, value in vars(each).items()}
            (self._executing or self._process).add_event("egress", facts)

    def end(self, ending: Status, exit_code: int | None, usage: Usage) -> None:
        error = None if ending == Status.SUCCEEDED else ending.value
        if self._executing and exit_code is not None:
            self._executing.set_attribute("process.exit.code", exit_code)
        # The execution's span ends only now, because only now is its ending known.
        tracing.end_span(self._executing or self._starting, error, self._ran_until)
        if self._collecting:
            self._collecting.end()
        self._process.set_attribute("goldcage.ending", ending.value)
        self._process.set_attributes(_figures(usage))
        tracing.end_span(self._process, error if ending in (Status.LOST, Status.ERROR) else None)

    def carried(self, usage: Usage) -> None:
        (self._executing or self._starting).end()
        if self._collecting:
            self._collecting.end()
        self._process.set_attributes({"goldcage.ending": "carried", **_figures(usage)})
        self._process.end()

    @contextmanager
    def saving(self, cause: str) -> Iterator[None]:
        span, error = self._open("save session", {"goldcage.save.cause": cause}), None
        try:
            yield
        except BaseException as raised:
            error = type(raised).__name__
            raise
        finally:
            tracing.end_span(span, error)

    def session_ended(self, state: str, usage: Usage) -> None:
        """Makes the span of the session that this attempt opened, over its time on this worker."""
        attributes = {
            "goldcage.tenant": self._job.tenant,
            "goldcage.risk": self._job.risk.value,
            "goldcage.session": self._job.session or self._job.id,
            "goldcage.ending": state,
            **_figures(usage),
        }
        since = time.time_ns() - int(usage.session_seconds * 1e9)
        name = f"session {self._job.risk}"
        tracing.start_span(name, self._process, attributes=attributes, start_time=since).end()

    def _open(self, name: str, attributes: tracing.Attributes | None = None) -> Span:
        return tracing.start_span(name, self._process, attributes=attributes)


def _figures(usage: Usage) -> dict[str, Any]:
    return {f"goldcage.usage.{name}": value for name, value in vars(usage).items()}


def _variables(carrier: Mapping[str, str]) -> dict[str, str]:
    return {
        name.upper(): carrier[name] for name in ("traceparent", "tracestate") if name in carrier
    }
