"""COPY, ADD and WORKDIR. They run nothing, so the host makes their layers itself."""

from collections.abc import Callable
from pathlib import Path

from goldcage_core.dockerfile import instructions, patterns
from goldcage_core.dockerfile.syntax import Instruction
from goldcage_core.dockerfile.variables import expand
from goldcage_core.explain import quote
from goldcage_workers.builds import archives
from goldcage_workers.builds.copying import Found, LayerWriter, find
from goldcage_workers.builds.owners import owner_in
from goldcage_workers.builds.state import State
from goldcage_workers.builds.workspace import Workspace
from goldcage_workers.images.files import inside


def copy(step: Instruction, state: State, origin: Callable[[], Path], workspace: Workspace) -> None:
    """Adds the layer of a COPY or an ADD, whose sources are in the tree that `origin` gives."""
    words, last = instructions.paths(step)
    sources = [
        found
        for word in words
        for found in _sources(state.expand(word, step), step, origin, workspace)
    ]
    destination = state.expand(last, step)
    target = state.absolute(destination)
    into = (
        destination.rpartition("/")[2] in ("", ".", "..") or inside(state.rootfs, target).is_dir()
    )
    if not into and len(step.documents) + sum(each.path.is_file() for each in sources) > 1:
        raise ValueError(f"several files cannot all be {quote(destination)}; end it with a /")
    chown, chmod = (state.expand(step.flag(name) or "", step) for name in ("chown", "chmod"))
    owner = owner_in(state.rootfs, chown) if chown else None
    mode = instructions.mode(chmod) if chmod else None
    with LayerWriter(state.rootfs, workspace, owner, mode) as writer:
        for source in sources:
            if source.path.is_dir():
                writer.tree(target, source.path)
            elif step.keyword == "ADD" and archives.is_archive(source.path):
                writer.tree(target, archives.unpacked(source.path, workspace))
            else:
                writer.file(f"{target}/{source.name}" if into else target, source.path)
        for document in step.documents:
            content = document.content
            if document.expands:
                content = expand(content, state.variables.get, quotes=False)
            writer.text(f"{target}/{document.name}" if into else target, content.encode())
    state.add(writer.path, writer.digest, workspace)


def make_folder(path: str, state: State, workspace: Workspace) -> None:
    """Adds a layer with a folder of the stage's user, if there is none."""
    if not inside(state.rootfs, path).is_dir():
        owner = owner_in(state.rootfs, state.user or "root")
        with LayerWriter(state.rootfs, workspace, owner) as writer:
            writer.folder(path)
        state.add(writer.path, writer.digest, workspace)


def _sources(
    pattern: str, step: Instruction, origin: Callable[[], Path], workspace: Workspace
) -> list[Found]:
    instructions.check_source(pattern)
    found = find(origin(), pattern, workspace)
    if not found and not patterns.is_glob(pattern):
        if (stage := step.flag("from")) is not None:
            raise ValueError(f"{quote(stage)} has no {quote(pattern)}; correct the path")
        raise ValueError(
            f"the context has no {quote(pattern)}; add it, or take it out of .dockerignore"
        )
    return found
