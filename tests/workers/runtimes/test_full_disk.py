"""What each runtime's sandboxes say when the host's disk is short, on a small disk of our own."""

import errno
import time
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.errors import HostError, InvalidAction, Unavailable
from goldcage_workers.agent_link import exchange, greeting
from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.agent_link.task import Task
from goldcage_workers.images.store import ImageStore
from goldcage_workers.runtimes.host.host_disk import FULL, host_disk
from goldcage_workers.runtimes.registry import runtime_named
from tests.support.dockerd import Dockerd
from tests.support.small_disk import small_disk
from tests.support.waiting import WAIT, until
from tests.workers.runtimes.wasm.programs import writer
from tests.workers.stepping import Stepping
from tests.workers.support import Recorder

pytestmark = pytest.mark.needs_setup

LINUX = ["bubblewrap", "gvisor", "gvisor-docker"]
everywhere = pytest.mark.parametrize("runtime", [*LINUX, "wasm"], indirect=True)
on_linux = pytest.mark.parametrize("runtime", LINUX, indirect=True)

WRITER = """
try:
    with open("a", "wb", buffering=0) as file:
        for _ in range({}):
            file.write(b"x" * (1 << 20))
except OSError as error:
    raise SystemExit(error.errno)
"""
SMALL_WRITE = "head -c 2M /dev/urandom >out && sync out"


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    with small_disk(tmp_path_factory.mktemp("disk"), 200) as mounted:
        yield mounted


@pytest.fixture(scope="module")
def docker_that_sees_it(disk):
    with Dockerd() as started:
        yield started


@pytest.fixture
def runtime(request, disk, monkeypatch):
    if request.param == "gvisor-docker":
        for name, value in request.getfixturevalue("docker_that_sees_it").env.items():
            monkeypatch.setenv(name, value)
    with closing(runtime_named(request.param, Settings(home=disk.home))) as opened:
        opened.check()
        yield opened


@pytest.fixture
def start(runtime):
    with ExitStack() as stack:

        def started(**limits):
            image = runtime.usual_image(ImageStore(runtime.settings.home))
            sandbox = runtime.start(Shape(image=image, **limits))
            stack.callback(sandbox.destroy)
            return sandbox

        yield started


@contextmanager
def full(disk):
    """Full for long enough that the guard's own thread has seen it."""
    with disk.full():
        until(lambda: host_disk(disk.home)._free < FULL, "the guard to look")
        yield


def write(runtime, sandbox, megabytes):
    kind, source = "python", WRITER.format(megabytes).encode()
    if runtime.runs_wasm:
        kind, source = "wasm", writer(megabytes)
    return exchange.run(sandbox, Task(kind=kind, source=source, timeout=WAIT), Recorder())


@everywhere
def test_a_sandbox_that_outgrows_the_host_is_stopped_and_spends_a_try(runtime, start):
    culprit, bystander = start(), start()
    assert write(runtime, culprit, 800).status != "succeeded"
    with pytest.raises(HostError, match="the worker's disk had no room for more than"):
        culprit.verify()
    culprit.destroy()
    assert write(runtime, bystander, 2).status == "succeeded"
    bystander.verify()


@everywhere
def test_filling_its_own_disk_is_the_actions_own_failure(runtime, start):
    sandbox = start(disk_mb=48)
    outcome = write(runtime, sandbox, 64)
    assert outcome.exit_code == errno.ENOSPC
    sandbox.verify()


@everywhere
def test_no_sandbox_starts_on_a_full_disk_and_that_spends_no_try(runtime, start, disk):
    with disk.full(), pytest.raises(Unavailable, match="disk was full"):
        start()
    assert write(runtime, start(), 2).status == "succeeded"


@on_linux
def test_a_bystander_is_the_fleets_fault_even_when_the_disk_has_room_again(runtime, disk):
    with Stepping(runtime) as session:
        with full(disk):
            session.run("shell", SMALL_WRITE)
        with pytest.raises(Unavailable, match="the worker's disk"):
            session.sandbox.verify()
    with Stepping(runtime) as session:  # Nothing of the damaged one is used again.
        session.shell(SMALL_WRITE)
        session.sandbox.verify()


@pytest.mark.parametrize("runtime", ["gvisor"], indirect=True)
def test_a_sandbox_whose_kernel_is_shared_is_not_kept_after_a_full_disk(runtime, start, disk):
    sandbox = start(shared=True)
    assert write(runtime, sandbox, 2).status == "succeeded"
    greeting.prepare(sandbox.stream, WAIT)
    with full(disk), suppress(InvalidAction):  # Its script may be what does not fit.
        assert write(runtime, sandbox, 8).exit_code == errno.ENOSPC
    with pytest.raises(Unavailable):
        sandbox.verify()
    assert sandbox.spoiled


@pytest.mark.parametrize("runtime", ["wasm"], indirect=True)
def test_a_module_whose_code_could_not_be_stored_is_the_fleets_fault(runtime, start, disk):
    sandbox = start()
    # By then, the start's own writes say nothing of the time that the disk was full.
    until(
        lambda: time.time() - host_disk(disk.home)._writers[sandbox.id].scratch.last_write() > 0.2
    )
    with full(disk):
        assert write(runtime, sandbox, 0).status == "failed"
    with pytest.raises(Unavailable):
        sandbox.verify()
