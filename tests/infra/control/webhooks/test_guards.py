"""Where a webhook may go, and what a receiver cannot do to its sender."""

import ssl
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage import ConfigError, InvalidAction
from goldcage_infra.control.webhooks.post import Destination, Undelivered, locate
from tests.infra.control.support import Receiver, reply
from tests.system.deployments.test_servers import certificate


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.0.0.5", "192.168.1.1", "100.100.100.200", "169.254.169.254"),
        *("::1", "fe80::1", "fd00:ec2::254", "::ffff:169.254.169.254", "64:ff9b::a00:5"),
    ],
)
def test_an_inner_address_must_be_listed_itself(address):
    """At the decision, which opens no connection."""
    to = Destination.of("https://hooks.example.com/")
    with pytest.raises(Undelivered, match="not public") as refusal:
        locate(to, ["*.example.com"], lambda _: [address])
    assert refusal.value.final
    listed = ["*.example.com", f"[{address}]" if ":" in address else address]
    assert len(locate(to, listed, lambda _: [address])) == 1


def test_a_listed_name_does_not_open_loopback(office):
    with Receiver() as receiver:
        office.allow(f"hooks.test:{receiver.port}")
        office.names["hooks.test"] = ["127.0.0.1"]
        office.start()
        delivery = office.ended(office.finished(f"http://hooks.test:{receiver.port}/"))
        assert (delivery.state, delivery.tries) == ("failed", 1)
        assert "not public" in delivery.error
        assert receiver.seen.empty()


def test_a_name_is_resolved_once_and_that_address_is_used(office):
    receiver = office.receiver()
    office.allow(f"hooks.test:{receiver.port}")
    office.names["hooks.test"] = ["127.0.0.1"]
    office.start()
    office.finished(f"HTTP://Hooks.Test:{receiver.port}?a=%20b")
    seen = receiver.next()
    assert (seen.headers["host"], seen.path) == (f"hooks.test:{receiver.port}", "/?a=%20b")
    assert office.lookups == ["hooks.test"]


def test_the_senders_policy_wins_and_no_refused_name_is_looked_up(office):
    receiver = office.receiver()
    office.allow("hooks.test")
    jobs = [office.finished(url, "acme") for url in (receiver.url, "https://hooks.test/")]
    office.allow(tenant="other")
    office.start()
    for job_id in jobs:
        assert office.ended(job_id).error == "the sender's policy does not allow this destination"
    assert receiver.seen.empty()
    assert office.lookups == []
    with pytest.raises(InvalidAction, match="webhook"):
        office.submit(receiver.url, "acme")


def test_a_redirect_is_not_followed(office):
    elsewhere = office.receiver()
    receiver = office.receiver(reply(307, f"Location: {elsewhere.url}"))
    office.start(retry_for=0)
    assert "redirects are not followed" in office.ended(office.finished(receiver.url)).error
    assert elsewhere.seen.empty()


def forever(first, piece, pause=0):
    def answer(handler):
        handler.wfile.write(first)
        while not handler.server.released.is_set():
            handler.wfile.write(piece)
            time.sleep(pause)

    return answer


@pytest.mark.parametrize(
    ("answer", "timeout", "error"),
    [
        (forever(b"HTTP/1.1 200 OK\r\nX: ", b"x", 0.05), 0.5, "in time"),
        (forever(b"HTTP/1.1 200 OK\r\n", b"X: y\r\n" * 1000), 300, "over 64 KiB"),
        (forever(b"", b"HTTP/1.1 100 Continue\r\n\r\n" * 100), 300, "over 64 KiB"),
        (forever(b"HTTP/1.1 200 OK\r\n\r\n", b"x" * 4096), 300, None),
    ],
    ids=["a drip", "endless headers", "endless interim replies", "an endless body"],
)
def test_a_reply_is_bounded_in_time_and_size(office, answer, timeout, error):
    # A sender that is held up for as long again as its timeout loses its lease, and tries again.
    receiver = office.receiver(*[answer] * 20)
    office.start(timeout=timeout, retry_for=0)
    delivery = office.ended(office.finished(receiver.url))
    assert error in delivery.error if error else delivery.state == "delivered"


def test_a_certificate_must_be_trusted_and_name_the_host(office, tmp_path):
    public, key = certificate(tmp_path, "receiver")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(public, key)
    receiver = office.receiver(context=context)
    office.allow(f"other.test:{receiver.port}")
    office.names["other.test"] = ["127.0.0.1"]

    def error(host):
        return office.ended(office.finished(f"https://{host}:{receiver.port}/")).error

    untrusting = office.start(retry_for=0)
    assert "could not be verified" in error("127.0.0.1")
    untrusting.stop(1)
    office.start(retry_for=0, ca_file=public)
    assert "could not be verified" in error("other.test")
    assert receiver.seen.empty()
    assert error("127.0.0.1") is None
    with pytest.raises(ConfigError, match=r"\[webhooks\] ca_file"):
        office.start(ca_file=key)


@given(st.sampled_from(["", "http://", "https://a.test", "https://a.test/"]), st.text())
def test_any_url_is_refused_or_makes_a_clean_request_line(start, rest):
    try:
        to = Destination.of(start + rest)
    except Undelivered:
        return
    assert to.target.startswith("/")
    assert all("!" <= character <= "~" for character in to.target + to.authority)
