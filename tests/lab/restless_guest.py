"""Runs a bare KVM guest that is entered over and over, each time with an interrupt waiting."""

import ctypes
import fcntl
import mmap
import os
import struct

CREATE_VM, CREATE_VCPU, SET_MEMORY, RUN = 0xAE01, 0xAE41, 0x4020AE46, 0xAE80
PAGE = 4096
# A processor starts 16 bytes below 4 GiB. CPUID leaves the guest, and the jump repeats it.
LAST_PAGE, START, LOOP = (1 << 32) - PAGE, PAGE - 16, b"\x0f\xa2\xeb\xfc"


def main():
    vm = fcntl.ioctl(os.open("/dev/kvm", os.O_RDWR), CREATE_VM, 0)
    memory = mmap.mmap(-1, PAGE)
    memory[START : START + len(LOOP)] = LOOP
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    fcntl.ioctl(vm, SET_MEMORY, struct.pack("IIQQQ", 0, 0, LAST_PAGE, PAGE, address))
    cpu = fcntl.ioctl(vm, CREATE_VCPU, 0)
    shared = mmap.mmap(cpu, PAGE)
    shared[0] = 1  # request_interrupt_window, which never opens: the guest's interrupts are off.
    print("entering", flush=True)
    fcntl.ioctl(cpu, RUN, 0)


if __name__ == "__main__":
    main()
