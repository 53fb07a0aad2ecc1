"""What needs a folder gets one for an image that came from the store as a file."""

import shutil
from contextlib import ExitStack, closing

import pytest
from wasmtime import wat2wasm

from goldcage_core.config.settings import Settings
from goldcage_core.objectstore import open_store
from goldcage_infra.images.wasm_modules import register
from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.images.pulling import PullingStore
from goldcage_workers.images.pushed import push
from goldcage_workers.images.store import ImageStore
from goldcage_workers.images.tool_lists import narrow
from goldcage_workers.runtimes.registry import runtime_named
from tests.support.dockerd import Dockerd
from tests.workers.support import run, say

pytestmark = pytest.mark.needs_setup


@pytest.fixture
def pulled(tmp_path):
    def through_the_store(image):
        (tmp_path / "objects").mkdir()
        push(objects := open_store(Settings.load(store=str(tmp_path / "objects"))), image)
        images = PullingStore(tmp_path / "worker", objects, 100)
        there = images.get(image.name)
        assert not there.rootfs.exists()
        return images, there

    return through_the_store


@pytest.fixture
def echo(shape, store):
    """An image with only that program, and none of the shared data."""
    source = narrow(ImageStore(Settings.load().home), shape.image, ["echo"]).rootfs
    with store.staging() as folder:
        bulk = shutil.ignore_patterns("share", "ssl", "terminfo")
        shutil.copytree(source, folder / "root", symlinks=True, ignore=bulk)
        return store.install("echo", folder / "root", {})


@pytest.mark.parametrize(
    "driver", ["bubblewrap", pytest.param("gvisor-docker", marks=pytest.mark.slow)]
)
def test_a_runtime_that_binds_folders_runs_it(pulled, echo, home, driver, monkeypatch):
    with ExitStack() as stack:
        if driver == "gvisor-docker":
            for name, value in stack.enter_context(Dockerd()).env.items():
                monkeypatch.setenv(name, value)
        runtime = stack.enter_context(closing(runtime_named(driver, Settings(home=home))))
        runtime.check()
        sandbox = runtime.start(Shape(image=pulled(echo)[1]))
        assert say(sandbox, "", "command", args=["echo", "up"]) == "up\n"


def test_a_tool_list_is_taken_from_it(pulled, echo):
    assert (narrow(*pulled(echo), ["echo"]).rootfs / "usr/bin/echo").is_file()


def test_a_wasm_module_runs(pulled, store, home, tmp_path):
    (module := tmp_path / "module.wasm").write_bytes(wat2wasm('(module (func (export "_start")))'))
    _, image = pulled(register(store, "module", module))
    with closing(runtime_named("wasm", Settings(home=home))) as runtime:
        runtime.check()
        assert run(runtime.start(Shape(image=image)), "", "wasm")[0].status == "succeeded"
