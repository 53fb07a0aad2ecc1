"""Readies init, in a kernel that is shared, to be forked a thousand times.

A fork under gVisor starts with nothing mapped. Each separate piece of memory that it touches
then costs as much as two to six system calls, so the aim is that it touches few pieces.
"""

import os
import sys

from . import linux

_WORD = 8
_DYNAMIC, _NEXT, _ENTRIES = 2, 3, 8
"""Words of glibc's `link_map`: its dynamic section, the next one, and the entries by their tags."""
_FINI, _FINI_ARRAY = 13, 26


def prepare() -> None:
    for finder in filter(None, sys.path_importer_cache.values()):
        finder.find_spec("-")  # It lists its folder, if it must, and loads nothing.
    _rehearse()
    _join_patched_code()
    _skip_empty_destructors()


def _rehearse() -> None:
    """Makes the calls that only an action's process would, to no effect.

    gVisor patches the code around each system call when it is first made, and forks inherit that.
    """
    os.getcwd()
    os.setsid()
    os.setgroups(os.getgroups())
    os.setresgid(-1, -1, -1)
    os.setresuid(-1, -1, -1)
    os.set_blocking(0, True)
    bytes(1 << 20)  # It is mapped and unmapped.


def _join_patched_code() -> None:
    """Those patches leave the C library's code in some thirty pieces."""
    with open("/proc/self/maps", "rb", buffering=0) as file:
        maps = file.readall()
    if b"[usertrap]" not in maps:
        return
    for line in maps.splitlines():
        if b" r-xp " in line and b"/libc.so" in line:
            start, end = (int(each, 16) for each in line.split()[0].split(b"-"))
            linux.copy_in_place(start, end - start)


def _skip_empty_destructors() -> None:
    """Keeps `exit` out of the libraries that are loaded now, which have nothing to do there.

    It would touch four pieces of each. Whatever an action loads keeps its destructors.
    """
    library = linux.first_library()
    while library:
        dynamic = linux.word(library + _DYNAMIC * _WORD).value
        tags: dict[int, int] = {}
        while tag := linux.word(dynamic).value:
            tags[tag], dynamic = dynamic, dynamic + 2 * _WORD
        for tag in _FINI, _FINI_ARRAY:
            entry = linux.word(library + (_ENTRIES + tag) * _WORD)
            if entry.value == tags.get(tag):  # Or this glibc keeps something else there.
                entry.value = 0
        library = linux.word(library + _NEXT * _WORD).value
