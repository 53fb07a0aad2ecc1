"""The worker processes of one host, which promise the same memory."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from goldcage_core.ledger.jobs.claim import Claim
from goldcage_workers.intake import making_room, promises, shares
from goldcage_workers.intake.headroom import Host
from goldcage_workers.runtimes.gvisor.pinning import Pin, Pins
from goldcage_workers.runtimes.host import board as boards
from goldcage_workers.runtimes.host.board import Board, Budget
from tests.support.waiting import WAIT, until
from tests.workers.intake.test_shares import GIB, TIB, Taker

PROMISES_ALL = """
import pathlib, sys
from goldcage_workers.runtimes.host.board import board
with board.joined(pathlib.Path(sys.argv[1])):
    board.post(held=[["a", 1 << 20, 0]])
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "boards" / "fleet"


@pytest.fixture
def join(path):
    with ExitStack() as stack:

        def joined(where=path):
            stack.enter_context((board := Board()).joined(where))
            return board

        yield joined


@pytest.fixture
def pair(ledger, join, monkeypatch):
    """Two processes' admissions, on a host of 24 GiB that is not overcommitted."""
    monkeypatch.setattr(making_room, "MAKE_ROOM", 10 * WAIT)
    monkeypatch.setattr(making_room, "HEEDED_FOR", 10 * WAIT)
    monkeypatch.setattr(shares, "OVERDUE", 10 * WAIT)
    host = Host(24 * GIB, 24 * GIB, TIB)
    with ExitStack() as stack:
        yield [Taker(ledger, stack, host, join(), overcommit=1, reserve_mb=0) for _ in range(2)]


def test_a_job_of_all_the_memory_waits_for_a_peers_and_holds_that_peer_back(pair):
    first, second = pair
    small = first.job("a", 512)
    whole = second.submit("b", 24 * GIB)
    assert not second.take()
    assert first.admission.instead("medium") == second.admission.instead("medium") == []

    first.holds[small].close()
    assert first.admission.instead("medium") == []
    assert second.admission.instead("medium") == [whole]
    assert second.admission.admit("medium", [whole])
    assert first.admission.instead("medium") is None
    assert not first.job("c", 16)


def test_memory_that_is_on_offer_to_a_claim_is_not_promised_again(pair, ledger, monkeypatch):
    first, second = pair
    claim_all, meanwhile = ledger.claims.claim_all, []

    def overtaken(*arguments, **limits):
        monkeypatch.undo()
        claims = claim_all(*arguments, **limits)
        meanwhile.extend([second.job("b", 22 * GIB), second.job("c", GIB)])
        return claims

    monkeypatch.setattr(ledger.claims, "claim_all", overtaken)
    assert first.job("a", 4 * GIB)
    assert list(map(bool, meanwhile)) == [False, True]


@pytest.mark.parametrize("held_gib", [0, 2])
def test_claims_at_the_same_moment_leave_other_tenants_their_part(
    pair, ledger, monkeypatch, held_gib
):
    first, second = pair
    assert not held_gib or first.job("a", held_gib * GIB)
    claim_all, meanwhile = ledger.claims.claim_all, []

    def overtaken(*arguments, **limits):
        claims = claim_all(*arguments, **limits)
        if isinstance(claims[0], Claim):
            monkeypatch.setattr(ledger.claims, "claim_all", claim_all)
            meanwhile.append(second.job("a", (10 - held_gib) * GIB))
        return claims

    monkeypatch.setattr(ledger.claims, "claim_all", overtaken)
    assert first.job("a", 12 * GIB)
    assert list(map(bool, meanwhile)) == [False]


def test_jobs_that_end_together_share_a_post_and_the_last_one_makes_it(pair, monkeypatch):
    monkeypatch.setattr(promises, "BURST", WAIT)
    first, second = pair
    jobs = [first.job("a", GIB) for _ in range(3)]
    for lease in first.leases.all()[:2]:
        lease.has_result = True
    seen = []
    for job in jobs[:2]:
        first.holds[job].close()
        seen.append(second.admission._promises.read().jobs_mb)
    assert seen == [3 * GIB, GIB]


def test_a_tenants_share_of_memory_is_of_the_whole_host(pair):
    first, second = pair
    assert first.job("a", 20 * GIB)
    over = second.submit("a", 2 * GIB)
    assert not second.take()
    assert "its tenant's share" in second.why(over)
    assert second.job("b", 2 * GIB)


def test_a_tenants_small_jobs_wait_for_its_large_one_in_every_process(pair):
    first, second = pair
    small = second.job("a", 512)
    whole = first.submit("a", 24 * GIB)
    assert not first.take()
    assert not second.job("a", 16)
    other = second.job("b", 16)
    assert other

    for job in (other, small):
        second.holds[job].close()
    assert second.take() == [whole]


def test_more_tenants_than_a_post_could_name_still_count(pair):
    first, second = pair
    assert all(first.job(f"{number:0128}", 512) for number in range(40))
    assert not second.job("d", 5 * GIB)


def test_a_killed_peers_promises_lapse(pair, path):
    argv = [sys.executable, "-c", PROMISES_ALL, path]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:
        peer.stdout.readline()
        job = pair[0].submit("b", 512)
        assert not pair[0].take()
        peer.kill()
    until(lambda: pair[0].admission.instead("medium") == [job], "its promise to lapse")


def test_a_budget_counts_what_peers_have_taken_and_not_another_boards(join, path):
    ours, peers, apart = (Budget("lent", on) for on in (join(), join(), join(path.with_name("b"))))

    def left(taken):
        return 10 - taken

    with peers.take(7, left), apart.take(10, left) as whole, ours.take(7, left) as part:
        assert (part, whole) == (3, 10)
    with ours.take(20, left) as part:
        assert part == 10


def test_peers_pin_their_sandboxes_to_different_processors(join, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    monkeypatch.setattr(Pins, "_watch", lambda _: None)
    pins = [Pin(peer, None) for peer in [Pins(join()) for _ in range(4)] * 4]
    for pin in pins:
        pin.wake()
    assert {pin.processor for pin in pins} == set(range(16))


def test_a_post_that_cannot_be_made_is_granted_nothing(join):
    (board := join()).post(large="x" * boards.PAGE)
    with Budget("lent", board).take(1, lambda _: 1) as part:
        assert part == 0


def test_the_last_to_leave_removes_the_board(path):
    with Board().joined(path):
        with Board().joined(path):
            pass
        assert path.exists()
    assert not path.exists()


def test_a_peer_goes_on_from_a_turn_that_made_no_room(monkeypatch):
    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(making_room, "time", clock)
    first, second = making_room.MakingRoom(), making_room.MakingRoom()
    assert first.begin("large", "medium", GIB)
    second.adopt(json.loads(json.dumps([first.state])))
    assert second.awaited() == first.awaited()

    clock.now += making_room.MAKE_ROOM * (1 + making_room.THEN_CARRY_ON) - 1
    assert not second.begin("large", "medium", GIB)
    clock.now += 1
    assert second.begin("large", "medium", GIB)
    first.adopt([second.state])
    assert first.awaited().until == clock.now + 2 * making_room.MAKE_ROOM
