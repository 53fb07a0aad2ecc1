"""Opens a live stream from a call. A dead worker's silence must not use up the shared threads."""

import contextvars
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future

from goldcage._backends.calls import LOOK_AGAIN, Call, Sleep, Waits
from goldcage._backends.leaving import Left
from goldcage_core.contract.inbox import Inbox
from goldcage_core.patience import patience

Dial = Callable[[], socket.socket]


def apart(dial: Dial, inbox: Inbox) -> Waits[socket.socket]:
    """Dials on a thread of its own, which gives up soon after its caller leaves."""
    answer: Future[socket.socket] = Future()
    left = False

    def check() -> None:
        if left:
            raise Left

    def run() -> None:
        try:
            with patience(None, check, fresh=True):
                answer.set_result(dial())
        except BaseException as error:
            answer.set_exception(error)
        inbox.put("")

    in_context = contextvars.copy_context().run  # It carries the caller's span.
    threading.Thread(target=in_context, args=[run], name="goldcage dial", daemon=True).start()
    try:
        while not answer.done():
            yield Sleep(LOOK_AGAIN)
    except BaseException:
        left = True
        answer.add_done_callback(_discard)
        raise
    return answer.result()


def dialled(dial: Dial, inbox: Inbox) -> Call[socket.socket]:
    yield (yield from apart(dial, inbox))


def _discard(answer: Future[socket.socket]) -> None:
    if not answer.exception():
        answer.result().close()
