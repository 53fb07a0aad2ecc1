"""What makes a shared kernel's forks cheap changes nothing that a script can see."""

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


def test_a_library_that_an_action_loads_keeps_its_destructors(gvisor, shape):
    """The loader finds them by this word of its record of the library."""
    script = """
        import ctypes, sqlite3
        words = lambda at: ctypes.cast(at, ctypes.POINTER(ctypes.c_ulong))
        for name in "libz.so.1", "libsqlite3.so.0":
            print(bool(words(ctypes.CDLL(name)._handle)[8 + 26]))
    """
    sandbox = gvisor.start(replace(shape, shared=True))
    assert [say(sandbox, script).split() for _ in range(2)] == [["True", "True"], ["False", "True"]]


def test_an_input_is_not_taken_for_the_users_customisation(gvisor, shape):
    files = {"usercustomize.py": lambda: [b"print('imported')"]}
    assert say(gvisor.start(shape), "", files=files) == ""
