"""Chooses the EROFS file that is a sandbox's root. gVisor reads it faster than a gofer serves.

Before 2026 only the root can be EROFS. So an image other than the base shares one file with the
agent's interpreter, which is the root, and lies in a folder of it.
"""

import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from goldcage_core.errors import GoldcageError, Unavailable
from goldcage_core.explain import quote
from goldcage_workers.images import packed
from goldcage_workers.images.image import BASE, Image
from goldcage_workers.runtimes.gvisor.runsc import Runsc

_log = logging.getLogger(__name__)

AGENT = "agent"


class Root(NamedTuple):
    """A sandbox's EROFS root."""

    path: Path
    disks: Mapping[str, Path]
    """What another host needs, besides the image, to make the same file."""


def for_start(runsc: Runsc, base: Image, image: Image) -> Root | None:
    """Gives the root of a new sandbox, or None if a gofer must serve its folders."""
    if runsc.takes_erofs and (root := _packed(runsc, base, image)):
        return root
    packed.tree(image)
    return None


def for_restore(image: Image, disks: Mapping[str, Path]) -> Root | None:
    """Gives the root that a memory image with these disks ran on."""
    if not disks:
        packed.tree(image)
        return None
    try:
        return _root(image, disks, patient=True)
    except packed.NotPacked as error:
        raise Unavailable(f"image {quote(image.name)} cannot be packed: {error}") from None


def _packed(runsc: Runsc, base: Image, image: Image) -> Root | None:
    try:
        if image.digest == base.digest:
            root = _root(image, {BASE: packed.base_disk(base)})
        else:
            root = _root(image, {AGENT: packed.agent_disk(base)}, patient=not image.rootfs.exists())
        if runsc.reads_long_names or not packed.has_long_names(root.path):
            return root
        why = "this runsc cannot list its folders of long names; upgrade runsc"
    except GoldcageError:  # The caller's patience has ended.
        raise
    except (OSError, packed.NotPacked) as error:
        why = str(error)
    _warn(image.name, why)
    return None


@functools.lru_cache(256)  # Or every start would say it.
def _warn(name: str, why: str) -> None:
    _log.warning("a gofer serves an image, which is slower", extra={"image": name, "cause": why})


def _root(image: Image, disks: Mapping[str, Path], *, patient: bool = False) -> Root:
    if BASE in disks:
        return Root(disks[BASE], {BASE: disks[BASE]})
    return Root(packed.root(image, disks[AGENT], patient=patient), {AGENT: disks[AGENT]})
