"""The images that tests/workers/images tries on the other runtimes."""

import os
import tempfile
from pathlib import Path

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.objectstore import open_store
from goldcage_workers.images.pulling import PullingStore
from goldcage_workers.images.pushed import push
from goldcage_workers.images.store import ImageStore
from tests.workers.images import built, checks

pytestmark = pytest.mark.timeout(1500)


@pytest.fixture
def images(settings):
    if os.environ.get("GOLDCAGE_LAB"):
        return ImageStore(settings.home)
    return {image.name: image for image in built.for_lab()}


def test_pandas_and_matplotlib_turn_a_csv_into_a_png(runtime, images, enclosures):
    checks.draws_the_chart(runtime, images.get("charts"))


def test_a_tool_list_leaves_only_its_tools(runtime, images, enclosures):
    checks.only_cut_and_sort_exist(runtime, images.get("cut-and-sort"))


def test_an_image_from_the_store_boots_with_no_tree(runtime, images, settings, enclosures):
    with tempfile.TemporaryDirectory(dir=settings.home) as home:  # A jail links to its disks.
        (store := Path(home, "store")).mkdir()
        push(objects := open_store(Settings.load(store=str(store))), images.get("cut-and-sort"))
        pulled = PullingStore(Path(home), objects, 1000).get("cut-and-sort")
        code, sink = checks.run(runtime, pulled, checks.SORT, stdin=lambda: [checks.CSV])
        assert (code, sink.streams["stdout"]) == (0, checks.SORTED)
        assert not pulled.rootfs.exists()
