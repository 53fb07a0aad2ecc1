"""A gVisor memory image: runsc's own files, and a note of what they can be restored on.

The host never reads runsc's files. gVisor's kernel does, inside the new sandbox's walls.
"""

import functools
import hashlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from goldcage_core.errors import HostError
from goldcage_workers.runtimes.gvisor.launch import Launch
from goldcage_workers.runtimes.gvisor.memory_guard import MOST_OVERHEAD
from goldcage_workers.runtimes.gvisor.runsc import Runsc

FILES = ("checkpoint.img", "pages_meta.img", "pages.img")
NOTE = "sandbox.json"
LEAST_PATIENCE = 300.0
"""Generous, as giving up may end the session, and gVisor reads even untouched shared memory."""

_LAYOUT = 2
"""Rises when `Launch` changes so that earlier images cannot be restored."""
_CPU_FACTS = ("vendor_id", "flags", "clflush size", "CPU implementer", "Features")


class _Note(BaseModel):
    """What the host knew of the sandbox."""

    version: Literal[1]
    served: dict[str, str]
    """As in `Launch`. gVisor would take other files for these without a word."""
    scratch: int = Field(ge=0)
    """The bytes that its scratch space took of the host's disk."""
    heap: int = Field(ge=0)
    """About the bytes that gVisor's kernel held for its own records: 2 KB for each file."""


@dataclass(frozen=True)
class Admitted:
    """An image that is ready for runsc."""

    path: Path
    size: int
    scratch: int
    heap: int

    def let_go(self) -> None:
        shutil.rmtree(self.path)


def patience(size: int, heap: int) -> float:
    """Gives the seconds for writing or reading an image. gVisor's own records are the slow part."""
    return LEAST_PATIENCE + size / 10e6 + heap / 1e6


def working_memory(heap: int) -> int:
    """Gives the most that gVisor needs for that, as it first describes each of its records."""
    return 6 * heap + MOST_OVERHEAD


def size_of(folder: Path) -> int:
    with os.scandir(folder) as entries:
        return sum(entry.stat().st_size for entry in entries)


@functools.cache
def compatibility(runsc: Runsc) -> str:
    """Two builds of one release can differ in what they save, so it goes by the program itself."""
    digest = hashlib.sha256()
    for program in (runsc.path, *sorted(runsc.path.parent.glob("gvisor-bin/*"))):
        with program.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    with open("/proc/cpuinfo") as file:
        first = file.read(16 << 10).partition("\n\n")[0].splitlines()
    facts = [line for line in first if line.partition(":")[0].strip() in _CPU_FACTS]
    processor = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
    release = f"{runsc.release}-{digest.hexdigest()[:16]}"
    return f"gvisor/{_LAYOUT} runsc/{release} {os.uname().machine}/{processor}"


def write_note(folder: Path, plan: Launch, heap: int) -> None:
    scratch = plan.scratch_file.stat().st_blocks * 512
    note = _Note(version=1, served=plan.served, scratch=scratch, heap=heap)
    (folder / NOTE).write_text(note.model_dump_json())


def admit(folder: Path, plan: Launch) -> Admitted:
    """Checks that the image suits the new sandbox, or raises `HostError`."""
    try:
        note = _Note.model_validate_json((folder / NOTE).read_bytes())
    except (FileNotFoundError, ValidationError):
        raise HostError("its memory image is of another runtime or release") from None
    if note.served != plan.served:
        raise HostError(f"image {plan.shape.image.name!r} has other files on this worker")
    # runsc acts on other files that it finds beside these, so it is shown no others.
    (links := plan.folder / "image").mkdir()
    for name in FILES:
        (links / name).symlink_to(folder.absolute() / name)
    return Admitted(links, size_of(links), note.scratch, note.heap)
