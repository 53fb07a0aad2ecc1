"""A script that runs in a fork of init finds what a new interpreter would give it."""

from dataclasses import replace

from tests.workers.support import say

LOOK = """
import ctypes, math, os, pyexpat, sys, zlib
print([line.split()[1] for line in open("/proc/self/maps") if "/libc.so" in line])
print(os.getsid(0) == os.getpid(), os.getgroups(), os.listdir("/proc/self/fd"), os.umask(0))
print(sorted(sys.modules))
print(math.frexp(3), math.erf(1), math.sin(1), zlib.crc32(b"a"), pyexpat.ErrorString(2))
print(sum(map(len, [str(number) for number in range(200_000)])), eval("[" * 90 + "]" * 90))
for folder in "/work", "/home/sandbox", "/tmp", "/var/tmp", "/run", "/run/action", "/dev/shm":
    print(os.stat(folder).st_mode, os.stat(folder)[4:6], os.listdir(folder))
libc = ctypes.CDLL(None)
libc.fdopen.restype = ctypes.c_void_p
libc.fputs(b"flushed at the exit", ctypes.c_void_p(libc.fdopen(1, b"w")))
"""


def test_later_actions_find_what_the_first_does(gvisor, shape):
    sandbox = gvisor.start(replace(shape, shared=True))
    first, second, third = (say(sandbox, LOOK) for _ in range(3))
    assert first == second == third
    assert first.endswith("flushed at the exit")


def test_the_c_library_is_not_loaded_again_under_its_real_path(gvisor, shape):
    """In the view it is another file than the one that init loaded, with a heap of its own."""
    script = """
        import ctypes
        path = next(line.split()[-1] for line in open("/proc/self/maps") if "/libc.so" in line)
        print(ctypes.CDLL(path)._handle == ctypes.CDLL("libc.so.6")._handle)
    """
    assert say(gvisor.start(shape), script) == "True\n"


def test_an_input_is_not_taken_for_the_users_customisation(gvisor, shape):
    files = {"usercustomize.py": lambda: [b"print('imported')"]}
    assert say(gvisor.start(shape), "", files=files) == ""
