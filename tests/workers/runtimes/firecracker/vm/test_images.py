"""The images that tests/workers/images tries on the other runtimes."""

import os

import pytest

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
