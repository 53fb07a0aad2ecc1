"""The disks that a memory image needs reach another host, and are not fetched by their own."""

import os

import pytest

from goldcage_workers.images.store import Image
from goldcage_workers.snapshots import disks
from tests.support.images import store_folder as store_folder
from tests.support.snapshots import saver as saver
from tests.support.storage import noise, objects


def image_with_a_disk(folder, content, kind="erofs"):
    folder.mkdir()
    (disk := folder / f"rootfs-v1.{kind}").write_bytes(content)
    return Image("base", "0" * 64, folder / "rootfs"), disk


def test_a_disk_is_stored_once_and_reaches_a_host_that_made_another(saver, ledger, tmp_path):
    _, disk = image_with_a_disk(tmp_path / "a", content := noise(50_000))
    theirs, _ = image_with_a_disk(tmp_path / "b", noise(50_000, 1))
    digests, stored = disks.keep(saver.store, {"base": disk}), set(objects(ledger))
    other = saver.worker()
    with disks.opened(other, digests, [theirs]) as paths:
        assert paths["base"].read_bytes() == content
        assert disks.keep(other, paths) == digests
    assert set(objects(ledger)) == stored


@pytest.mark.parametrize("kind", ["erofs", "squashfs"])
def test_a_hosts_own_disk_is_used_until_it_is_made_anew(saver, tmp_path, kind):
    image, disk = image_with_a_disk(tmp_path / "a", content := noise(50_000), kind)
    digests = disks.keep(saver.store, {"base": disk})
    with disks.opened(saver.worker(), digests, [image]) as paths:
        assert paths == {"base": disk}
    disk.write_bytes(noise(50_000, 1))
    os.utime(disk, (0, 0))
    with disks.opened(saver.worker(), digests, [image]) as paths:
        assert paths["base"].read_bytes() == content
