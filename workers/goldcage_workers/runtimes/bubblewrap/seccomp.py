"""The system calls that a sandbox may make, compiled by libseccomp.

Any other gives ENOSYS, as on an older kernel, so a call that Linux gains later is refused too.
"""

import ctypes
import errno
import os
import socket
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from goldcage_core.errors import HostError

_FILES = """
    access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat
    faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl
    fdatasync flock fstat fstatfs fsync ftruncate futimesat getcwd getdents getdents64 ioctl
    lchown link linkat lseek lstat memfd_create mkdir mkdirat mknod mknodat newfstatat open
    openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead
    readlink readlinkat readv rename renameat renameat2 rmdir sendfile splice stat statfs statx
    symlink symlinkat sync_file_range syncfs tee truncate umask unlink unlinkat utime utimensat
    utimes write writev
    fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr
    lremovexattr lsetxattr removexattr setxattr
"""
_MEMORY = """
    brk madvise membarrier mlock mlock2 mlockall mmap mprotect mremap msync munlock munlockall
    munmap
"""
_PROCESSES = """
    arch_prctl capget capset execve execveat exit exit_group fork get_robust_list getcpu getegid
    geteuid getgid getgroups getpgid getpgrp getpid getppid getpriority getrandom getresgid
    getresuid getrlimit getrusage getsid gettid getuid pidfd_open prctl prlimit64 rseq
    sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr sched_getparam
    sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setparam sched_setscheduler
    sched_yield set_robust_list set_tid_address setfsgid setfsuid setgid setgroups setpgid
    setpriority setregid setresgid setresuid setreuid setrlimit setsid setuid sysinfo times uname
    vfork wait4 waitid
"""
_SIGNALS_AND_TIME = """
    alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday kill nanosleep pause
    pidfd_send_signal restart_syscall rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo
    rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo setitimer sigaltstack signalfd
    signalfd4 tgkill time timer_create timer_delete timer_getoverrun timer_gettime timer_settime
    timerfd_create timerfd_gettime timerfd_settime tkill
"""
_WAITING = """
    epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2
    futex inotify_add_watch inotify_init inotify_init1 inotify_rm_watch poll ppoll pselect6 select
"""
_TALKING = """
    accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg
    recvmsg sendmmsg sendmsg sendto setsockopt shutdown
    semctl semget semop semtimedop shmat shmctl shmdt shmget
"""
# The kernel refuses these to the action, which has no capability.
_FOR_THE_AGENT = "chroot mount pivot_root setns umount2"

_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
_MASKED_EQUAL, _OPTIMIZE, _AS_A_TREE = 7, 8, 2
_NEW_USER = 0x10000000


class _Argument(NamedTuple):
    """A value that one argument of a system call must have, under a mask."""

    place: int
    value: int
    mask: int = 0xFFFFFFFF


class _Comparison(ctypes.Structure):
    """libseccomp's `scmp_arg_cmp`."""

    _fields_ = [
        ("place", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    ]


def _rules() -> Iterator[tuple[int, str, list[_Argument]]]:
    groups = _FILES, _MEMORY, _PROCESSES, _SIGNALS_AND_TIME, _WAITING, _TALKING, _FOR_THE_AGENT
    for name in " ".join(groups).split():
        yield _ALLOW, name, []
    # It would flush every disk of the host's, so it succeeds and does nothing.
    yield _ERRNO, "sync", []
    # `clone3` is absent because a filter cannot read its flags. The C library does without.
    for name in ("clone", "unshare"):
        yield _ALLOW, name, [_Argument(0, 0, _NEW_USER)]
        yield _ERRNO | errno.EPERM, name, [_Argument(0, _NEW_USER, _NEW_USER)]
    # Asking for any other kind of socket can make the kernel load a module.
    for name in ("socket", "socketpair"):
        yield _ALLOW, name, [_Argument(0, socket.AF_UNIX)]
    yield _ALLOW, "socket", [_Argument(0, socket.AF_NETLINK), _Argument(2, socket.NETLINK_ROUTE)]
    kinds = {socket.SOCK_STREAM: socket.IPPROTO_TCP, socket.SOCK_DGRAM: socket.IPPROTO_UDP}
    for family in (socket.AF_INET, socket.AF_INET6):
        for kind, protocol in kinds.items():
            for named in (0, protocol):
                wanted = [_Argument(0, family), _Argument(1, kind, 0xF), _Argument(2, named)]
                yield _ALLOW, "socket", wanted


@cache
def program() -> bytes:
    """Returns the filter, as `bwrap --seccomp` reads it.

    A call by another architecture's rules kills.
    """
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise HostError("libseccomp is not installed; run `sudo goldcage setup`") from None
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(_ERRNO | errno.ENOSYS))
    try:
        library.seccomp_attr_set(context, _OPTIMIZE, _AS_A_TREE)
        for action, name, arguments in _rules():
            number = library.seccomp_syscall_resolve_name(name.encode())
            if number < 0:  # Not on this architecture, or newer than the library.
                continue
            tests = [(one.place, _MASKED_EQUAL, one.mask, one.value) for one in arguments]
            array = (_Comparison * len(tests))(*(_Comparison(*test) for test in tests))
            _check(library.seccomp_rule_add_array(context, action, number, len(tests), array))
        with open(os.memfd_create("seccomp"), "w+b") as file:
            _check(library.seccomp_export_bpf(context, file.fileno()))
            file.seek(0)
            return file.read()
    finally:
        library.seccomp_release(context)


def _check(code: int) -> None:
    if code != 0:
        raise HostError(f"libseccomp refused the filter ({os.strerror(-code)}); upgrade it")
