"""Reads what a program or library asks of the dynamic loader, without running it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # It comes with the `worker` extra, and `doctor` loads this module without.
    from elftools.elf.elffile import ELFFile

MAGIC = b"\x7fELF"
_PIE = 0x08000000


@dataclass(frozen=True)
class Elf:
    """What one ELF file needs in order to be loaded."""

    machine: tuple[str, int]
    is_library: bool
    loader: str | None
    needed: tuple[str, ...]
    search: tuple[str, ...]
    """Its own folders to look for libraries in. They may hold $ORIGIN."""


def read(path: str) -> Elf | None:
    """Parses an ELF file. Returns None if the file is not ELF, or is too broken to be loaded."""
    from elftools.elf.elffile import ELFFile

    with open(path, "rb") as file:
        try:
            return _parse(ELFFile(file))
        except Exception:  # The parser lets all kinds through on a malformed file.
            return None


def _parse(elf: "ELFFile") -> Elf:
    from elftools.elf.dynamic import DynamicSegment
    from elftools.elf.segments import InterpSegment

    loader, tags = None, {}
    needed: list[str] = []
    for segment in elf.iter_segments():
        if isinstance(segment, InterpSegment):
            loader = segment.get_interp_name()
        elif isinstance(segment, DynamicSegment):
            for tag in segment.iter_tags():
                tags[tag["d_tag"]] = tag
                if tag["d_tag"] == "DT_NEEDED":
                    needed.append(vars(tag)["needed"])
    search = [
        folder
        for name in ("runpath", "rpath")
        if (found := tags.get(f"DT_{name.upper()}"))
        for folder in getattr(found, name).split(":")
    ]
    marked_as_program = "DT_FLAGS_1" in tags and tags["DT_FLAGS_1"]["d_val"] & _PIE
    # The C library has a loader, as a program does, but it also has a library's name.
    is_library = (
        elf["e_type"] == "ET_DYN" and not marked_as_program and (not loader or "DT_SONAME" in tags)
    )
    return Elf((elf["e_machine"], elf.elfclass), is_library, loader, tuple(needed), tuple(search))
