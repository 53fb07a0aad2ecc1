import os
import tarfile

import pytest

from goldcage_core.dockerfile import context
from goldcage_core.errors import InvalidAction

FILES = {"a.md", "b.py", "docs/c.md", "docs/d.py", "docs/deep/e.md", ".git/HEAD"}


@pytest.fixture
def folder(tmp_path):
    for name in FILES:
        (tmp_path / "context" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "context" / name).write_text(name)
    return tmp_path / "context"


def packed(folder, target=None):
    target = target or folder.with_name("context.tar")
    context.pack(folder, target, folder / "Dockerfile")
    with tarfile.open(target) as archive:
        return {entry.name: entry for entry in archive}


@pytest.mark.parametrize(
    ("rules", "left_out"),
    [
        ("*.md", {"a.md"}),
        ("**/*.md", {"a.md", "docs/c.md", "docs/deep/e.md"}),
        ("**.py", {"b.py", "docs/d.py"}),
        ("*/*.md\n#b.py", {"docs/c.md"}),
        ("/docs/\n!docs/deep/*.md", {"docs/c.md", "docs/d.py"}),
        ("!docs/c.md\n./docs/**", {"docs/c.md", "docs/d.py", "docs/deep/e.md"}),
        ("*\n!**/*.py", FILES - {"b.py", "docs/d.py"}),
        ("[^a].??\nA.MD", {"b.py"}),
        ("\ufeff.git\r\n\r\n  a.md  \r\n", {".git/HEAD", "a.md"}),
    ],
)
def test_dockerignore_is_read_as_docker_reads_it(folder, rules, left_out):
    (folder / ".dockerignore").write_bytes(rules.encode())
    names = packed(folder).keys()
    assert FILES - names == left_out
    assert {os.path.dirname(name) for name in names} - {""} <= names


def test_a_dockerfiles_own_rules_replace_the_folders(folder):
    (folder / ".dockerignore").write_text("a.md")
    (folder / "Dockerfile.dockerignore").write_text("b.py")
    assert FILES - packed(folder).keys() == {"b.py"}


def test_modes_links_and_empty_folders_are_kept_but_not_pipes_or_the_archive_itself(folder):
    (folder / "b.py").chmod(0o751)
    (folder / "out").symlink_to(folder.parent)
    (folder / "empty").mkdir()
    os.mkfifo(folder / "pipe")
    entries = packed(folder, folder / "self.tar")
    assert (entries["b.py"].mode, entries["b.py"].uid) == (0o751, 0)
    assert entries["out"].linkname == str(folder.parent)
    assert entries.keys() - FILES == {"out", "empty", "docs", "docs/deep", ".git"}


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(InvalidAction, match=r"context: cannot pack .*nowhere: No such file"):
        packed(tmp_path / "nowhere")
