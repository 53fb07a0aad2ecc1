"""Which traces are recorded, when the producer does not trace and when it does."""

import pytest
from opentelemetry import trace

from goldcage import Action
from goldcage_core.telemetry import tracing
from tests.support.collector import Collector
from tests.support.waiting import WAIT

SPANS_OF_A_JOB = 5


def ratio(share):
    return {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": share}


def in_the_lower_half(trace_id):
    return int(trace_id[16:], 16) < 1 << 63


def run_under(cage, flags):
    """Runs a job under a real parent, which has decided."""
    parent = {"traceparent": f"00-{flags * 15}aa-00f067aa0ba902b7-{flags}"}
    with trace.use_span(tracing.remote_span(parent)):
        return cage.run(Action.shell("echo $TRACEPARENT"), WAIT)


@pytest.mark.needs_setup
@pytest.mark.parametrize(("share", "chosen"), [(0, lambda _: False), (0.5, in_the_lower_half)])
def test_the_workers_ratio_holds_unless_a_real_parent_has_decided(cage, fleet, share, chosen):
    with Collector() as collector:
        worker = fleet.start_worker(env=collector.env | ratio(share))
        results = list(cage.map([Action.shell("echo $TRACEPARENT")] * 12, WAIT))
        wanted, unwanted = run_under(cage, "01"), run_under(cage, "00")
        assert worker.stop() == 0
        recorded = [span.trace_id.hex() for _, span in collector.spans()]

    expected = {each.trace_id for each in results if chosen(each.trace_id)} | {wanted.trace_id}
    assert sorted(recorded) == sorted([*expected] * SPANS_OF_A_JOB)
    for result in (*results, wanted, unwanted):
        _, trace_id, _, flags = result.stdout_text.strip().split("-")
        assert (trace_id, int(flags, 16) & 1) == (result.trace_id, trace_id in expected)


@pytest.mark.parametrize(("share", "flags"), [(None, "01"), ("1", "01"), ("0", "00")])
def test_a_process_that_exports_nothing_passes_on_its_samplers_decision(monkeypatch, share, flags):
    for name, value in ratio(share).items() if share else ():
        monkeypatch.setenv(name, value)
    for invented in (tracing.unrecorded_carrier(), tracing.carrier(tracing.start_span("send"))):
        parent = invented["traceparent"]
        assert tracing.decided(parent) == parent[:-2] + flags
    real = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
    assert tracing.decided(real) == real
