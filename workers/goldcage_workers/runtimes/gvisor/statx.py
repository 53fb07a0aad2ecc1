"""Makes `ls` and `stat` work under Debian 12's runsc.

That release refuses the flag AT_NO_AUTOMOUNT, which coreutils 9 passes to every `statx`. The
mend is a preloaded library whose `statx` drops the flag. It is eight x86-64 instructions, and
is put together here so that installing Goldcage needs no compiler.
"""

import platform
import struct
from itertools import accumulate

from goldcage_workers.agent_link.greeting import Extras

_PATH = "/run/statx.so"
_CODE = bytes.fromhex(
    "4d89c1"  # mov r9, r8         statx(a, b, c, d, e) becomes syscall(332, a, b, c, d, e)
    "4189c8"  # mov r8d, ecx
    "89d1"  # mov ecx, edx
    "80e5f7"  # and ch, ~8         the flag is 0x800
    "4889f2"  # mov rdx, rsi
    "89fe"  # mov esi, edi
    "bf4c010000"  # mov edi, 332
    "ff25"  # jmp [rip + ...]      to libc's `syscall`, which sets errno
)
_NAMES = b"\0statx\0syscall\0"


def extras() -> Extras:
    if platform.machine() != "x86_64":
        return Extras()
    return Extras(env={"LD_PRELOAD": _PATH}, files={_PATH: _library()})


def _library() -> bytes:
    """An ELF shared object of one segment, in which an offset is also an address."""
    sizes = (64 + 3 * 56, 9 * 16, 3 * 24, 24, 8, 6 * 4, len(_NAMES), len(_CODE) + 4)
    dynamic, symbols, relocation, slot, buckets, names, code, end = accumulate(sizes)
    tags = {
        4: buckets,  # DT_HASH
        5: names,  # DT_STRTAB
        6: symbols,  # DT_SYMTAB
        7: relocation,  # DT_RELA
        8: 24,  # DT_RELASZ
        9: 24,  # DT_RELAENT
        10: len(_NAMES),  # DT_STRSZ
        11: 24,  # DT_SYMENT
        0: 0,
    }
    identity = b"\x7fELF\2\1\1"
    segment, symbol = struct.Struct("<2I6Q").pack, struct.Struct("<I2BH2Q").pack
    return b"".join(
        [
            struct.pack("<16s2HI3QI6H", identity, 3, 62, 1, 0, 64, 0, 0, 64, 56, 3, 0, 0, 0),
            segment(1, 7, 0, 0, 0, end, end, 4096),  # PT_LOAD
            segment(2, 6, dynamic, dynamic, dynamic, sizes[1], sizes[1], 8),  # PT_DYNAMIC
            segment(0x6474E551, 6, 0, 0, 0, 0, 0, 16),  # PT_GNU_STACK: not executable
            *(struct.pack("<2Q", *tag) for tag in tags.items()),
            symbol(0, 0, 0, 0, 0, 0),
            symbol(_NAMES.index(b"statx"), 0x12, 0, 1, code, end - code),  # defined here
            symbol(_NAMES.index(b"syscall"), 0x12, 0, 0, 0, 0),  # wanted
            struct.pack("<3Q", slot, 2 << 32 | 6, 0),  # R_X86_64_GLOB_DAT: fill the slot
            bytes(8),
            struct.pack("<6I", 1, 3, 1, 0, 0, 0),  # one hash bucket, holding `statx`
            _NAMES,
            _CODE + struct.pack("<i", slot - end),
        ]
    )
