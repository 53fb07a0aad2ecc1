import pytest

from goldcage_core.config.settings import Settings
from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.images.store import ImageStore
from goldcage_workers.runtimes.gvisor import Gvisor, erofs, runsc


@pytest.fixture(scope="session")
def shape():
    return Shape(image=ImageStore(Settings.load().home).get("base"))


@pytest.fixture
def home(tmp_path):
    """A home of the test's own, so that whatever is in it was made by the test."""
    for name in "bin", "images":
        (tmp_path / name).symlink_to(Settings.load().home / name)
    return tmp_path


@pytest.fixture
def gvisor(request, home, monkeypatch):
    """The gVisor runtime, laid out as its runsc's release needs unless the test names a variant.

    Under "gofer" a gofer serves the root. "later" is the layout of releases from 20241217, an
    EROFS root beside a gofer, which 20240729 can run too.
    """
    variant = getattr(request, "param", "usual")
    if variant == "later":
        monkeypatch.setattr(runsc.Runsc, "needs_gofer", True)
    if variant == "gofer":
        monkeypatch.setattr(erofs, "for_start", lambda *_: None)
    runtime = Gvisor(Settings(home=home))
    runtime.check()
    yield runtime
    runtime.close()
    assert list(home.glob("run/gvisor/*")) == []
