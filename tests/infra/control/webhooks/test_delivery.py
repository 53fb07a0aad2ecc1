"""What a receiver gets, and when."""

import time
from email.utils import formatdate

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from goldcage import JobNotFound
from goldcage_core.ledger.webhooks.outbox import Shares
from goldcage_infra.control.webhooks import sender
from tests.infra.control.support import TOKEN, reply, stall
from tests.support.waiting import until


def test_a_finished_job_is_announced_in_the_standard_form(office, hand):
    receiver = office.receiver()
    office.start()
    labels = {"task": 'λ "quoted" / 🙂'}
    job_id = office.submit(receiver.url, "acme", key="order-17", labels=labels)
    assert office.delivery(job_id) is None
    hand.finish(hand.begin(), "failed", stdout=b"not for the webhook")

    seen = receiver.next()
    event = Webhook(office.outbox.secrets("acme")[0]).verify(seen.body, seen.headers)
    assert event["type"] == "job.finished"
    assert event["data"] == {
        "job_id": job_id,
        "tenant": "acme",
        "status": "failed",
        "exit_code": 1,
        "risk": "medium",
        "key": "order-17",
        "labels": labels,
    }
    assert seen.path == f"/hook?token={TOKEN}"
    assert hand.result(job_id).trace_id in seen.headers["traceparent"]
    with pytest.raises(WebhookVerificationError):
        Webhook(office.outbox.secrets("other")[0]).verify(seen.body, seen.headers)
    delivery = office.ended(job_id)
    assert (delivery.state, delivery.tries, delivery.error) == ("delivered", 1, None)
    assert office.outbox.totals() == {"pending": 0, "delivered": 1, "failed": 0}


def test_endings_that_no_worker_reports_are_announced_too(office, hand, clock, ledger):
    receiver = office.receiver()
    lost = office.submit(receiver.url)
    assert hand.take().begin(repeatable=False) == "ok"
    expired = office.submit(receiver.url, queue_timeout=1)
    cancelled = office.finished(receiver.url)
    clock.advance(1000)
    ledger.reaper.reap()
    office.start()
    told = [receiver.next().data for _ in range(3)]
    assert {each["job_id"]: (each["status"], each["exit_code"]) for each in told} == {
        lost: ("lost", None),
        expired: ("expired", None),
        cancelled: ("cancelled", None),
    }


def test_an_attempt_that_will_be_retried_is_not_announced(office, hand, clock, ledger):
    office.submit(office.receiver().url, retries=1)
    hand.finish(hand.begin(), "failed")
    assert office.outbox.totals()["pending"] == 0
    clock.advance(60)
    ledger.reaper.reap()
    hand.finish(hand.begin())
    (notice,), _ = office.outbox.lease(60, Shares())
    assert (notice.status, notice.exit_code) == ("succeeded", 0)


def test_a_webhook_outlives_its_job_and_then_leaves_nothing(office, ledger, redis_server):
    receiver = office.receiver()
    job_id = office.finished(receiver.url)
    ledger.admin.delete(job_id)
    office.start()
    assert receiver.next().data["job_id"] == job_id
    until(lambda: office.outbox.totals()["delivered"])
    assert redis_server.client.keys("*webhook*") == []
    assert len(redis_server.client.keys("*outbox*")) == 1  # The totals.
    with pytest.raises(JobNotFound):
        office.delivery(job_id)


def test_every_try_has_the_same_id_and_body(office):
    receiver = office.receiver(reply(500), b"", b"not HTTP\r\n\r\n", reply(404))
    office.start()
    job_id = office.finished(receiver.url)
    tries = [receiver.next() for _ in range(5)]
    assert len({(seen.headers["webhook-id"], seen.body) for seen in tries}) == 1
    delivery = office.ended(job_id)
    assert (delivery.state, delivery.tries, delivery.error) == ("delivered", 5, None)


