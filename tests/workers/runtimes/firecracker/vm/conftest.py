import os
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from goldcage_core.config.settings import Settings
from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.images.store import ImageStore
from goldcage_workers.runtimes.firecracker import Firecracker
from goldcage_workers.runtimes.host.enclosures import Enclosures
from tests.support.remains import remains


@pytest.fixture(scope="package")
def settings():
    return Settings.load()


@pytest.fixture(scope="package")
def shape(settings):
    return Shape(image=ImageStore(settings.home).get("base"))


@pytest.fixture(scope="package")
def runtime(settings, shape):
    """It has a template for `shape`."""
    with closing(Firecracker(settings)) as runtime:
        runtime.check()
        runtime.start(shape).destroy()
        yield runtime


@pytest.fixture
def enclosures(settings, monkeypatch):
    """The ids of the enclosures that this test makes. Nothing of them may outlive it."""
    made, create = [], Enclosures.create

    def recording(self):
        enclosure = create(self)
        made.append(enclosure.id)
        return enclosure

    monkeypatch.setattr(Enclosures, "create", recording)
    yield made
    assert [left for enclosure in made for left in remains(enclosure)] == []


@pytest.fixture
def start(runtime, shape, enclosures):
    """Starts VMs that are destroyed when the test ends."""
    with ExitStack() as stack:

        def start(runtime=runtime, shape=shape):
            vm = runtime.start(shape)
            stack.callback(vm.destroy)
            return vm

        yield start


@pytest.fixture
def private(settings, runtime):
    """A home whose templates a test may ruin. It begins with links to the shared ones."""
    shared = settings.home / "firecracker"
    with tempfile.TemporaryDirectory(dir=settings.home) as folder:
        state = Path(folder, "firecracker")
        (state / "snapshots").mkdir(parents=True)
        (state / "current").symlink_to(shared / "current")
        Path(folder, "images").symlink_to(settings.home / "images")
        for file in shared.glob("snapshots/*/*"):
            link = state / file.relative_to(shared)
            link.parent.mkdir(exist_ok=True)
            os.link(file, link)
        yield settings.model_copy(update={"home": Path(folder)})
