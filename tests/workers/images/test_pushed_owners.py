"""What an image keeps through a push and a pull."""

import os

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.objectstore import open_store
from goldcage_infra.images.recipe import Recipe
from goldcage_workers.images.packed import tree
from goldcage_workers.images.pulling import PullingStore
from goldcage_workers.images.pushed import push


@pytest.mark.needs_setup
def test_owners_modes_user_workdir_and_preloads_reach_a_worker(store, tmp_path):
    access = {"secret": (0o100600, 0, 0), "theirs": (0o100666, 70_000, 5)}
    variables = Recipe(preload=["pandas", "xml.dom"]).variables
    with store.staging() as folder:
        (root := folder / "root").mkdir()
        for name, (mode, uid, gid) in access.items():
            (root / name).touch()
            os.chown(root / name, uid, gid)
            (root / name).chmod(mode)
        image = store.install("app", root, variables, user="app", workdir="/app")
    (tmp_path / "objects").mkdir()
    push(objects := open_store(Settings.load(store=str(tmp_path / "objects"))), image)

    pulled = PullingStore(tmp_path / "worker", objects, 1).get("app")
    assert (pulled.digest, pulled.user, pulled.workdir) == (image.digest, "app", "/app")
    assert dict(pulled.env)["GOLDCAGE_PRELOAD"] == "pandas,xml.dom"
    found = {path.name: path.stat() for path in tree(pulled).iterdir()}
    assert {name: (i.st_mode, i.st_uid, i.st_gid) for name, i in found.items()} == access
    assert pulled.rootfs.parents[1].stat().st_mode & 0o077 == 0
