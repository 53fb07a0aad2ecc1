"""Sandboxes' lives, snapshots and forks, through E2B's newest Python SDK."""

from datetime import UTC, datetime, timedelta
from functools import partial

import e2b
import pytest
from e2b import Sandbox, SandboxQuery, SandboxState

from tests.servers.e2b.support import out
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("tenant")


def ids(**query):
    pages, found = Sandbox.list(SandboxQuery(**query), limit=1), []
    while pages.has_next:
        found += [each.sandbox_id for each in pages.next_items()]
    return found


def test_one_is_created_listed_extended_and_killed():
    odd = {"a&b=c %": "é" * 500}
    first = Sandbox.create(metadata=odd, envs={"A": "1"}, timeout=100, memory_mb=256)
    second = Sandbox.create()
    assert ids() == [second.sandbox_id, first.sandbox_id]
    assert ids(metadata=odd) == [first.sandbox_id]

    info = first.get_info()
    assert (info.metadata, info.memory_mb, info.template_id) == (odd, 256, "base")
    assert info.end_at - info.started_at == timedelta(seconds=100)
    assert Sandbox.connect(first.sandbox_id, timeout=1).get_info().end_at == info.end_at
    assert out(Sandbox.connect(first.sandbox_id, timeout=900), "echo $A") == "1"
    assert first.get_info().end_at > info.end_at + timedelta(seconds=700)

    waiting = second.commands.run("sleep 600", background=True)
    assert (second.kill(), second.kill(), second.is_running()) == (True, False, False)
    with pytest.raises(e2b.TimeoutException, match="was killed"):
        waiting.wait()
    first.set_timeout(0)
    assert (first.is_running(), ids()) == (False, [])
    with pytest.raises(e2b.SandboxNotFoundException):
        Sandbox.connect(first.sandbox_id)


def test_a_paused_one_comes_back_whole_when_it_is_connected_to():
    sandbox = Sandbox.create()
    cat = sandbox.commands.run("cat", background=True, stdin=True, timeout=0)
    assert (sandbox.pause(), sandbox.pause(), sandbox.is_running()) == (True, False, False)
    assert (ids(state=[SandboxState.PAUSED]), ids(state=[SandboxState.RUNNING])) == (ids(), [])
    with pytest.raises(e2b.TimeoutException, match="paused"):
        sandbox.files.exists("x")
    with pytest.raises(e2b.TimeoutException, match="paused"):
        cat.wait()
    cat = sandbox.connect().commands.connect(cat.pid)
    sandbox.commands.send_stdin(cat.pid, out(sandbox, "sudo id -un"))
    sandbox.commands.close_stdin(cat.pid)
    assert cat.wait().stdout == "root"


def test_a_timeout_can_pause_it_until_its_next_use():
    sandbox = Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    sandbox.commands.run("touch kept; sleep 600", background=True, timeout=0)
    until(lambda: sandbox.files.exists("kept"), "the file")
    sandbox.set_timeout(0)
    until(lambda: sandbox.get_info().state == SandboxState.PAUSED, "the pause")
    assert sandbox.files.exists("kept")
    assert sandbox.get_info().end_at > datetime.now(UTC) + timedelta(seconds=100)


def test_a_create_that_is_repeated_does_nothing_to_its_sandbox(site):
    first = Sandbox.create(idempotency_key="once")
    steps = site.gateway.ledger.sessions.get(first.sandbox_id).steps
    assert Sandbox.create(idempotency_key="once").sandbox_id == first.sandbox_id
    assert site.gateway.ledger.sessions.get(first.sandbox_id).steps == steps


def test_a_create_that_is_given_up_leaves_no_sandbox(site, tenant):
    site.gateway.ledger.admin.pause("medium")
    try:
        with pytest.raises(Exception, match=r"(?i)time"):
            Sandbox.create(request_timeout=1, retries=0)
        listed = partial(site.gateway.ledger.sessions.page, tenant=tenant)
        until(lambda: {each.state for each in listed().items} == {"closed"}, "it to be closed")
    finally:
        site.gateway.ledger.admin.pause("medium", False)


def test_snapshots_and_forks_are_sandboxes_of_their_own():
    parent = Sandbox.create(metadata={"a": "1"}, envs={"A": "1"})
    parent.files.write("note", "parent")
    snapshot = parent.create_snapshot("ready:v1")
    (fork,), copy = parent.fork(timeout=77), Sandbox.create("ready:v1")
    parent.files.write("note", "changed")
    for each in (fork, copy):
        assert out(each, "sudo cat note; echo $A $E2B_SANDBOX_ID") == f"parent1 {each.sandbox_id}"
    info = fork.get_info()
    assert (info.metadata, info.end_at - info.started_at < timedelta(seconds=200)) == (
        {"a": "1"},
        True,
    )
    assert Sandbox.list_snapshots(sandbox_id=parent.sandbox_id).next_items() == [snapshot]
    with pytest.raises(e2b.SandboxException, match="taking the network"):
        Sandbox.create(snapshot.snapshot_id, allow_internet_access=False)
    assert [Sandbox.delete_snapshot(snapshot.snapshot_id) for _ in "12"] == [True, False]


@pytest.mark.parametrize(
    ("asked", "named"),
    [
        ({"network": {"allow_out": ["a.example"], "deny_out": ["0.0.0.0/0"]}}, "allowOut"),
        ({"network": {"deny_out": ["192.0.2.1"]}}, "denyOut"),
        ({"network": {"allow_public_traffic": True}}, "allowPublicTraffic"),
        ({"volume_mounts": {"/data": "disk"}}, "volumeMounts"),
        ({"template": "nonesuch"}, "'nonesuch' not found"),
        ({"metadata": {"a": "b" * 40_000}}, "metadata"),
        ({"envs": dict.fromkeys(map(str, range(2001)), "")}, "2,000 items"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(asked, named):
    with pytest.raises(e2b.SandboxException, match=named):
        Sandbox.create(**asked)
    assert ids() == []


def test_so_is_a_call(sandbox):
    with pytest.raises(e2b.SandboxException, match=r"does not support.*metrics"):
        sandbox.get_metrics()
    with pytest.raises(e2b.SandboxException, match="without its memory"):
        sandbox.pause(keep_memory=False)
    assert sandbox.get_host(80).endswith("does-not-support-get-host.invalid")
