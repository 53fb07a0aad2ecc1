"""Spans, and the trace context that travels with a job.

A tracer provider that the host application set is always used. Otherwise a private one is
built, and only when `OTEL_*` variables ask for export: the global one is never ours to set.
"""

import functools
import importlib
import logging
import os
import re
import secrets
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.sampling import Sampler

log = logging.getLogger(__name__)

Attributes = Mapping[str, str | int | float | bool]

# Baggage is left out on purpose: the action can read all that is passed on.
_propagator = TraceContextTextMapPropagator()
_host_tracer = trace.get_tracer("goldcage")

_NO_PARENT = b"goldcage".hex()
"""The span id in the context of a job that nobody traced, whose sampling is still to be decided.

It is marked as sampled meanwhile, so that whoever does not know this id records its part.
"""
_UNDECIDED = re.compile(f"00-([0-9a-f]{{32}})-{_NO_PARENT}-01")


def otlp_exporter(signal: Literal["traces", "metrics"]) -> Any:
    """The OTLP exporter that the standard variables ask for, or None."""

    def setting(name: str) -> str:
        prefix = "OTEL_EXPORTER_OTLP"
        return os.getenv(f"{prefix}_{signal.upper()}_{name}") or os.getenv(f"{prefix}_{name}", "")

    chosen = os.getenv(f"OTEL_{signal.upper()}_EXPORTER", "").lower()
    wanted = "otlp" in chosen if chosen else bool(setting("ENDPOINT"))
    if not wanted or os.getenv("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    protocol = "grpc" if setting("PROTOCOL").lower() == "grpc" else "http"
    module, name = ("trace", "Span") if signal == "traces" else ("metric", "Metric")
    try:
        found = importlib.import_module(
            f"opentelemetry.exporter.otlp.proto.{protocol}.{module}_exporter"
        )
    except ImportError:
        log.warning("nothing is exported: OTLP over gRPC needs goldcage's `grpc` extra")
        return None
    return getattr(found, f"OTLP{name}Exporter")()


def resource() -> "Resource":
    from opentelemetry.sdk.resources import Resource

    found = Resource.create()
    if str(found.attributes.get("service.name")).startswith("unknown_service"):
        return found.merge(Resource({"service.name": "goldcage"}))
    return found


@functools.cache
def _own_provider() -> "TracerProvider | None":
    exporter = otlp_exporter("traces")
    if exporter is None:
        return None
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=resource())
    provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


@functools.cache
def _own_tracer() -> trace.Tracer | None:
    provider = _own_provider()
    return provider.get_tracer("goldcage") if provider else None


def _tracer() -> trace.Tracer | None:
    """The tracer, or None if nobody records."""
    unset = isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    return _own_tracer() if unset else _host_tracer


def recording() -> bool:
    return _tracer() is not None


def start_span(
    name: str,
    parent: Span | None = None,
    *,
    kind: SpanKind = SpanKind.INTERNAL,
    attributes: Attributes | None = None,
    start_time: int | None = None,
) -> Span:
    """A span under `parent`, or under the caller's. It has a trace id even if nobody records."""
    parent = parent or trace.get_current_span()
    if tracer := _tracer():
        links = [trace.Link(parent.get_span_context())] if kind is SpanKind.CONSUMER else None
        span = tracer.start_span(
            name, trace.set_span_in_context(parent), kind, attributes, links, start_time
        )
        if span.get_span_context().is_valid:
            return span
    if parent.get_span_context().is_valid:
        return trace.NonRecordingSpan(parent.get_span_context())
    flags = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    ids = secrets.randbits(128) or 1, int(_NO_PARENT, 16)
    return trace.NonRecordingSpan(trace.SpanContext(*ids, is_remote=False, trace_flags=flags))


def end_span(span: Span, error: str | None = None, end_time: int | None = None) -> None:
    """Ends a span. `error` is a kind of failure, never a message: messages can quote a payload."""
    if error:
        span.set_attribute("error.type", error)
        span.set_status(trace.StatusCode.ERROR)
    span.end(end_time)


def messaging(operation: Literal["send", "process"], queue: str, job_id: str) -> Attributes:
    return {
        "messaging.system": "dramatiq",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
        "messaging.message.id": job_id,
    }


def carrier(span: Span) -> dict[str, str]:
    """The span as W3C `traceparent` and `tracestate`."""
    fields: dict[str, str] = {}
    _propagator.inject(fields, trace.set_span_in_context(span))
    return fields


def unrecorded_carrier() -> dict[str, str]:
    """What `carrier(start_span(…))` gives while nobody records, without making the span."""
    parent = trace.get_current_span()
    if parent.get_span_context().is_valid:
        return carrier(parent)
    return {"traceparent": f"00-{secrets.token_hex(16)}-{_NO_PARENT}-01"}


def decided(traceparent: str) -> str:
    """Gives `traceparent` with this process's sampling decision, unless a real parent made one.

    A ratio goes by the trace id, so processes with the same sampler agree.
    """
    if not (undecided := _UNDECIDED.fullmatch(traceparent)) or not (sampler := _sampler()):
        return traceparent
    answer = sampler.should_sample(Context(), int(undecided[1], 16), "send", SpanKind.PRODUCER)
    sampled = answer.decision.is_sampled()  # type: ignore[no-untyped-call, unused-ignore]
    return traceparent if sampled else f"{traceparent[:-2]}00"


def samples() -> bool:
    """Whether this process has a sampler, so that `decided` may change something."""
    return _sampler() is not None


def _sampler() -> "Sampler | None":
    provider = trace.get_tracer_provider()
    if not isinstance(provider, trace.ProxyTracerProvider):
        return getattr(provider, "sampler", None)
    name = os.getenv("OTEL_TRACES_SAMPLER")
    return _named_sampler(name, os.getenv("OTEL_TRACES_SAMPLER_ARG")) if name else None


@functools.cache
def _named_sampler(*_variables: str | None) -> "Sampler":
    """The sampler that the variables name. Only a provider reads them."""
    from opentelemetry.sdk.trace import TracerProvider

    return TracerProvider(shutdown_on_exit=False).sampler


def remote_span(fields: Mapping[str, str]) -> Span:
    fields = {**fields, "traceparent": decided(fields.get("traceparent", ""))}
    return trace.get_current_span(_propagator.extract(fields, Context()))
