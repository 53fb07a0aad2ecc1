"""The calls that send a process its input and controls, each of which it gets exactly once."""

import hashlib
import os
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from goldcage._backends.calls import LOOK_AGAIN, Call, Sleep, Waits
from goldcage._backends.processes.attachment import Attachment
from goldcage._backends.processes.route import Outage, Route
from goldcage_core.contract import attach
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.operations import terminal_size
from goldcage_core.errors import GoldcageError, InvalidAction, ProcessEnded, StreamBroken
from goldcage_core.explain import quote

Data = bytes | bytearray | memoryview | str

MAX_SIGNAL = 64


class Writer:
    """One stream, which asks for no output, and is kept from one call to the next.

    Each call waits until the worker confirms it, so nothing is in doubt once it returns. Any
    number of threads may share it. One with the `name` of an earlier one repeats that one's calls.
    """

    def __init__(self, route: Route, tty: bool, name: str | None = None) -> None:
        self._route, self._tty = route, tty
        self._reset()
        if name:
            self._id = hashlib.sha256(name.encode()).digest()[: attach.WRITER_BYTES]

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.RLock()  # A collected call may leave at any moment.
        self._attachment: Attachment | None = None
        self._outage = Outage(self._route.jobs.patience)
        self._fault: GoldcageError | None = None
        """Why the last stream ended, until the next is dialled."""
        self._dialling = self._ended = self._input_closed = False
        self._calls: dict[Inbox, bool] = {}
        """Those under way in order, each with whether it takes a turn."""
        self._begin_afresh()

    def _begin_afresh(self) -> None:
        self._id = secrets.token_bytes(attach.WRITER_BYTES)
        self._unconfirmed: list[attach.Input | attach.Control] = []
        self._sent = self._serial = 0
        self._taken = attach.Taken(0, 0)

    def write(self, data: Data, inbox: Inbox) -> Call[None]:
        rest = _view(data)

        def taken() -> bool:
            nonlocal rest
            if (ahead := min(self._taken.count - self._sent, len(rest))) > 0:  # It is repeated.
                self._sent, rest = self._sent + ahead, rest[ahead:]
            if not rest and self._taken.count >= self._sent:
                return True
            if self._input_closed:
                raise ProcessEnded(
                    f"the input of process {self._route.job_id} is closed, so it takes no more"
                )
            while rest and (room := attach.INPUT_WINDOW - self._sent + self._taken.count):
                piece = bytes(rest[: min(room, attach.MAX_DATA)])
                self._send(attach.Input(self._sent, piece))
                self._sent, rest = self._sent + len(piece), rest[len(piece) :]
            return False

        if not (yield from self._until(taken, inbox, in_turn=True)):
            raise ProcessEnded(
                f"process {self._route.job_id} has ended, so it takes no more input; "
                "its result says how"
            )
        yield None

    def close_stdin(self, inbox: Inbox) -> Call[None]:
        return self._control(attach.CloseStdin, inbox, in_turn=True)

    def resize(self, cols: int, rows: int, inbox: Inbox) -> Call[None]:
        cols, rows = terminal_size((cols, rows), "size")
        if not self._tty:
            raise InvalidAction("the process has no terminal to resize; start it with tty=True")
        return self._control(partial(attach.Resize, cols=cols, rows=rows), inbox)

    def signal(self, number: int, inbox: Inbox) -> Call[None]:
        if isinstance(number, bool) or not (isinstance(number, int) and 0 < number <= MAX_SIGNAL):
            problem = f"must be a Linux signal's number, from 1 to {MAX_SIGNAL}, such as 15"
            raise InvalidAction(f"{problem}; not {quote(number)}", field="number")
        return self._control(partial(attach.Signal, number=int(number)), inbox)

    def detach(self) -> None:
        """Lets the stream go. A call that needs one attaches again. It is safe in a finalizer."""
        if attachment := self._attachment:
            attachment.hang_up()

    def _control(
        self, make: Callable[[int], attach.Control], inbox: Inbox, *, in_turn: bool = False
    ) -> Call[None]:
        serial = 0

        def applied() -> bool:
            nonlocal serial
            if not serial:
                serial = self._serial = self._serial + 1
                self._send(make(serial))
            return self._taken.controls >= serial

        yield from self._until(applied, inbox, in_turn)
        yield None

    def _until(self, done: Callable[[], bool], inbox: Inbox, in_turn: bool) -> Waits[bool]:
        """Keeps a stream up until `done`, which has the lock. False if the process ends first."""
        with self._calling(inbox, in_turn):
            while True:
                self._route.check_open()
                with self._lock:
                    first = next((call for call, turn in self._calls.items() if turn), None)
                    if (first is inbox or not in_turn) and done():
                        return True
                    if self._ended:
                        return False
                    dial = not (self._attachment or self._dialling)
                    self._dialling |= dial
                if dial:
                    yield from self._attach(inbox)
                else:
                    yield Sleep(LOOK_AGAIN)

    @contextmanager
    def _calling(self, inbox: Inbox, in_turn: bool) -> Iterator[None]:
        if self._pid != os.getpid():  # A forked child is another writer.
            self._reset()
        with self._lock:
            if not self._calls:  # Each call has the whole of the client's patience.
                self._fault = None
                self._outage.over()
            self._calls[inbox] = in_turn
        try:
            yield
        finally:
            with self._lock:
                del self._calls[inbox]
                if self._unconfirmed and not (self._calls or self._attachment):
                    self._begin_afresh()  # What a failed call left must not go with a later one.
                self._wake()

    def _attach(self, inbox: Inbox) -> Waits[None]:
        try:
            fault, self._fault = self._fault, None
            if isinstance(fault, StreamBroken):
                self._outage.failed(fault)
            elif fault:
                raise fault
            attachment = yield from self._route.attach(self._outage, self._receive, inbox)
            with self._lock:
                self._attachment, self._ended = attachment, not attachment
                if attachment:
                    hello = attach.Hello(self._id, None, self._taken.count, self._taken.controls)
                    attachment.send(hello, *self._unconfirmed)
                    self._receive()
        finally:
            with self._lock:
                self._dialling = False
                self._wake()

    def _send(self, message: attach.Input | attach.Control) -> None:
        self._unconfirmed.append(message)
        if self._attachment:
            self._attachment.send(message)

    def _receive(self) -> None:
        """Runs whenever the stream is ready, so that one which has ended is closed unasked."""
        with self._lock:
            if not (attachment := self._attachment):
                return
            try:
                while not self._ended and (messages := attachment.receive()):
                    self._outage.over()
                    for message in messages:
                        self._accept(message)
            except GoldcageError as error:
                self._fault = error.with_traceback(None)
            if self._ended or self._fault:
                self._attachment = None
                attachment.close()
            self._wake()

    def _accept(self, message: attach.Message) -> None:
        match message:
            case attach.Taken(count, controls) | attach.Attached(taken=count, controls=controls):
                self._taken = attach.Taken(count, controls)
                self._unconfirmed = [
                    each
                    for each in self._unconfirmed
                    if (
                        each.offset + len(each.data) > count
                        if isinstance(each, attach.Input)
                        else each.serial > controls
                    )
                ]
            case attach.InputClosed():
                self._input_closed = True
            case attach.Ended():
                self._ended = True

    def _wake(self) -> None:
        for inbox in list(self._calls):
            inbox.put(self._route.job_id)


def _view(data: object) -> memoryview:
    if isinstance(data, str):
        try:
            data = data.encode()
        except UnicodeEncodeError:
            raise InvalidAction("is not valid UTF-8; give it as bytes", field="data") from None
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InvalidAction(f"must be bytes or text, not {type(data).__name__}", field="data")
    return memoryview(bytes(data))
