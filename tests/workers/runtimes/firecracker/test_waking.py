"""Which of a guest's connections the host takes for that of its first process."""

import socket
from contextlib import ExitStack
from types import SimpleNamespace

from goldcage_workers.runtimes.firecracker.api import Deadline
from goldcage_workers.runtimes.firecracker.boot.init import PASSWORD_BYTES, WAITING
from goldcage_workers.runtimes.firecracker.machine import await_guest
from tests.support.waiting import WAIT


def test_an_action_that_dials_during_a_checkpoint_is_not_taken_for_the_agent():
    password = b"p" * PASSWORD_BYTES
    said = [WAITING + bytes(PASSWORD_BYTES), WAITING, b"x" + password, WAITING + password]
    with ExitStack() as stack:
        accepted = []
        for words in said:
            ours, theirs = map(stack.enter_context, socket.socketpair())
            theirs.sendall(words)
            theirs.shutdown(socket.SHUT_WR)
            accepted.append(ours)
        queue = iter(accepted)
        jail = SimpleNamespace(accept=lambda _: next(queue))
        assert await_guest(jail, Deadline(WAIT), password) is accepted[-1]
        assert [each.fileno() for each in accepted[:-1]] == [-1] * 3
