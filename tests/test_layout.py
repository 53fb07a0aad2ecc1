"""The rules of the layout that .importlinter cannot state."""

import ast
import re

import pytest

from tests.support.paths import CHECKOUT

PACKAGES = [
    path.parent
    for top in ("producers", "workers", "infra")
    for path in sorted(CHECKOUT.glob(f"{top}/*/__init__.py"))
]
PRIVATE = re.compile(r"_(?!_)")


def private_imports(source, package):
    """What the source imports of our other packages by a name that starts with an underscore."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    others = {each.name for each in PACKAGES} - {package}
    split = (name.split(".") for name in names)
    return [".".join(each) for each in split if each[0] in others and any(map(PRIVATE.match, each))]


@pytest.mark.parametrize("package", PACKAGES, ids=lambda path: path.name)
def test_no_package_imports_anothers_underscore_names(package):
    found = {
        str(path): names
        for path in package.rglob("*.py")
        if (names := private_imports(path.read_text(), package.name))
    }
    assert not found


def test_an_underscore_name_is_noticed_however_it_is_imported():
    source = """
import goldcage._client
from goldcage_core.errors import InvalidAction, _FILE_ERRORS
from goldcage_servers.app import _own
def later():
    from goldcage import _backends
"""
    assert private_imports(source, "goldcage_servers") == [
        "goldcage._client",
        "goldcage_core.errors._FILE_ERRORS",
        "goldcage._backends",
    ]


def test_the_map_in_the_guide_has_every_folder():
    guide = (CHECKOUT / "CONTRIBUTING.md").read_text()
    folders = [path.parent for package in PACKAGES for path in package.glob("*/__init__.py")]
    assert [each for each in PACKAGES + folders if f"{each.name}/" not in guide] == []
