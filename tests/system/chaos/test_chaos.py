"""A short run, and proof that the checks notice each broken promise in its evidence."""

import copy
from dataclasses import replace

import pytest

from tests.system.chaos import judgement as checks
from tests.system.chaos.run import run

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return run(tmp_path_factory.mktemp("chaos"), jobs=60, steps=48, seed=1)


def test_no_promise_is_broken(real):
    assert not any(checks.violations(real).values()), checks.report(real)
    assert any(len(each.attempts) > 1 for each in real.answers.values()), "no fault struck home"
    assert len(real.runs) > len(real.orders) / 2
    assert all((real.sessions, real.requests, real.webhooks))
    assert any(answer.large_file_whole for answer in real.answers.values())
    assert any(each.info.recoveries + each.info.moves for each in real.durable), "none was struck"


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_two_thousand_durable_steps_are_each_applied_once(tmp_path):
    evidence = run(tmp_path, jobs=60, steps=2000, seed=2)
    assert not any(checks.violations(evidence).values()), checks.report(evidence)
    assert sum(step.status == "succeeded" for s in evidence.durable for step in s.steps) >= 2000
    assert any(each.info.recoveries for each in evidence.durable)
    assert any(each.info.moves for each in evidence.durable)


def forget(evidence, name):
    del evidence.answers[name]


def vanish_later(evidence, name):
    del evidence.answers_again[name]


def conclude_again(evidence, name):
    job_id, state, finished = evidence.writes[name][-1]
    evidence.writes[name].append((job_id, state, finished + 1))


def report_twice(evidence, name):
    answer = evidence.answers[name]
    evidence.finishes[answer.job_id] = [answer.status] * 2


def change_later(evidence, name):
    evidence.answers_again[name] = replace(evidence.answers[name], status="lost")


def begin_again(evidence, name):
    evidence.runs[name].append("00000000")


def submit_twice(evidence, name):
    evidence.writes[name].insert(0, ("another", "queued", None))


def never_run(evidence, name):
    del evidence.runs[name]


def lose_needlessly(evidence, name):
    answer = evidence.answers[name]
    lost = replace(answer.attempts[-1], ending="lost")
    evidence.answers[name], evidence.harms = replace(answer, attempts=(lost,)), []


def log_another_ending(evidence, name):
    entries = evidence.audit[evidence.answers[name].job_id]
    entries.append(entries[-1] | {"event": "dropped", "status": "lost"})


def log_no_host(evidence, name):
    job_id = evidence.answers[name].job_id
    evidence.audit[job_id] = [each for each in evidence.audit[job_id] if each["event"] != "egress"]


def announce_otherwise(evidence, name):
    evidence.webhooks[evidence.answers[name].job_id] = ["lost"]


@pytest.mark.parametrize(
    ("doctor", "promise"),
    [
        (forget, checks.NO_RESULT),
        (vanish_later, checks.NO_RESULT),
        (conclude_again, checks.TWO_RESULTS),
        (report_twice, checks.TWO_RESULTS),
        (change_later, checks.TWO_RESULTS),
        (begin_again, checks.BEGUN_TWICE),
        (submit_twice, checks.TWO_JOBS),
        (never_run, checks.UNTRUE),
        (lose_needlessly, checks.NEEDLESS_LOSS),
        (lose_needlessly, checks.AUDIT_DIFFERS),
        (log_another_ending, checks.AUDIT_DIFFERS),
        (log_no_host, checks.AUDIT_DIFFERS),
        (announce_otherwise, checks.WEBHOOK_WRONG),
    ],
)
def test_a_broken_promise_is_noticed(real, doctor, promise):
    evidence = copy.deepcopy(real)
    unrepeatable = (order.name for order in real.orders if not (order.repeatable or order.step))
    name = next(name for name in unrepeatable if real.answers[name].status == "succeeded")

    doctor(evidence, name)

    assert name in checks.violations(evidence)[promise]


@pytest.mark.parametrize("place", ["in_memory", "in_file"])
@pytest.mark.parametrize("doctor", [lambda found: found[1:], lambda found: found[:1] + found])
def test_a_durable_step_that_was_lost_or_applied_twice_is_noticed(real, place, doctor):
    session = copy.deepcopy(next(each for each in real.durable if each.repeatable))
    last = session.steps.pop()
    session.steps.append(replace(last, **{place: doctor(getattr(last, place))}))
    found = checks.violations(replace(real, durable=[session]))
    assert found[checks.MISCOUNTED] == [f"{session.id}:{last.number}"]


def test_a_durable_session_that_lost_a_step_or_its_process_for_no_reason_is_noticed(real):
    session = next(each for each in real.durable if each.repeatable)
    steps = [replace(session.steps[-1], status="lost")]
    lost = replace(session, steps=steps, process_runs=False)
    found = checks.violations(replace(real, durable=[lost]))
    assert len(found[checks.STEP_LOST]) == len(found[checks.DURABLE_LOST]) == 1


def test_usage_that_was_counted_twice_is_noticed(real):
    evidence = replace(real, counted=real.used | {"cpu_seconds": 2 * real.used["cpu_seconds"]})
    assert checks.violations(evidence)[checks.USAGE_DIFFERS] == ["cpu_seconds"]


def test_a_session_that_was_lost_for_no_reason_is_noticed(real):
    evidence = replace(real, sessions=[replace(real.sessions[0], state="lost")], harms=[])
    assert checks.violations(evidence)[checks.SESSION_LOST] == [real.sessions[0].id]
