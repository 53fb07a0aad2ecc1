import os

import pytest

from goldcage import Action
from goldcage_core.config.settings import Settings
from goldcage_core.errors import HostError
from goldcage_workers.images import tool_lists
from goldcage_workers.images.pulling import PullingStore
from goldcage_workers.images.pushed import push
from goldcage_workers.images.store import ImageStore
from tests.support.cli import Cli
from tests.support.waiting import WAIT
from tests.workers.images.built import install


def build(home, name):
    return install(ImageStore(home), name, name.ljust(400_000))


def test_the_cache_drops_the_longest_unused_and_refuses_damage(store, tmp_path):
    for name in "abcd":
        push(store, build(tmp_path / "builder", name))
    images = PullingStore(tmp_path / "worker", store, 1)
    assert images.names("linux") == list("abcd")
    for name in "abac":
        for link in images.root.glob("pulled/*"):  # Uses within one tick of the clock would tie.
            earlier = link.lstat().st_mtime - 60
            os.utime(link, (earlier, earlier), follow_symlinks=False)
        images.get(name)
    kept = {ImageStore(tmp_path / "builder").get(name).digest for name in "ac"}
    assert set(os.listdir(images.root / "sha256")) == kept
    store.put(next(store.list("images/archives/d/")).key, [b"other"], replace=True)
    with pytest.raises(HostError, match="damaged"):
        images.get("d")


def test_a_withdrawn_image_leaves_the_store_and_the_workers(store, tmp_path, monkeypatch):
    monkeypatch.setattr("goldcage_workers.images.pulling.REFRESH", 0)
    for name in ("chart", "charts"):
        push(store, build(tmp_path / "builder", name))
    images = PullingStore(tmp_path / "worker", store, 1)
    images.get("chart")
    cli = Cli(tmp_path, GOLDCAGE_STORE=store.address)
    cli("image", "withdraw", "chart")
    assert [key.split("/")[2] for key, _ in store.list("images/")] == ["charts"] * 2
    assert images.names("linux") == ["charts"]
    with pytest.raises(HostError, match="chart"):
        images.get("chart")
    assert "charts" in cli.refusal("image", "withdraw", "chart")


@pytest.mark.needs_setup
def test_a_worker_pulls_an_image_and_archives_its_audit_log(store, fleet, cage, tmp_path):
    shared = {name: text for name, text in os.environ.items() if name == "GOLDCAGE_STORE"}
    (tmp_path / "builder").mkdir()
    cli = Cli(tmp_path / "builder", GOLDCAGE_REDIS_URL=fleet.url, **shared)
    (cli.home / "images").unlink()
    host, own = Settings.load().home, ImageStore(cli.home)
    base = ImageStore(host).get("base")
    cut = tool_lists.narrow(own, base, ("cat",))
    (own.root / "names").mkdir(exist_ok=True)
    (own.root / "names" / "cats").symlink_to(f"../sha256/{cut.digest}")
    assert cli.json("image", "push", "cats")["digest"] == cut.digest

    (names := tmp_path / "home" / "images" / "names").mkdir(parents=True)
    (names.parent / "sha256").mkdir()
    (names.parent / "sha256" / base.digest).symlink_to(base.rootfs.parent)
    (names / "base").symlink_to(f"../sha256/{base.digest}")
    (tmp_path / "home" / "bin").symlink_to(host / "bin")
    worker = fleet.start_worker(slots=1, warm=0, env={"GOLDCAGE_HOME": tmp_path / "home"})
    result = cage.run(Action.command(["cat"], stdin="pulled", image="cats"), wait=WAIT)
    assert (result.stdout, result.image) == (b"pulled", cut.digest), result.error
    assert not (names.parent / "sha256" / cut.digest / "rootfs").exists()
    assert worker.stop() == 0
    assert result.job_id.encode() in cli("audit", "export").stdout
    assert cli.json("audit", "verify")["intact"]
