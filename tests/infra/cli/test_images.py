import os
import socket
import stat
import subprocess
from pathlib import Path

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.errors import HostError
from goldcage_workers.images.store import ImageStore


def install(store, name="base", content="one", env=None):
    with store.staging() as folder:
        (folder / "root").mkdir()
        (folder / "root" / "file").write_text(content)
        return store.install(name, folder / "root", env or {})


@pytest.fixture
def store(tmp_path):
    return ImageStore(tmp_path)


def test_the_digest_follows_content_and_environment_only(store):
    first = install(store, "a")
    assert install(store, "b").rootfs == first.rootfs
    assert install(store, "c", content="two").digest != first.digest
    assert install(store, "d", env={"A": "1"}).env == (("A", "1"),)
    assert store.get("d").digest != first.digest
    assert store.names() == ["a", "b", "c", "d"]


def test_a_replaced_image_stays_for_the_sandboxes_that_use_it(store):
    old, new = install(store), install(store, content="two")
    assert store.get("base") == new
    assert (old.rootfs / "file").read_text() == "one"


def test_a_missing_image_gives_the_mend_or_the_nearest_name(store):
    with pytest.raises(HostError, match="goldcage setup"):
        store.get("base")
    install(store, "pandas")
    with pytest.raises(HostError, match="did you mean 'pandas'"):
        store.get("pandsa")
    with pytest.raises(HostError, match="unknown image"):
        store.get("../names/pandas")


@pytest.mark.parametrize(
    ("manifest", "fault"), [("{", "damaged"), ("[]", "damaged"), ('{"version": 2}', "version")]
)
def test_an_unreadable_manifest_is_named_and_a_rebuild_mends_it(store, manifest, fault):
    image = install(store)
    (image.rootfs.parent / "manifest.json").write_text(manifest)
    with pytest.raises(HostError, match=fault):
        store.get("base")
    assert install(store) == image


def test_what_a_dead_builder_left_is_cleared(store):
    (store.root / "staging" / "old").mkdir(parents=True)
    with store.staging() as folder:
        assert os.listdir(folder.parent) == [folder.name]


@pytest.fixture(scope="module")
def base():
    return ImageStore(Settings.load().home).get("base").rootfs


def test_the_base_image_has_no_setuid_program_and_no_device(base):
    modes = {
        path: os.lstat(path).st_mode
        for folder, _, names in os.walk(base)
        for path in (os.path.join(folder, name) for name in names)
    }
    assert len(modes) > 1000
    assert [path for path, mode in modes.items() if mode & (stat.S_ISUID | stat.S_ISGID)] == []
    assert {stat.S_IFMT(mode) for mode in modes.values()} == {stat.S_IFREG, stat.S_IFLNK}


def test_the_base_image_holds_nothing_of_the_host(base):
    assert (base / "etc/hostname").read_text() == "sandbox\n" != socket.gethostname() + "\n"
    assert (base / "etc/resolv.conf").read_text() == ""
    for name in ("etc/apt", "var/lib/apt", "var/log", "work", "home/sandbox", "tmp"):
        assert os.listdir(base / name) == []
    found = subprocess.run(
        ["grep", "-rlF", "images/staging", base / "etc", base / "var"], capture_output=True
    )
    assert found.stdout == b""


def test_the_base_image_has_its_tools_user_and_bytecode(base):
    for tool in ("bash", "curl", "jq", "python3", "sort", "tar", "unzip"):
        assert os.path.lexists(base / "usr/bin" / tool)
    assert (base / "etc/ssl/certs/ca-certificates.crt").stat().st_size > 100_000
    assert "sandbox:x:1000:1000::/home/sandbox:" in (base / "etc/passwd").read_text()
    (package,) = Path(base, "usr/lib").glob("python3.*/json")
    assert len(list(package.glob("__pycache__/*.pyc"))) == len(list(package.glob("*.py")))
