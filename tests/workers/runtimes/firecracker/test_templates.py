"""The template cache, with small files in place of a VM's."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.images.store import Image
from goldcage_workers.runtimes.firecracker import blueprint
from goldcage_workers.runtimes.firecracker.disks import BLOCK, copy_sparsely
from goldcage_workers.runtimes.firecracker.image_files import FILES
from goldcage_workers.runtimes.firecracker.installation import Installation
from goldcage_workers.runtimes.firecracker.locks import UIDS, locked, reserve_uid
from goldcage_workers.runtimes.firecracker.settings import FirecrackerSettings
from goldcage_workers.runtimes.firecracker.templates import Templates
from tests.tiers import scaled

CONTENT = b"a" * 100 + bytes(2 * BLOCK) + b"b" * 100


class Builder:
    count = 0

    def __call__(self, folder):
        self.count += 1
        for name in FILES:
            (folder / name).write_bytes(CONTENT)


def cache(folder, limit=4, patience=60):
    return Templates(folder, limit, patience)


def test_workers_that_ask_at_once_share_one_build(tmp_path):
    build, together = Builder(), threading.Barrier(8)

    def ask(_):
        together.wait()
        return cache(tmp_path).get("k", build)

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(ask, range(8)))) == 1
    assert build.count == 1


DAMAGE = {
    "changed": lambda path: path.write_bytes(CONTENT.replace(b"b", b"c")),
    "zeroed": lambda path: path.write_bytes(bytes(len(CONTENT))),
    "cut": lambda path: os.truncate(path, BLOCK),
    "deleted": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", [*FILES, "manifest.json"])
@pytest.mark.parametrize("restarted", [False, True])
def test_a_damaged_template_is_built_again(tmp_path, name, damage, restarted):
    build, templates = Builder(), cache(tmp_path)
    path = templates.get("k", build) / name
    path.chmod(0o644)
    DAMAGE[damage](path)
    if path.exists():
        os.utime(path, (1, 1))  # The clock may not have ticked since it was built.
    folder = (cache(tmp_path) if restarted else templates).get("k", build)
    assert build.count == 2
    assert [(folder / name).read_bytes() for name in FILES] == [CONTENT] * 3


def test_a_failed_build_leaves_nothing(tmp_path):
    def fail(folder):
        (folder / "state").touch()
        raise OSError("disk full")

    templates = cache(tmp_path)
    with pytest.raises(OSError, match="disk full"):
        templates.get("k", fail)
    templates.tidy()
    assert list(tmp_path.iterdir()) == []


def test_the_least_recently_used_go_past_the_limit(tmp_path):
    build, templates = Builder(), cache(tmp_path, limit=2)
    for age, key in enumerate("ab"):
        os.utime(templates.get(key, build), (age + 1, age + 1))
    templates.get("a", build)
    templates.get("c", build)
    assert sorted(os.listdir(tmp_path)) == ["a", "a.lock", "c", "c.lock"]


def test_tidying_spares_a_build_in_progress(tmp_path):
    def build(folder):
        cache(tmp_path).tidy()
        Builder()(folder)

    assert (cache(tmp_path).get("k", build) / "memory").read_bytes() == CONTENT


def test_a_frozen_builder_does_not_hold_others_up_for_good(tmp_path):
    with locked(tmp_path / "k.lock"), pytest.raises(TimeoutError):
        cache(tmp_path, patience=0.2).get("k", Builder())


def test_the_key_follows_all_that_can_invalidate_a_template(tmp_path, monkeypatch):
    def image(name):
        (tmp_path / name).mkdir()
        (tmp_path / name / "rootfs-v1.squashfs").touch()
        os.utime(tmp_path / name / "rootfs-v1.squashfs", (5, 5))
        return Image(name, name, tmp_path / name / "rootfs")

    one, two = image("one"), image("two")
    shape = Shape(image=one)

    def key(shape=shape, installed="a", base=one, **options):
        installation = Installation(tmp_path / installed, "1.12.1", "linux")
        options = FirecrackerSettings(**options)
        return blueprint.Blueprint.of(
            shape, installation, blueprint.disks_of(shape.image, base), options
        ).key

    assert key() == key(replace(shape, cpus=0.5)) == key(start_timeout=1)
    keys = [key(), key(installed="b"), key(base=two), key(Shape(image=two))]
    keys += [key(kernel_args="nosmp")]
    keys += [key(disk_mb_per_second=1), key(disk_ops_per_second=1)]
    keys += [key(replace(shape, **{name: 2})) for name in ("memory_mb", "cpus", "disk_mb")]
    for changed in ("host_identity", "_guest_digest"):
        monkeypatch.setattr(blueprint, changed, lambda: "another")
        keys.append(key())
    os.utime(tmp_path / "one/rootfs-v1.squashfs", (1, 1))
    keys.append(key())
    assert len(set(keys)) == len(keys)


@settings(max_examples=scaled(50))
@given(st.lists(st.tuples(st.integers(0, 8 * BLOCK), st.binary(max_size=9))), st.integers(0, BLOCK))
def test_a_sparse_copy_is_exact(tmp_path_factory, writes, tail):
    folder = tmp_path_factory.mktemp("copy")
    with (folder / "source").open("wb") as file:
        for offset, data in writes:
            file.seek(offset)
            file.write(data)
        file.truncate(file.seek(0, os.SEEK_END) + tail)
    copy_sparsely(folder / "source", folder / "copy")
    assert (folder / "copy").read_bytes() == (folder / "source").read_bytes()


def test_a_link_left_by_a_vmm_is_not_followed(tmp_path):
    (tmp_path / "secret").write_text("the host's")
    (tmp_path / "memory").symlink_to(tmp_path / "secret")
    with pytest.raises(OSError, match="symbolic links"):
        copy_sparsely(tmp_path / "memory", tmp_path / "copy")


def test_a_user_id_is_taken_until_it_is_given_back(tmp_path, monkeypatch):
    monkeypatch.setattr("random.randrange", lambda _: UIDS - 1)
    (first, held), (second, other) = (reserve_uid(tmp_path / "uids", 5000) for _ in range(2))
    held.close()
    third, again = reserve_uid(tmp_path / "uids", 5000)
    other.close()
    again.close()
    assert (first, second, third) == (5000 + UIDS - 1, 5000, first)
