"""Readies init, in a kernel that is shared, to be forked a thousand times.

A fork under gVisor starts with nothing mapped. Each separate piece of memory that it touches
then costs as much as two to six system calls, so the aim is that it touches few pieces.
"""

import os
import sys

from . import libraries, linux

_PAGE = os.sysconf("SC_PAGESIZE")
_LEAST_DROPPED, _MARGIN = 1 << 18, 1 << 15


def prepare() -> None:
    for finder in filter(None, sys.path_importer_cache.values()):
        finder.find_spec("-")  # It lists its folder, if it must, and loads nothing.
    _rehearse()
    libraries.bind_calls()
    libraries.skip_destructors()
    with open("/proc/self/maps", "rb", buffering=0) as file:
        maps = file.readall()
    for line in maps.splitlines():
        start, end = (int(each, 16) for each in line.split()[0].split(b"-"))
        if line.endswith(b"[stack]"):
            _drop_unused_stack(start, end)
        elif line.split()[1:] == [b"rw-p", b"00000000", b"00:00", b"0"]:
            _drop_unused_heap(start, end)
        elif b" r-xp " in line and b"/libc.so" in line and b"[usertrap]" in maps:
            linux.copy_in_place(start, end - start)  # The patches left it in some thirty pieces.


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


def _drop_unused_stack(start: int, end: int) -> None:
    """A fork copies its parent's stack two pages at a time, but gets new pages all at once."""
    in_use = min((each for each in linux.registers() if start <= each < end), default=start)
    if (size := (in_use - start) // _PAGE * _PAGE - _PAGE) > 0:
        linux.discard(start, size)


def _drop_unused_heap(start: int, end: int) -> None:
    """A fork that writes to a piece copies all of it, even what was never used.

    Long runs of zeros read the same once dropped. Allocators fill them from below, as they may
    while this runs, so each keeps a margin there.
    """
    memory, zeros, run = linux.memory(start, end - start), bytes(_PAGE), 0
    for at in range(0, end - start, _PAGE):
        if memory[at : at + _PAGE].tobytes() != zeros:
            if at - run >= _LEAST_DROPPED:
                linux.discard(start + run + _MARGIN, at - run - _MARGIN)
            run = at + _PAGE
