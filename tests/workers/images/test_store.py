import fcntl
import os
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from goldcage_core.errors import HostError
from goldcage_workers.images.store import ImageStore
from tests.workers.images.built import install


def derive(store, parent):
    return store.derive(parent, "key", lambda root: (root / "derived").mkdir(parents=True))


def test_kinds_are_listed_apart_and_never_share_a_digest(store):
    linux, wasm = install(store, "a"), install(store, "b", kind="wasm", origin={"from": "wasm"})
    assert linux.digest != wasm.digest
    assert (store.names("linux"), store.names("wasm"), store.names()) == (["a"], ["b"], ["a", "b"])
    assert store.get("b").origin == {"from": "wasm"}


def test_a_manifest_with_no_kind_is_of_a_linux_image(store):
    image = install(store, "a")
    image.rootfs.with_name("manifest.json").write_text('{"version": 1, "env": {}}')
    assert store.get("a").kind == "linux"


def test_get_remembers_an_image_yet_follows_its_name_at_once(store):
    builder = ImageStore(store.root.parent)
    install(builder, "a")
    assert store.get("a") is store.get("a")
    assert install(builder, "a", "two").digest == store.get("a").digest
    builder.remove("a")
    with pytest.raises(HostError, match="'a'"):
        store.get("a")


def test_files_stay_until_the_last_holder_lets_go(store):
    operator = ImageStore(store.root.parent)
    digest = install(operator, "a").digest
    running = store.get("a")
    operator.remove("a")
    assert store.names() == []
    assert operator.prune() == ([], [digest])
    assert (running.rootfs / "file").read_text() == "one"
    del running
    assert operator.prune() == ([digest], [])
    assert os.listdir(store.root / "sha256") == os.listdir(store.root / "staging") == []


def test_a_worker_holds_every_base_image_that_it_has_used(store):
    operator = ImageStore(store.root.parent)
    old = install(operator, "base").digest
    store.get("base")
    install(operator, "base", "two")
    assert store.get("base").digest != old
    assert operator.prune() == ([], [old])


def test_files_that_another_name_has_are_not_pruned(store):
    install(store, "a")
    install(store, "b")
    store.remove("a")
    assert store.prune() == ([], [])
    assert (store.get("b").rootfs / "file").exists()


def test_a_derived_image_is_made_once_and_lasts_as_long_as_its_parent(store):
    parent = install(store, "a")
    digests = [parent.digest, derive(store, parent).digest]
    assert store.derive(parent, "key", pytest.fail).digest == digests[1]
    assert (store.names(), store.prune()) == (["a"], ([], []))
    del parent
    store.remove("a")
    assert sorted(store.prune()[0]) == sorted(digests)


def test_a_build_in_progress_neither_blocks_nor_is_swept_by_another(store):
    with store.staging() as slow:
        (slow / "half-done").touch()
        install(store, "a")
        store.prune()
        assert os.listdir(slow) == ["half-done"]


def test_a_failed_build_leaves_the_old_image_and_nothing_else(store):
    old = install(store, "a")
    with pytest.raises(FileNotFoundError), store.staging() as folder:
        store.install("a", folder / "never-made", {})
    assert store.get("a") == old
    assert os.listdir(store.root / "staging") == []


def test_a_reader_always_gets_a_whole_image_while_it_is_replaced_and_pruned(store, monkeypatch):
    monkeypatch.setattr("goldcage_workers.images.store.sync_disk_of", lambda _: None)
    builder = ImageStore(store.root.parent)
    install(builder, "a", "0")

    def rebuild():
        for number in range(60):
            install(builder, "a", str(number % 3))
            builder.prune()

    with ThreadPoolExecutor() as threads:
        rebuilding = threads.submit(rebuild)
        while not rebuilding.done():
            image = ImageStore(store.root.parent).get("a")
            assert (image.rootfs / "file").read_text() in ("0", "1", "2")
        rebuilding.result()


@pytest.mark.parametrize("missed", [True, False], ids=["finds it gone", "locks what was pruned"])
def test_a_name_may_leave_its_image_and_return_while_it_is_read(store, monkeypatch, missed):
    builder, lock = ImageStore(store.root.parent), fcntl.flock
    digest = install(builder, "a").digest

    def late(fd, how):
        monkeypatch.setattr(fcntl, "flock", lock)
        install(builder, "a", "two")
        assert builder.prune() == ([digest], [])
        install(builder, "a")
        if missed:
            raise FileNotFoundError
        lock(fd, how)

    monkeypatch.setattr(fcntl, "flock", late)
    image = store.get("a")
    builder.remove("a")
    assert builder.prune()[1] == [digest]
    assert (image.rootfs / "file").read_text() == "one"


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
    ("manifest", "fault"), [("{", "damaged"), ("[]", "damaged"), ('{"version": 3}', "version")]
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


def test_images_that_differ_only_in_user_or_workdir_are_told_apart(store):
    asked = [(None, None), ("app", None), (None, "app"), ("app", "/app")]
    for number, (user, workdir) in enumerate(asked):
        install(store, str(number), user=user, workdir=workdir)
    images = [store.get(name) for name in store.names()]
    assert [(image.user, image.workdir) for image in images] == asked
    assert len({image.digest for image in images}) == 4
    assert install(store, "empty", user="", workdir="").digest == images[0].digest
    derived = derive(store, images[3])
    assert (derived.user, derived.workdir) == asked[3]


def as_user(uid, work):
    """Whether `work` returns true in a process of that user's."""
    if not (child := os.fork()):
        try:
            os.setuid(uid)
            os._exit(not work())
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.needs_setup
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_another_user_lists_images_but_cannot_reach_even_its_own_files_in_them():
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o755)
        store = ImageStore(Path(home))
        image = install(store, "a", user="app")
        os.chown(file := image.rootfs / "file", 4321, 4321)
        # As an earlier release left its store.
        (store.root / "listed" / f"{image.digest}.json").unlink()
        (store.root / "sha256").chmod(0o755)
        assert as_user(4321, lambda: os.access(file, os.W_OK))

        with store.staging() as folder:
            assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert as_user(4321, lambda: not os.access(file, os.F_OK))
        assert as_user(4321, lambda: ImageStore(Path(home)).get("a").user == "app")
        store.remove("a")
        store.prune()
        assert os.listdir(store.root / "listed") == []
