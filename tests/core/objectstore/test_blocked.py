"""A store that blocks: a FIFO stands for a hung mount, and S3 falls silent or crawls."""

import os
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from itertools import repeat

import pytest

from goldcage import Action, Unavailable
from goldcage_core.config.settings import Settings
from goldcage_core.ledger.content.log import entry
from goldcage_core.ledger.content.overflow import LOG_HEAD, Hold
from goldcage_core.ledger.records import Report
from goldcage_core.objectstore import open_store
from goldcage_core.patience import patience
from goldcage_workers.attempts.live_log import LiveLog, LogSender
from goldcage_workers.images.pulling import PullingStore
from goldcage_workers.images.pushed import push
from tests.core.objectstore.test_images_and_audit import build
from tests.support.environment import DUMMY_AWS_KEYS, keep_aws_on_loopback
from tests.support.waiting import WAIT, until

DATA = bytes(range(256)) * (8 << 10)
in_a_folder = pytest.mark.parametrize("store", ["folder"], indirect=True)


class Cancelled(Exception):
    pass


def cancel(*_):
    raise Cancelled


@pytest.fixture
def times_out(monkeypatch):
    """Surrounds a call that must time out. Only that has a deadline which a stall could pass."""
    monkeypatch.setenv("GOLDCAGE_REDIS_PATIENCE", "0")
    monkeypatch.setattr("goldcage_core.patience.LEAST_SILENCE", WAIT)

    @contextmanager
    def briefly(words):
        with monkeypatch.context() as patch, pytest.raises(Unavailable, match=words) as caught:  # noqa: PT012
            patch.setattr("goldcage_core.patience.LEAST_SILENCE", 0.5)
            yield caught

    return briefly


@pytest.fixture
def hang(store):
    """Puts a FIFO in a stored file's place. Gives a function that brings the file back."""
    pipes = []

    def replace(key):
        path = f"{store.address}/v1/{key}"
        os.rename(path, kept := f"{store.address}/kept{len(pipes)}")
        os.mkfifo(path)
        os.link(path, pipe := f"{store.address}/pipe{len(pipes)}")
        pipes.append(pipe)
        return lambda: os.replace(kept, path)

    yield replace
    for pipe in pipes:
        os.close(os.open(pipe, os.O_RDWR))


