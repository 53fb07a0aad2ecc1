"""Traces, logs and metrics, from real processes."""

import json
import os
import subprocess
import sys
import urllib.request

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from prometheus_client.parser import text_string_to_metric_families

from goldcage import Action
from tests.support.collector import Collector, attributes
from tests.support.redis_server import free_port
from tests.support.waiting import WAIT, until

HOST_APPLICATION = """
import sys
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from goldcage import Action, Client

cage = Client(sys.argv[1])
provider = TracerProvider(resource=Resource({"service.name": "shop"}))
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
with trace.get_tracer("shop").start_as_current_span("checkout"):
    script = "echo $TRACEPARENT; echo $CARD >&2; exit 7  # s3cret"
    result = cage.run(Action.shell(script, env={"CARD": "s3cret"}), wait=60)
print(result.trace_id, result.stdout_text)
"""

PLAIN_APPLICATION = """
import asyncio, sys
from opentelemetry import trace
from goldcage import Action, AsyncClient

asyncio.run(AsyncClient(sys.argv[1]).submit(Action.shell("true")))
assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
"""


@pytest.fixture
def collector():
    with Collector() as started:
        yield started


def run_application(code, url, env):
    argv = [sys.executable, "-c", code, url]
    return subprocess.check_output(argv, env=os.environ | env, text=True, timeout=2 * WAIT)


@pytest.mark.needs_setup
def test_one_job_is_one_tree_across_two_processes(collector, fleet):
    worker = fleet.start_worker(env=collector.env)
    trace_id, traceparent = run_application(HOST_APPLICATION, fleet.url, collector.env).split()
    until(lambda: len(collector.spans()) == 7, "seven spans")

    spans = {span.name: span for _, span in collector.spans()}
    names = {span.span_id: name for name, span in spans.items()}
    tree = {span.name: (by, names.get(span.parent_span_id)) for by, span in collector.spans()}
    assert tree == {
        "checkout": ("shop", None),
        "send medium": ("shop", "checkout"),
        "wait medium": ("goldcage", "send medium"),
        "process medium": ("goldcage", "send medium"),
        "start sandbox": ("goldcage", "process medium"),
        "execute_tool shell": ("goldcage", "process medium"),
        "collect": ("goldcage", "process medium"),
    }
    assert {span.trace_id.hex() for span in spans.values()} == {trace_id}

    sent, processed, executed = (
        spans[name] for name in ("send medium", "process medium", "execute_tool shell")
    )
    assert traceparent.split("-")[1:3] == [trace_id, executed.span_id.hex()]
    assert (sent.kind, processed.kind) == (Span.SPAN_KIND_PRODUCER, Span.SPAN_KIND_CONSUMER)
    assert processed.links[0].span_id == sent.span_id
    assert attributes(sent)["messaging.destination.name"] == "medium"
    expected = {"gen_ai.tool.name": "shell", "process.exit.code": 7, "error.type": "failed"}
    assert attributes(executed).items() >= expected.items()

    logged = worker.wait_for("attempt ended")
    assert logged["trace_id"] == trace_id
    assert logged["job_id"] == attributes(sent)["messaging.message.id"]
    assert "s3cret" not in worker.log
    assert b"s3cret" not in b"".join(collector.bodies["/v1/traces"])
    assert all(json.loads(line)["level"] for line in worker.log.splitlines())

    assert worker.stop() == 0
    assert "goldcage.worker.attempts" in collector.metric_names()


@pytest.mark.parametrize(
    ("env", "sent"),
    [
        ({}, ["send medium"]),
        ({"OTEL_TRACES_EXPORTER": "none"}, []),
        ({"OTEL_SDK_DISABLED": "true"}, []),
    ],
)
def test_the_standard_variables_decide_what_is_exported(collector, redis_server, env, sent):
    run_application(PLAIN_APPLICATION, redis_server.url, collector.env | env)
    assert [span.name for _, span in collector.spans()] == sent


def scrape(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics", timeout=WAIT) as reply:
        text = reply.read().decode()
    return {
        (
            sample.name,
            *(sample.labels[name] for name in LABELS if name in sample.labels),
        ): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


LABELS = ("risk", "status", "ending", "stage")


@pytest.mark.needs_setup
def test_with_no_collector_there_are_still_trace_ids_timings_and_metrics(cage, fleet, redis_server):
    worker_port, control_port = free_port(), free_port()
    worker = fleet.start_worker(port=worker_port)
    fleet.start_control("--port", control_port)
    cage.submit(Action.shell("true", risk="high"))
    result = cage.run(Action.shell("echo $TRACEPARENT; sleep 0.2"), WAIT)
    assert result.stdout_text.split("-")[1] == result.trace_id
    assert int(result.trace_id, 16)
    assert result.timings.total > result.timings.run >= 0.2
    assert result.usage.peak_memory_bytes > 0

    worker.wait_for("attempt ended")
    until(
        lambda: scrape(worker_port).get(("goldcage_worker_attempts_total", "medium", "succeeded"))
    )
    stage = ("goldcage_worker_stage_duration_seconds_sum", "medium", "run")
    assert until(lambda: scrape(worker_port).get(stage), "the stage's time") >= 0.2
    figures = scrape(control_port)
    assert figures["goldcage_queue_queued", "high"] == 1
    assert figures["goldcage_queue_oldest_wait_seconds", "high"] >= 0.2
    assert figures["goldcage_queue_slots", "medium"] == 2
    assert figures["goldcage_results_total", "medium", "succeeded"] == 1

    redis_server.kill()
    assert ("goldcage_queue_queued", "high") not in scrape(control_port)
