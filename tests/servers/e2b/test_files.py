"""Files and watches, through E2B's newest Python SDK."""

import asyncio
import io
import random

import e2b
import httpx
import pytest

from tests.servers.e2b.support import options, out
from tests.support.waiting import WAIT, until


@pytest.mark.parametrize(
    "how", [{}, {"use_octet_stream": True}, {"gzip": True}], ids=["form", "raw", "gzip"]
)
@pytest.mark.parametrize("size", [0, 3_000_000])
def test_content_comes_back_as_it_went(sandbox, how, size):
    content = random.Random(size).randbytes(size)
    written = sandbox.files.write('~/deep/a "b" é;.bin', content, **how)
    assert written.path == '/home/user/deep/a "b" é;.bin'
    assert sandbox.files.read(written.path, "bytes") == content


def test_several_are_written_at_once_and_listed(sandbox):
    names = ["tree/a.txt", 'tree/sub/"é".txt']
    sandbox.files.write_files([{"path": name, "data": name} for name in names], metadata={"k": "v"})
    out(sandbox, "ln -s sub tree/z")
    assert [
        (
            each.path.removeprefix("/home/user/"),
            each.type.value,
            each.permissions,
            each.owner,
            each.metadata,
        )
        for each in sandbox.files.list("tree", depth=2)
    ] == [
        (names[0], "file", "-rw-r--r--", "user", {"k": "v"}),
        ("tree/sub", "dir", "drwxr-xr-x", "user", None),
        (names[1], "file", "-rw-r--r--", "user", {"k": "v"}),
        ("tree/z", "symlink", "lrwxrwxrwx", "user", None),
    ]
    assert sandbox.files.get_info("tree/z").symlink_target == "/home/user/tree/sub"
    sandbox.files.write(names[0], io.BytesIO(b"again"))
    assert sandbox.files.get_info(names[0]).metadata is None


def test_the_user_is_given_what_only_root_could_make(sandbox):
    sandbox.files.write("/srv/new/file", "text")
    assert (sandbox.files.make_dir("/opt/a/b"), sandbox.files.make_dir("/opt/a/b")) == (True, False)
    sandbox.files.rename("/srv/new/file", "/mnt/c/file")
    sandbox.files.write("own", "text", user="root")
    owners = out(sandbox, "sudo stat -c %U /srv/new /opt/a /mnt/c /mnt/c/file /srv /root/own")
    assert owners.split() == ["user"] * 4 + ["root"] * 2


def test_what_is_missing_says_so(sandbox):
    sandbox.files.remove("never")
    sandbox.files.write("plain", "")
    assert not sandbox.files.exists("plain/under")
    for call in (sandbox.files.read, sandbox.files.list, sandbox.files.watch_dir):
        with pytest.raises(e2b.FileNotFoundException, match="/home/user/never"):
            call("never")
    for call in (lambda: sandbox.files.read("/etc"), lambda: sandbox.files.remove("")):
        with pytest.raises(e2b.InvalidArgumentException):
            call()


def test_a_signed_address_does_only_what_was_signed(sandbox):
    with httpx.Client(trust_env=False, timeout=WAIT) as web:
        assert web.post(sandbox.upload_url("signed"), files={"file": b"text"}).is_success
        address = sandbox.download_url("signed", use_signature_expiration=600)
        assert web.get(address).text == "text"
        for refused in (
            web.get(address.replace("signed", "other")),
            web.post(address, content=b""),
            web.get(sandbox.download_url("signed", use_signature_expiration=-5)),
            web.get(address.partition("&")[0]),
        ):
            assert refused.status_code == 401


def test_a_polled_watch_gives_each_event_once(sandbox):
    sandbox.files.make_dir("polled")
    watch, seen = sandbox.files.watch_dir("polled", recursive=True), []
    out(sandbox, "cd polled; mkdir a; mv a b; rmdir b")
    until(lambda: seen.extend(watch.get_new_events()) or len(seen) >= 4, "the events")
    assert [(each.type.value, each.name) for each in seen + watch.get_new_events()] == [
        *(("create", "a"), ("rename", "a"), ("create", "b"), ("remove", "b"))
    ]
    watch.stop()


def test_a_streamed_watch_ends_with_its_reader(site, sandbox):
    async def first_event():
        where = options(site.gateway, sandbox.connection_config.api_key)
        same, events = await e2b.AsyncSandbox.connect(sandbox.sandbox_id, **where), asyncio.Queue()
        await same.files.make_dir("streamed")
        watch = await same.files.watch_dir("streamed", events.put_nowait, include_entry=True)
        await same.files.write("streamed/new", "text")
        event = await asyncio.wait_for(events.get(), WAIT)
        await watch.stop()
        return event

    event = asyncio.run(first_event())
    assert (event.type.value, event.entry.path) == ("create", "/home/user/streamed/new")
    jobs = site.gateway.ledger.admin.jobs
    until(lambda: not [*jobs(session=sandbox.sandbox_id, status="running")], "the watch to end")
