"""The images that come with Goldcage."""

import pytest

from goldcage_infra.images.recipe import Recipe, shipped
from goldcage_workers.images.tool_lists import narrow
from tests.workers.images import built, checks

pytestmark = pytest.mark.timeout(1500)

CODING = r"""
    echo '#include <Python.h>
    #include <iostream>
    int main() { std::cout << PY_MAJOR_VERSION << "\n"; }' > main.cc
    make -s main CXXFLAGS="$(pkg-config --cflags python3)" && ./main
    git init -q . && git add main.cc && git ls-files
    node -p '6 * 7'
    npm init -y > /dev/null && ls package.json
    tmux -V | cut -d' ' -f1
"""
DATA = """
import glob, os, IPython, pandas
(cache,) = glob.glob(os.path.expanduser("~/.cache/matplotlib/fontlist-*.json"))
made = os.stat(cache).st_mtime
from matplotlib import font_manager
pandas.Series([1, 2]).plot().figure.savefig("chart.png")
font_manager.findfont("WenQuanYi Micro Hei", fallback_to_default=False)
print(os.stat(cache).st_mtime == made)
"""


def test_the_shipped_files_are_sound():
    assert list(shipped()) == ["coding", "data"]
    assert all(Recipe.load(path).apt for path in shipped().values())


def test_coding_is_built_by_its_name_and_has_working_tools(cli):
    image = built.adopt(cli.home, built.coding())
    assert cli.json("image", "build", "coding")["digest"] == image.digest
    done = cli("run", "--image", "coding", "--timeout", "600", "--", "bash", "-ec", CODING)
    assert done.stdout.split() == [b"3", b"main.cc", b"42", b"package.json", b"tmux"]
    checks.has_no_source_and_no_leftover(image)


def test_a_tool_list_leaves_neither_installers_nor_compilers(cli):
    image = narrow(cli.store, built.adopt(cli.home, built.coding()), ["git", "python3"])
    kept = {path.name.rstrip("0123456789.") for path in (image.rootfs / "usr/bin").iterdir()}
    assert kept == {"git", "python"}
    assert not (image.rootfs / "usr/lib/apt").exists()
    assert not (image.rootfs / "usr/lib/gcc").exists()


@pytest.mark.slow
def test_data_draws_a_chart_without_listing_its_fonts_again(cli):
    built.adopt(cli.home, built.data())
    done = cli("run", "--image", "data", "--timeout", "600", "--", "python3", "-c", DATA)
    assert (done.stdout, done.stderr) == (b"True\n", b"")
