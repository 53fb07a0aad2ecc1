"""Streams between two ledgers, through a real Redis."""

import os
import random
import socket
import threading
from contextlib import ExitStack, suppress

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.contract.ids import new_id
from goldcage_core.contract.live import Attach, Port
from goldcage_core.errors import (
    GoldcageError,
    InvalidAction,
    PortClosed,
    QuotaExceeded,
    SessionEnded,
    StreamBroken,
)
from goldcage_core.ledger import Ledger, live
from goldcage_core.ledger.live import packets, relay, switchboard
from goldcage_core.ledger.live.flow import MOST_WINDOW
from goldcage_core.ledger.live.windows import BUDGET
from tests.support.by_hand import Holder
from tests.support.proxy import Proxy
from tests.support.streams import (
    CLOSED,
    ECHO,
    HELD,
    FarEnd,
    echoed,
    fill,
    in_background,
    read_all,
    read_exactly,
    send_all_and_end,
)
from tests.support.waiting import WAIT, until

DATA = random.Random(0).randbytes(8 << 20)


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    monkeypatch.setattr(relay, "TICK", 0.1)


@pytest.fixture
def far(redis_server):
    with Ledger(Settings.load(redis_url=redis_server.url)) as workers:
        yield FarEnd(workers)


@pytest.fixture
def session(far):
    return far.open()


@pytest.fixture
def dial(ledger, session):
    return lambda target: ledger.live.dial(session, target, "client")


def test_bytes_go_both_ways_and_none_reach_redis_s_disk(dial, redis_server):
    with dial(ECHO) as stream:
        assert echoed(stream, b"a keystroke" + DATA) == b"a keystroke" + DATA

    redis_server.client.set("last", "word")
    logged = b"".join(path.read_bytes() for path in redis_server.folder.glob("appendonlydir/*"))
    assert b"word" in logged
    assert b"a keystroke" not in logged
    assert len(logged) < 1 << 16


def test_the_worker_is_told_the_session_the_target_and_who_asks(ledger, far, session):
    target = Attach(new_id())

    ledger.live.dial(session, target, "key:abc").close()

    assert far.asked == [(session.id, target, "key:abc")]


def test_a_refusal_is_raised_as_the_worker_raised_it(dial):
    with pytest.raises(PortClosed, match=r"^nothing listens on port 9$"):
        dial(CLOSED)


@pytest.mark.parametrize("number", [0, 65536, -1, "80", True, 8.0])
def test_what_is_no_port_is_refused(number):
    with pytest.raises(InvalidAction, match="port: must be a whole number from 1 to 65535"):
        Port(number)


def test_a_reader_that_stops_holds_the_writer_back_and_loses_nothing(dial, far):
    with dial(HELD) as stream, far.take() as other:
        count = fill(other)
        other.close()

        assert count < 3 * MOST_WINDOW
        assert len(read_all(stream)) == count


def test_after_a_half_close_the_other_direction_goes_on(dial, far):
    with dial(HELD) as stream, far.take() as other:
        send_all_and_end(stream, b"question")
        assert read_all(other) == b"question"

        in_background(send_all_and_end, other, DATA)

        assert read_all(stream) == DATA


@pytest.mark.parametrize("half_first", [False, True])
def test_closing_frees_both_ends_though_the_other_says_nothing(dial, far, half_first):
    with dial(HELD) as stream, far.take() as other:
        if half_first:
            stream.shutdown(socket.SHUT_WR)
            assert read_all(other) == b""
        stream.close()

        assert stream.ended.result(WAIT) is None
        until(lambda: relay.is_closed(other), "the far end to be closed")


def test_what_was_written_arrives_though_the_ledger_closes_at_once(dial, far, ledger, monkeypatch):
    monkeypatch.setattr(relay, "LINGER", WAIT)
    with dial(HELD) as stream:
        stream.sendall(DATA[:100_000])
    ledger.close()

    assert read_all(far.take()) == DATA[:100_000]


