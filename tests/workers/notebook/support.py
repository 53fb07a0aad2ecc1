"""An image with this environment's release of IPython, and ways to read a cell's outputs."""

from importlib.metadata import version

from goldcage_core.contract.displays import unpack
from tests.support import cache
from tests.support.waiting import until
from tests.workers.images import built
from tests.workers.support import is_paused


def image():
    pinned = [f"{name}=={version(name)}" for name in ("ipython", "matplotlib-inline")]
    recipe = cache.CACHE / "notebook" / "notebook.toml"
    text = f"version = 1\npip = {[*pinned, 'matplotlib', 'pandas']}\n"
    with cache.filling(recipe.parent):
        recipe.write_text(text + 'warm = ["matplotlib.font_manager"]\n')
        return built.cached("notebook", recipe)


def displays(step):
    return [dict(unpack(each, step.figures)) for each in step.displays]


def packages(image):
    """The folder in which pip put the image's packages."""
    (found,) = image.rootfs.glob("usr/local/lib/python3.*/*-packages/IPython")
    return found.parent


def until_paused(session):
    until(lambda: is_paused(session.sandbox), "the sandbox to be paused")
