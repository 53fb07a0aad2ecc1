"""Looks at the host's processes, any of which may end between being listed and being asked."""

import psutil

from tests.support.waiting import until


def answers(processes, question):
    """What `question` gives for each process that is still there to be asked."""
    given = []
    for process in processes:
        try:
            given.append(question(process))
        except (psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            pass
        except (psutil.AccessDenied, PermissionError):
            # The kernel refuses even root the links in /proc of a process that has just gone.
            if alive([process]):
                raise
    return given


def those(processes, condition):
    return [each for each, met in answers(processes, lambda p: (p, condition(p))) if met]


def alive(processes):
    """Leaves out a zombie, and a process whose id has passed to another."""
    return those(processes, lambda p: p.is_running() and p.status() != psutil.STATUS_ZOMBIE)


def stopped(processes):
    return those(processes, lambda each: each.status() == psutil.STATUS_STOPPED)


def with_pids(pids):
    return answers(pids, psutil.Process)


def children(parent):
    return psutil.Process(parent.pid).children()


def descendants(parent):
    return psutil.Process(parent.pid).children(recursive=True)


def named(processes, name):
    return those(processes, lambda each: each.name() == name)


def mentioning(processes, text):
    """Those with `text` in their command line."""
    return those(processes, lambda each: text in " ".join(each.cmdline()))


def on_host():
    return with_pids(psutil.pids())


def child(parent, text):
    """Waits for it, because a command line is empty for a moment after `Popen` returns."""
    (found,) = until(lambda: mentioning(children(parent), text), f"a child with {text!r}")
    return found


def wait_until_gone(processes, what="the processes to end"):
    assert processes
    until(lambda: not alive(processes), what)
