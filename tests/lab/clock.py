"""Measures the rate of this host's time-stamp counter, which QEMU passes on to the lab.

Left to measure it on a busy host, the lab's kernel is now and then out by as much as ten times,
and so is every timeout in the lab.
"""

import ctypes
import mmap
import time

READ_COUNTER = bytes.fromhex("0f31 48c1e220 4809d0 c3")  # rdtsc; shl rdx, 32; or rax, rdx; ret


def tsc_khz():
    page = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    page.write(READ_COUNTER)
    read = ctypes.CFUNCTYPE(ctypes.c_uint64)(ctypes.addressof(ctypes.c_char.from_buffer(page)))

    def reading():
        """Of many tries, gives the time and count of the one that was disturbed least."""
        tries = [(time.monotonic_ns(), read(), time.monotonic_ns()) for _ in range(100)]
        return min(tries, key=lambda each: each[2] - each[0])[:2]

    began, first = reading()
    time.sleep(0.1)
    ended, last = reading()
    return (last - first) * 1_000_000 // (ended - began)