@pytest.mark.parametrize("as_a_date", [False, True])
def test_it_waits_as_asked_and_gives_up_at_the_stated_time(office, clock, as_a_date):
    asked = formatdate(time.time() + 900, usegmt=True) if as_a_date else 900
    receiver = office.receiver(reply(429, f"Retry-After: {asked}"), reply(503))
    job_id = office.finished(receiver.url)
    first = office.start(retry_for=1000)
    until(lambda: office.delivery(job_id).tries)
    first.stop(1)
    assert office.delivery(job_id).error == "the receiver answered 429"
    leased, wait = office.outbox.lease(60, Shares())
    assert leased == []
    assert 800 < wait <= 900
    clock.advance(1000)
    office.start(retry_for=1000)
    delivery = office.ended(job_id)
    assert (delivery.state, delivery.tries) == ("failed", 2)


def test_a_trace_that_no_producer_sampled_follows_the_senders_sampler(office, monkeypatch):
    receiver = office.receiver()
    office.finished(receiver.url)
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0")
    office.start()
    assert receiver.next().headers["traceparent"].endswith("-00")


def test_gone_ends_the_tries_until_an_operator_resends(office):
    receiver = office.receiver(reply(410))
    office.start()
    job_id = office.finished(receiver.url)
    assert office.ended(job_id).state == "failed"
    office.outbox.resend(job_id)
    assert office.ended(job_id).state == "delivered"
    assert receiver.next().headers["webhook-id"] == receiver.next().headers["webhook-id"]


def test_a_stalled_receiver_holds_up_no_other(office, monkeypatch):
    monkeypatch.setattr(sender, "SHARES", Shares(slots=6, per_tenant=4, per_receiver=2))
    stalled = [office.receiver(*[stall] * 20) for _ in range(4)]
    quick = office.receiver()
    for receiver in stalled[:3]:  # One tenant with many stalled receivers,
        for _ in range(6):
            office.finished(receiver.url, "greedy")
    office.start(timeout=300)
    assert office.ended(office.finished(quick.url, "acme")).state == "delivered"
    for receiver in stalled[:3]:
        receiver.released.set()
    until(lambda: office.outbox.totals()["pending"] == 0)

    for _ in range(6):  # and one stalled receiver among a tenant's own.
        office.finished(stalled[3].url, "acme")
    assert office.ended(office.finished(quick.url, "acme")).state == "delivered"
    stalled[3].released.set()
    until(lambda: office.outbox.totals()["delivered"] == 26)


def test_several_senders_send_each_webhook_once(office):
    receiver = office.receiver()
    for _ in range(3):
        office.start()
    ids = [office.finished(receiver.url, f"tenant-{number % 3}") for number in range(90)]
    until(lambda: office.outbox.totals()["delivered"] == len(ids))
    assert sorted(seen.data["job_id"] for seen in receiver.seen.queue) == sorted(ids)


def test_a_sender_outlasts_a_restart_of_redis(office, redis_server):
    receiver = office.receiver()
    office.start()
    office.ended(office.finished(receiver.url))
    redis_server.restart()
    assert office.ended(office.finished(receiver.url)).state == "delivered"


def test_an_old_secret_signs_beside_the_new_one_for_the_overlap(office, clock):
    receiver = office.receiver()
    office.start()

    def accepted_by():
        office.ended(office.finished(receiver.url))
        seen = receiver.next()
        assert abs(int(seen.headers["webhook-timestamp"]) - time.time()) < 300
        return [secret for secret in secrets if verifies(secret, seen)]

    secrets = office.outbox.secrets("default")
    secrets.append(office.outbox.rotate("default", overlap=1000))
    assert accepted_by() == secrets
    clock.advance(1000)
    assert accepted_by() == secrets[1:]
    secrets.append(office.outbox.rotate("default", overlap=1000))
    secrets.append(office.outbox.rotate("default", overlap=0))
    assert accepted_by() == secrets[3:]


def verifies(secret, seen):
    try:
        return bool(Webhook(secret).verify(seen.body, seen.headers))
    except WebhookVerificationError:
        return False
