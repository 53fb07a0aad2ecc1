"""What is particular to Wasm. The conformance suite covers what it shares with the others."""

import os

import pytest
from wasmtime import wat2wasm

from goldcage import Action, Client, GoldcageError, InvalidAction
from goldcage_infra.images.wasm_modules import register
from goldcage_workers.images.store import ImageStore
from goldcage_workers.runtimes.wasm import cache
from tests.support.cache import CACHE, filling
from tests.support.fleet import Fleet
from tests.support.processes import alive, descendants, those, wait_until_gone
from tests.support.redis_server import RedisServer
from tests.support.waiting import WAIT, until
from tests.workers.runtimes.wasm.cpython import register_python
from tests.workers.runtimes.wasm.programs import module

# Kept between runs, because compiling CPython takes a while.
HOME = CACHE / "wasm-tests"

# On a new host, the first test also downloads and compiles it.
pytestmark = [pytest.mark.needs_setup, pytest.mark.timeout(900)]


def start_worker(fleet, home=HOME):
    return fleet.start_worker("low", runtime="wasm", env={"GOLDCAGE_HOME": home})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, store = tmp_path_factory.mktemp("wasm"), ImageStore(HOME)
    (folder / "files" / "data").mkdir(parents=True)
    (folder / "files" / "data" / "given.txt").write_text("given")
    (folder / "files" / "data" / "link").symlink_to("/etc/passwd")
    with filling(HOME):
        register_python(store)
        if "python-with-data" not in store.names():
            _register_beside(store, store.get("python").rootfs / cache.MODULE, folder / "files")
    with (
        RedisServer(folder / "redis") as redis,
        Fleet(redis.url, folder / "fleet") as fleet,
        Client(redis.url) as cage,
    ):
        start_worker(fleet)
        yield lambda what, **options: cage.run(Action.wasm(what, **options), WAIT)


def _register_beside(store, python, files):
    """With the code that is compiled already, as it is the same module."""
    compiled = cache.registered(store.get("python").rootfs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "compile_file", lambda _, target: os.link(compiled, target))
        register(store, "python-with-data", python, files, {"GREETING": "hello"})


def test_a_registered_cpython_runs_a_script(run):
    script = "import json, sys\njson.dump([sys.platform, sys.argv, input()], open('out', 'w'))\n1/0"
    result = run(
        "python", args=["main.py", "é"], files={"main.py": script}, stdin="x", outputs=["out"]
    )
    assert result.files["out"] == b'["wasi", ["main.py", "\\u00e9"], "x"]'
    assert (result.status, result.exit_code) == ("failed", 1)
    assert "ZeroDivisionError" in result.stderr_text
    assert (result.risk, result.runtime) == ("low", "wasm")
    assert result.image == ImageStore(HOME).get("python").digest


REACH = """
import os
print(sorted(os.environ), open("/data/given.txt").read())
for path, mode in [("/data/given.txt", "w"), ("/data/new", "w"), ("/data/link", "r"),
                   ("../stdin", "r"), ("/etc/passwd", "r"), ("/module.cwasm", "r")]:
    try:
        open(path, mode)
        print("opened", path)
    except OSError:
        pass
"""


def test_a_module_has_only_what_it_was_given(run):
    result = run("python-with-data", args=["-c", REACH], env={"MINE": "1"}, stdin="x")
    assert result.stdout_text == "['GREETING', 'MINE', 'TRACEPARENT'] given\n", result.stderr_text


@pytest.mark.parametrize(
    ("source", "code", "message"),
    [
        (module("trap"), 134, "unreachable"),
        (module("exit137"), 137, ""),
        (b"#!/bin/sh", 126, "neither binary Wasm"),
        (b"\0asm\1\0\0\0\xff", 126, "not a WASI"),
        (b"(module)", 126, "no _start"),
        (b'(module (import "env" "x" (func)) (func (export "_start")))', 126, "env::x"),
    ],
    ids=range(6),
)
def test_a_bad_module_is_a_failed_action_that_says_why(run, source, code, message):
    result = run(source)
    assert (result.status, result.exit_code, len(result.attempts)) == ("failed", code, 1)
    assert message in result.stderr_text


@pytest.mark.parametrize("start", [b"\xef\xbb\xbf", b"\r\n  ", b";; A note.\r\n", b"(; A note. ;)"])
def test_text_is_read_as_people_save_it(run, start):
    result = run(start + b'(module (func (export "_start")))')
    assert result.status == "succeeded", result.stderr_text


def test_the_deadline_holds_during_a_sleep(run):
    result = run(module("sleep"), timeout=3)
    assert (result.status, result.stdout) == ("timed_out", b"before\n")


def test_the_deadline_holds_during_compilation_and_caches_nothing(run):
    before = set((HOME / "cache" / "wasm").iterdir())
    python = (ImageStore(HOME).get("python").rootfs / cache.MODULE).read_bytes()
    assert run(python, args=["-c", "pass"], timeout=0.5).status == "timed_out"
    assert set((HOME / "cache" / "wasm").iterdir()) == before


def test_a_module_is_compiled_once(run):
    folder, before = HOME / "cache" / "wasm", set((HOME / "cache" / "wasm").iterdir())
    number = os.urandom(3).hex()
    source = bytes(
        wat2wasm(f'(module (global i32 (i32.const 0x{number})) (func (export "_start")))')
    )
    assert run(source).status == "succeeded"
    (compiled,) = set(folder.iterdir()) - before
    # If the cached code is what runs, then changing it changes the result.
    cache.compile_file(_written(folder / "other", module("exit7")), compiled)
    try:
        assert run(source).exit_code == 7
    finally:
        compiled.unlink()
        (folder / "other").unlink()


def _written(path, data):
    path.write_bytes(data)
    return path


def test_an_unknown_module_is_refused_with_the_nearest(run):
    with pytest.raises(InvalidAction, match="wasm: no worker has 'pyton'; did you mean 'python'"):
        run("pyton")


def test_a_module_runs_unprivileged_and_dies_with_its_worker(cage, fleet, tmp_path):
    worker = start_worker(fleet, tmp_path)
    job = cage.submit(Action.wasm(module("sleep"), timeout=600))
    assert next(job.logs(follow=True)).data == b"before\n"
    # Warm sandboxes come and go meanwhile, but are root until they are given a module.
    (running,) = those(alive(descendants(worker)), lambda each: each.uids().real != 0)
    assert sorted(os.listdir(f"/proc/{running.pid}/root")) == ["module.cwasm", "scratch"]
    assert os.readlink(f"/proc/{running.pid}/ns/net") != os.readlink("/proc/self/ns/net")
    assert "GOLDCAGE_REDIS_URL" not in running.environ()
    worker.kill()
    until(lambda: not list((tmp_path / "run" / "wasm").iterdir()), "its remains to go")
    wait_until_gone([running], "the module to die")


def test_registering_refuses_what_could_not_run(tmp_path):
    store, good = ImageStore(tmp_path), _written(tmp_path / "good.wasm", module("nothing"))
    with pytest.raises(GoldcageError, match="could not be compiled: not a WASI"):
        register(store, "bad", _written(tmp_path / "bad.wasm", b"nonsense"))
    with pytest.raises(GoldcageError, match="given only folders"):
        register(store, "loose", good, _written(tmp_path / "loose", b"").parent)
    assert store.names() == []


def test_the_cache_drops_the_least_recently_used(tmp_path):
    for age, name in enumerate("cab"):
        os.utime(_written(tmp_path / f"{name}.cwasm", bytes(10)), (age, age))
    cache.trim(tmp_path, 25)
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["a", "b"]