def test_an_answer_arrives_whole_though_its_question_was_not_read(dial, far):
    with dial(HELD) as stream, far.take() as other:
        fill(stream)
        other.sendall(b"too large")
        other.close()

        assert read_exactly(stream, 9) == b"too large"
        with pytest.raises(StreamBroken, match="reset"):
            read_all(stream)
        with pytest.raises(BrokenPipeError):
            stream.sendall(DATA)


@pytest.mark.parametrize("closes", [False, True])
def test_the_end_of_a_session_is_not_taken_for_the_end_of_the_data(dial, far, closes):
    with dial(HELD) as stream, far.take() as other:
        far.why_over = "the session has ended"
        if closes:
            other.close()

        with pytest.raises(StreamBroken, match="the session has ended"):
            read_all(stream)
        with pytest.raises(ConnectionResetError):
            stream.makefile("rb").read()


def test_the_worker_hears_of_traffic(dial, far):
    with dial(ECHO) as stream:
        assert not far.moved.is_set()
        stream.sendall(b"x")

        assert far.moved.wait(WAIT)


@pytest.mark.parametrize("fault", ["subscribers", "publishers", "restart"])
def test_a_stream_outlives_its_connections_to_redis(dial, redis_server, fault):
    with dial(ECHO) as stream:
        in_background(send_all_and_end, stream, DATA)
        back = b""
        for _ in range(3):
            back += read_exactly(stream, len(DATA) // 5)
            if fault == "restart":
                redis_server.restart()
            else:
                kind = "pubsub" if fault == "subscribers" else "normal"
                redis_server.client.client_kill_filter(_type=kind)

        assert back + read_all(stream) == DATA


def test_a_stream_outlives_connections_that_go_silent(redis_server, session):
    with (
        Proxy(redis_server.port) as proxy,
        Ledger(Settings.load(redis_url=proxy.url)) as ledger,
        ledger.live.dial(session, ECHO, "client") as stream,
    ):
        proxy.silence()
        proxy.mend()

        assert echoed(stream, b"still there") == b"still there"


@pytest.mark.parametrize(("target", "seconds"), [(HELD, 30), (Attach(new_id()), 10)])
def test_an_end_that_stays_silent_breaks_the_other(redis_server, far, session, target, seconds):
    with (
        Proxy(redis_server.port) as proxy,
        Ledger(Settings.load(redis_url=proxy.url)) as ledger,
        ledger.live.dial(session, target, "client") as stream,
    ):
        proxy.cut()

        with pytest.raises(StreamBroken, match=f"has been silent for {seconds} s"):
            read_all(stream)
        assert read_all(far.take()) == b""


def test_many_busy_streams_keep_within_redis_s_usual_limits(dial, redis_server):
    streams, back = [dial(ECHO) for _ in range(64)], []
    redis_server.client.config_set("client-output-buffer-limit", "pubsub 16mb 0 0")

    for each in [
        in_background(lambda s=s: back.append(echoed(s, DATA[: 1 << 20]))) for s in streams
    ]:
        each.join()

    assert back == [DATA[: 1 << 20]] * 64
    assert "output buffer limits" not in (redis_server.folder / "redis.log").read_text()


@pytest.mark.parametrize("inward", [False, True])
def test_one_tenant_s_stalled_streams_narrow_its_own_windows_and_no_other_s(ledger, far, inward):
    def stalled(session):
        """Opens a stream whose reader never reads, and gives that reader's flow."""
        ends = ledger.live.dial(session, HELD, "client"), far.take()
        board = (far.ledger if inward else ledger).live._place().relay.board
        flow = [*board.streams.values()][-1].flow
        writer = stack.enter_context(ends[not inward])
        stack.enter_context(ends[inward])
        writer.setblocking(False)
        writers.append(writer)
        return flow

    def all_stalled():
        for writer in writers:
            with suppress(BlockingIOError):
                writer.send(DATA)
        return all(flow.arrived for flow in (*many, other))

    with ExitStack() as stack:
        writers, greedy = [], far.open("acme")
        many = [stalled(greedy) for _ in range(16)]
        other = stalled(far.open("zenith"))

        until(all_stalled, "every stream to stall")
        until(
            lambda: (sum(flow.window for flow in many), other.window) == (BUDGET / 2, MOST_WINDOW),
            "each tenant to have its share",
        )


def test_a_session_has_a_limit_of_streams_which_closing_frees(dial, far, ledger, monkeypatch):
    monkeypatch.setattr(switchboard, "MAX_STREAMS", 2)
    first, second = dial(ECHO), dial(ECHO)

    with pytest.raises(QuotaExceeded, match="a session may have 2 streams open"):
        dial(ECHO)
    ledger.live.dial(far.open(), ECHO, "client").close()

    assert echoed(first, b"x") == echoed(second, b"x") == b"x"
    until(lambda: not far.ledger.live._place().relay.board.streams, "the streams to end")
    dial(ECHO).close()


def test_a_request_that_is_repeated_opens_one_stream(ledger, redis_server, monkeypatch):
    monkeypatch.setattr(live, "ASK_EVERY", 0.02)
    session, asked = ledger.sessions.get(Holder(ledger).open().job.id), []
    redis = ledger.connection.redis

    def slowly(*request):
        asked.append(request)
        until(lambda: redis.info("commandstats")["cmdstat_publish"]["calls"] > 10, "repeats")
        return socket.socketpair()[0]

    with Ledger(Settings.load(redis_url=redis_server.url)) as workers:
        workers.live.listen(session.worker, slowly)
        ledger.live.dial(session, ECHO, "client").close()

    assert len(asked) == 1


def test_a_worker_of_an_earlier_release_is_named(ledger):
    holder = Holder(ledger)
    holder.beat(claim := holder.open())

    with pytest.raises(GoldcageError, match=r"earlier release.*upgrade the workers"):
        ledger.live.dial(ledger.sessions.get(claim.job.id), ECHO, "client")


def test_a_worker_that_is_gone_is_given_up_on(dial, far, monkeypatch):
    monkeypatch.setattr(live, "ANSWER_WITHIN", 0.1)
    far.ledger.live.close()

    with pytest.raises(StreamBroken, match="has not answered"):
        dial(ECHO)


def test_a_session_that_ended_or_has_not_opened_is_named(dial, far, ledger, session):
    opening = ledger.sessions.get(far.holder.ask())
    ledger.sessions.close(session.id)
    far.ledger.live.close()

    with pytest.raises(SessionEnded):
        dial(ECHO)
    with pytest.raises(GoldcageError, match="still opening"):
        ledger.live.dial(opening, ECHO, "client")


def test_a_later_release_s_request_is_refused_and_noise_is_ignored(dial, session, redis_server):
    dial(ECHO).close()
    name, channel = bytes(packets.NAME_BYTES), f"goldcage:{packets.worker_channel(session.worker)}"
    request = packets.open_packet(name, name, packets.Request(session.id, ECHO, "client", "a"))
    with redis_server.client.pubsub() as answers:
        answers.subscribe(f"goldcage:{packets.relay_channel(name)}")
        answers.get_message(timeout=WAIT)
        for message in (b"", b"noise", request[:-1], bytes([packets.FORMAT + 1]) + request[1:]):
            redis_server.client.publish(channel, message)

        answer = packets.Packet.read(answers.get_message(timeout=WAIT)["data"])

    assert "upgrade it" in str(answer.error())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_streams_of_its_own_and_harms_none(dial, ledger):
    with dial(ECHO) as stream:
        if not (child := os.fork()):
            try:
                own = echoed(dial(ECHO), b"child")
                ledger.close()
                os._exit(own != b"child")
            finally:
                os._exit(2)

        assert os.waitpid(child, 0)[1] == 0
        assert echoed(stream, b"parent") == b"parent"


def test_an_idle_relay_ends_and_another_takes_its_place(dial, monkeypatch):
    monkeypatch.setattr(relay, "IDLE", 1)
    before = set(threading.enumerate())
    with dial(ECHO):
        (thread,) = (each for each in set(threading.enumerate()) - before if each.name == "relay")

    thread.join(WAIT)

    assert not thread.is_alive()
    assert echoed(dial(ECHO), b"x") == b"x"
