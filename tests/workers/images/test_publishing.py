"""Publishing a tree as a tenant's image, and pulling it on another host."""

import pytest

from goldcage import Action
from goldcage_core.errors import HostError, QuotaExceeded, Unavailable
from goldcage_core.policy import Policy
from goldcage_workers.attempts.own_image import claimed_image
from goldcage_workers.images import cache, publishing
from goldcage_workers.images.packed import tree
from goldcage_workers.images.publishing import Unpublishable, publish
from goldcage_workers.images.pulling import PullingStore
from tests.support.images import Builder
from tests.support.images import store_folder as store_folder
from tests.support.storage import MIB, noise


class Host(PullingStore):
    def __init__(self, builder, home):
        super().__init__(home, builder.ledger.connection.objects, 4)
        self.builder = builder

    def build(self, content=b"files", tenant="default", name="app", env=None, path="file"):
        keeper = self.builder.keeper(self.builder.started(name, tenant))
        with self.staging() as folder:
            (rootfs := folder / "rootfs").mkdir()
            (rootfs / path).parent.mkdir(parents=True, exist_ok=True)
            (rootfs / path).write_bytes(content)
            settings = {"env": env or {}, "user": "app", "workdir": "/app"}
            return publish(keeper, self, name, rootfs, **settings, bases=())

    def on_disk(self):
        self._collect_at = 0
        self.prune()
        return {each.name for each in self.root.glob("sha256/*")}


@pytest.fixture
def hosts(ledger, tmp_path):
    builder = Builder(ledger, Policy.model_validate({"tenants": {"small": {"max_stored_mb": 2}}}))
    return Host(builder, tmp_path / "a"), Host(builder, tmp_path / "b")


def test_another_host_pulls_what_its_builder_has_at_hand(hosts, store_folder):
    here, there = hosts
    record = here.build(env={"A": "1"})
    image = there.own("default", record)
    assert (image.digest, image.env, image.user) == (record.digest, (("A", "1"),), "app")
    assert (tree(image) / "file").read_bytes() == b"files"
    (store_folder / "v1" / record.key).unlink()
    assert here.own("default", record).digest == record.digest
    assert here.names("linux") == there.names("linux") == []


def test_tenants_share_no_copy_of_equal_images(hosts):
    here, _ = hosts
    assert here.build(tenant="a").digest != here.build(tenant="b").digest
    assert len(here.on_disk()) == 2


def test_the_cache_drops_earlier_versions_and_stays_within_its_room(hosts):
    here, _ = hosts
    here.build(b"old")
    assert {here.build(b"new").digest} == here.on_disk()
    here.build(bytes(3 * MIB), name="first")
    assert {here.build(bytes(3 * MIB) + b"!", name="second").digest} == here.on_disk()


def test_an_image_that_is_refused_leaves_nothing_on_the_host(hosts):
    here, _ = hosts
    with pytest.raises(Unpublishable, match="over the 4 MiB that a worker has"):
        here.build(bytes(5 * MIB))
    with pytest.raises(Unpublishable, match="ENV is over 32 KiB"):
        here.build(env={"A": "x" * 40_000})
    with pytest.raises(QuotaExceeded):
        here.build(noise(3 * MIB), "small")
    assert here.on_disk() == set()


def test_a_job_whose_image_is_replaced_under_its_pull_goes_back(hosts, ledger, store_folder):
    here, there = hosts
    here.build(b"old")
    here.builder.submit(Action.shell("true", image="app"))
    claim = here.builder.take()
    record = here.build(b"new")
    ledger.sweeper.sweep()
    with pytest.raises(Unavailable, match="changed while it was pulled"):
        claimed_image(claim, there, "app")

    (store_folder / "v1" / record.key).unlink()
    here.builder.submit(Action.shell("true", image="app"))
    with pytest.raises(HostError, match="is not in the store; build it again"):
        claimed_image(here.builder.take(), there, "app")


def test_idle_images_are_dropped_when_the_disk_is_short(hosts, monkeypatch):
    here, there = hosts
    old, new = here.build(b"old", name="old"), here.build(b"new", name="new")
    there.own("default", old)
    monkeypatch.setattr(cache, "KEEP_FREE", 1 << 60)
    there.own("default", new)
    assert len(there.on_disk()) == 1


def test_an_image_of_more_files_than_a_worker_unpacks_is_refused(hosts, monkeypatch):
    monkeypatch.setattr(publishing, "MAX_ENTRIES", 5)
    with pytest.raises(Unpublishable, match="over 5 files"):
        hosts[0].build()


def test_an_image_is_refused_unless_every_worker_can_unpack_its_paths(hosts):
    here, there = hosts
    longest = "/".join(["n" * 249] * 14)
    assert (tree(there.own("default", here.build(path=longest))) / longest).exists()
    with pytest.raises(Unpublishable, match="a path of over 3,500 bytes"):
        here.build(path=f"{longest}n")