@pytest.fixture
def endpoint(monkeypatch):
    """A store on S3 whose server does what `answer` says with each request."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            head = b"".join(iter(lambda: self.rfile.readline().lower().strip(), b""))
            with suppress(OSError):
                server.answer(self, head)
            over.wait()

    over, server = threading.Event(), socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    keep_aws_on_loopback(monkeypatch, **DUMMY_AWS_KEYS)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_address[1]}")
    server.store, server.answer = open_store(Settings.load(store="s3://bucket")), lambda *_: None
    server.store._client()
    yield server
    over.set()
    server.shutdown()
    server.server_close()


def begin_reply(handler, size):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size)


@in_a_folder
def test_a_clients_read_of_a_hung_file_has_a_deadline(times_out, store, hang, cage, hand):
    job = cage.submit(Action.shell("true"))
    hand.finish(hand.begin(), files={"out": DATA})
    hang(next(store.list("jobs/")).key)
    with times_out("does not answer"):
        job.result(0).files["out"]


@in_a_folder
def test_a_hung_read_yields_to_cancel_and_goes_on_when_the_file_is_back(store, hang, monkeypatch):
    monkeypatch.setattr("goldcage_core.patience.FRESH_TRY", 0.3)
    store.put("a/b", [DATA])
    bring_back = hang("a/b")
    with patience(WAIT, cancel), pytest.raises(Cancelled):
        next(store.get("a/b"))
    pending = [bring_back]
    with patience(WAIT, lambda: pending and pending.pop()()):
        assert b"".join(store.get("a/b")) == DATA


def test_every_call_to_a_silent_server_has_a_deadline_and_yields_to_cancel(times_out, endpoint):
    store = endpoint.store
    for call in (
        lambda: store.put("a/b", [b"x"]),
        lambda: next(store.get("a/b")),
        lambda: next(store.list("a/")),
        lambda: store.remove("a/"),
    ):
        with patience(WAIT, cancel), pytest.raises(Cancelled):
            call()
        with times_out("does not answer") as caught:
            call()
        assert "bucket" not in caught.value.public_message


def test_a_download_that_stops_in_mid_body_is_asked_for_again(endpoint, monkeypatch):
    def answer(handler, head):
        at = int(head.partition(b"bytes=")[2].partition(b"-")[0] or 0)
        begin_reply(handler, len(DATA) - at)
        handler.wfile.write(DATA[at : None if at else -100_000])

    endpoint.answer = answer
    with patience(WAIT, waiting=cancel), pytest.raises(Cancelled):
        list(endpoint.store.get("a/b"))
    monkeypatch.setattr("goldcage_core.patience.FRESH_TRY", 0.5)
    assert b"".join(endpoint.store.get("a/b")) == DATA


def test_a_download_that_crawls_is_not_cut(endpoint, monkeypatch):
    def answer(handler, _):
        begin_reply(handler, 1 << 20)
        for _ in range(64):
            handler.wfile.write(bytes(1 << 14))
            time.sleep(0.04)

    endpoint.answer = answer
    monkeypatch.setattr("goldcage_core.patience.LEAST_SILENCE", 2)
    with patience(0):
        assert b"".join(endpoint.store.get("a/b")) == bytes(1 << 20)


def test_an_upload_that_crawls_is_not_cut(endpoint, monkeypatch):
    def answer(handler, _):
        handler.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        for _ in range(len(DATA) >> 15):
            taken.append(handler.rfile.read(1 << 15))
            time.sleep(0.03)
        begin_reply(handler, 0)

    endpoint.answer, taken = answer, []
    monkeypatch.setattr("goldcage_core.patience.LEAST_SILENCE", 1)
    monkeypatch.setattr("goldcage_core.objectstore.s3.DRAIN", 1 << 16)
    with patience(0):
        endpoint.store.put("a/b", [DATA])
    assert b"".join(taken) == DATA


@in_a_folder
def test_a_hung_pull_holds_up_only_its_own_image_and_those_who_wait_may_leave(
    times_out, store, hang, tmp_path
):
    for name in "ab":
        push(store, build(tmp_path / "builder", name))
    images = PullingStore(tmp_path / "worker", store, 10)
    bring_back = hang(next(store.list("images/archives/a/")).key)
    pulling, leave = threading.Event(), threading.Event()

    def pull():
        with (
            suppress(Cancelled),
            patience(WAIT, lambda: cancel() if leave.is_set() else pulling.set()),
        ):
            images.get("a")

    (thread := threading.Thread(target=pull)).start()
    assert pulling.wait(WAIT)
    assert images.get("b").name == "b"
    with times_out("stalled"):
        images.get("a")
    with patience(WAIT, cancel), pytest.raises(Cancelled):
        images.get("a")
    leave.set()
    thread.join()
    bring_back()
    assert images.get("a").name == "a"


@in_a_folder
def test_a_log_that_waits_for_the_store_holds_up_no_other_and_no_result(
    store, cage, hand, ledger, monkeypatch
):
    stuck, release = threading.Event(), threading.Event()
    monkeypatch.setattr(ledger.connection.objects, "_make", lambda _: (stuck.set(), release.wait()))
    for name in ("LEAST_SILENCE", "FRESH_TRY"):
        monkeypatch.setattr(f"goldcage_core.patience.{name}", 10 * WAIT)
    monkeypatch.setattr("goldcage_core.ledger.content.writer.LAST_WAIT", 0.1)
    sender, flood = LogSender(), bytes(LOG_HEAD + (2 << 20))
    loud, claim = cage.submit(Action.shell("true")), hand.begin()
    quiet, other = cage.submit(Action.shell("true")), hand.begin()
    try:
        (log := LiveLog(claim, sender)).write("stdout", flood)
        assert stuck.wait(WAIT)
        LiveLog(other, sender).write("stdout", b"heard")
        until(lambda: list(quiet.logs()), "the other job's log")
        rest = log.rest() + entry("stdout", b"end")
        claim.finish("succeeded", Report(), began=True, exit_code=0, log=rest)
    finally:
        release.set()
    assert loud.result(0).stdout == flood + b"end"


@in_a_folder
def test_a_folder_that_cannot_be_swept_keeps_no_other(store, cage, hand, ledger, monkeypatch):
    ids = []
    for action in repeat(Action.shell("true", files={"in": DATA}), 4):
        ids.append(cage.submit(action).id)
        hand.finish(hand.begin())
        ledger.admin.delete(ids[-1])

    def remove(folder):
        if ids[0] in folder:
            raise Unavailable("it is stuck")
        store.remove(folder)

    monkeypatch.setattr(ledger.connection.objects, "remove", remove)
    with pytest.raises(Unavailable):
        ledger.sweeper.sweep()
    assert [key.split("/")[1] for key, _ in store.list("jobs/")] == ids[:1]
    monkeypatch.setattr(ledger.connection.objects, "remove", store.remove)
    assert ledger.sweeper.sweep() == 1


@in_a_folder
def test_a_fleet_in_which_nothing_can_upload_need_not_wait_for_holds(store, ledger):
    Hold(ledger.connection, "a" * 24).put(f"jobs/{'a' * 24}/in/0", [b"abandoned"])
    assert ledger.sweeper.sweep() == 0
    ledger.sweeper.end_holds()
    assert ledger.sweeper.sweep() == 1


@in_a_folder
def test_what_no_control_sweeps_is_left_to_a_stand_in(store, cage, hand, ledger):
    job = cage.submit(Action.shell("true", files={"in": DATA}))
    hand.finish(hand.begin())
    ledger.admin.delete(job.id)
    assert ledger.sweeper.sweep_if_neglected() == 0
    assert ledger.sweeper.sweep_if_neglected() == 1
    assert not list(store.list("jobs/"))
