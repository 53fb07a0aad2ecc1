"""The images that a Dockerfile names: the fleet's own, and those in registries."""

from pathlib import Path

from goldcage_core.dockerfile.references import Reference
from goldcage_core.explain import quote
from goldcage_workers.builds import registry
from goldcage_workers.builds.copying import LayerWriter
from goldcage_workers.builds.owners import ROOT, lines_of
from goldcage_workers.builds.registry import Pinned
from goldcage_workers.builds.site import BuildSite
from goldcage_workers.builds.state import State
from goldcage_workers.builds.workspace import Workspace
from goldcage_workers.images import packed
from goldcage_workers.images.files import ACCOUNTS, DEFAULT_PATH, furnish, make_folder
from goldcage_workers.images.store import Image

_SCRATCH = "scratch"


class Sources:
    """Finds each image once, so that a build sees one version of it.

    Unless the build `runs` a step, no sandbox needs what is pulled, and the worker keeps no copy.
    """

    def __init__(self, site: BuildSite, workspace: Workspace, *, runs: bool) -> None:
        self._workspace, self._site, self._runs = workspace, site, runs
        self._found: dict[Reference, Image | Pinned] = {}
        self._trees: dict[Reference, Path] = {}

    def find(self, reference: Reference) -> Image | Pinned:
        """Raises `ValueError` if there is no such image, or it may not be pulled."""
        if reference not in self._found:
            image = self._site.image(reference.local_name) if reference.local_name else None
            if image and image.kind != "linux":
                raise ValueError(f"{quote(image.name)} is a Wasm image; start from a Linux one")
            self._found[reference] = image or registry.pin(
                reference.located(self._site.registries), self._workspace
            )
        return self._found[reference]

    def start(self, reference: Reference | None) -> State:
        """Gives a new stage on this image, or on `scratch`."""
        if reference is None:
            state = State(image=None, rootfs=self._empty_tree(), history=_SCRATCH, env={})
        elif isinstance(found := self.find(reference), Pinned):
            state = self._start_pulled(found)
        else:
            state = State(
                image=found,
                rootfs=self._workspace.copy_of(packed.tree(found)),
                history=found.digest,
                env=dict(found.env),
                user=found.user,
                workdir=found.workdir,
            )
            if "/" in found.name:  # A tenant's, which its Dockerfile gave no such user.
                self._drop_our_user(state)
        state.env.setdefault("PATH", DEFAULT_PATH)
        return state

    def tree(self, reference: Reference | None) -> Path:
        """Gives an image's files, to be read only."""
        if reference is None:
            return self._empty_tree()
        if not isinstance(found := self.find(reference), Pinned):
            return packed.tree(found)
        if reference not in self._trees:
            self._trees[reference] = self._pull(found)
        return self._trees[reference]

    def empty_image(self) -> Image:
        return self._site.held(_SCRATCH) or self._hold(_SCRATCH, self._empty_tree())

    def _start_pulled(self, pinned: Pinned) -> State:
        settings, key = pinned.settings, str(pinned.reference.digest)
        if settings.triggers:
            raise ValueError("that image has ONBUILD steps, which are not supported; use another")
        image = self._site.held(key)
        if not image and self._runs:
            image = self._hold(key, self._pull(pinned))
        pairs = (each.partition("=") for each in settings.env or ())
        state = State(
            image=image,
            rootfs=self._workspace.copy_of(packed.tree(image)) if image else self._pull(pinned),
            history=key,
            env={name: value for name, _, value in pairs if name},
            user=settings.user or None,
        )
        state.workdir = state.absolute(settings.workdir) if settings.workdir else None
        state.shell = tuple(settings.shell or state.shell)
        if image:
            self._drop_our_user(state)
        return state

    def _drop_our_user(self, state: State) -> None:
        """Frees user 1000, which Dockerfiles often make, until the image is furnished again."""
        with LayerWriter(state.rootfs, self._workspace, ROOT) as writer:
            for table, (_, ours) in ACCOUNTS.items():
                theirs = (line + b"\n" for line in lines_of(state.rootfs, table) if line != ours)
                writer.text(f"/etc/{table}", b"".join(theirs))
        state.add(writer.path, writer.digest, self._workspace)

    def _pull(self, pinned: Pinned) -> Path:
        self._site.log(f"pulling {pinned.reference} ({pinned.size / 2**20:,.0f} MiB)\n".encode())
        return registry.pull(pinned, self._workspace)

    def _hold(self, key: str, rootfs: Path) -> Image:
        furnish(rootfs)
        return self._site.hold(key, rootfs)

    def _empty_tree(self) -> Path:
        make_folder(rootfs := self._workspace.new("rootfs"))
        return rootfs
