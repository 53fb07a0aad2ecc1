"""Callers, who keep their own lists of what was accepted and what came back."""

import itertools
import random
import threading
from collections import deque
from contextlib import suppress

import tenacity

from goldcage import Client, GoldcageError, SessionEnded, Unavailable
from goldcage_core.ledger.content.overflow import LARGE
from tests.support.waiting import WAIT
from tests.system.chaos.evidence import Answer, Order
from tests.system.faults.witness import witnessed

CALLERS = 6
STEPS = 12
"""Of each session that is not lost sooner."""
PATIENCE = 5 * WAIT
"""A job with no result after this long counts as lost."""

_LARGE = random.Random(0).randbytes(LARGE + 1)
_CODE = "time.sleep({seconds:.3f}); open('f', 'w').write(run); raise SystemExit({exit_code})"
_COPY = "os.rename('in', 'large')\n"
# With a bare socket, as loading urllib would take longer than the rest of the job.
_REQUEST = """import socket
with socket.create_connection(('127.0.0.1', 3128)) as link:
    line = f'GET http://{host}/{name}/{{run}} HTTP/1.0'
    link.sendall(line.encode() + b'\\r\\nHost: {host}\\r\\n\\r\\n')
    assert b' 200 ' in link.recv(100)
"""
_COUNT = "steps = globals().get('steps', 0) + 1; assert steps == {number}\n"


class Producers:
    """Of every six actions, two are mapped, one is a session's step, and three are sent singly."""

    def __init__(self, url, outside, jobs, seed):
        chance = random.Random(seed)
        self.orders = [
            Order(
                name=f"job-{number}",
                step=(step := number % 6 == 1),
                repeatable=chance.random() < 0.5 and not step,
                exit_code=chance.choice((0, 0, 0, 7)),
                seconds=chance.uniform(0, 0.5),
                keyed=chance.random() < 0.5,
                large=chance.random() < 0.1,
                webhook=chance.random() < 0.25,
            )
            for number in range(jobs)
        ]
        self.sent, self.answers, self.errors, self.sessions = set(), {}, {}, []
        self._cage, self._outside = Client(url), outside
        singly = iter([each for at, each in enumerate(self.orders) if at % 3 and not each.step])
        work = [
            (self._map, self.orders[::3]),
            (self._step, deque(order for order in self.orders if order.step)),
            *[(self._call, singly)] * CALLERS,
        ]
        self._threads = [
            threading.Thread(target=target, args=[orders], daemon=True) for target, orders in work
        ]

    @property
    def busy(self):
        return any(thread.is_alive() for thread in self._threads)

    def start(self):
        for thread in self._threads:
            thread.start()

    def close(self):
        self._cage.close()

    def read_again(self):
        """What a caller who came later, with only the ids, would be told."""
        again = {}
        for name, answer in self.answers.items():
            with suppress(GoldcageError):
                again[name] = _answer(self._cage.job(answer.job_id).result(0))
        return again

    def _action(self, order, code=""):
        self.sent.add(order.name)
        if not (order.repeatable or order.step):
            code += _REQUEST.format(host=f"127.0.0.1:{self._outside.port}", name=order.name)
        code += _COPY if order.large else ""
        return witnessed(
            order.name,
            code + _CODE.format(seconds=order.seconds, exit_code=order.exit_code),
            repeatable=order.repeatable or order.step,  # A step has its session's profile.
            files={"in": _LARGE} if order.large else {},
            outputs=["f", "large"] if order.large else ["f"],
            key=order.name if order.keyed else None,
            labels={"name": order.name},
            webhook=self._outside.webhook if order.webhook else None,
        )

    def _run(self, submit, order, code=""):
        # Only a key makes it safe to send again what may have been accepted.
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            stop=tenacity.stop_after_attempt(3 if order.keyed else 1),
            reraise=True,
        )
        try:
            job = retrying(submit, self._action(order, code))
            self.answers[order.name] = _answer(job.result(PATIENCE))
        except SessionEnded:
            raise
        except GoldcageError as error:
            self.errors[order.name] = str(error)

    def _call(self, orders):
        for order in orders:
            self._run(self._cage.submit, order)

    def _step(self, orders):
        """Each step checks that its interpreter has seen all of its session's earlier ones."""
        profiles = itertools.cycle([None, "outside"])
        while orders:
            with (
                suppress(SessionEnded),
                self._cage.session(profile=next(profiles), wait=PATIENCE) as session,
            ):
                self.sessions.append(session.id)
                for number in range(1, min(STEPS, len(orders)) + 1):
                    self._run(session.submit, orders[0], _COUNT.format(number=number))
                    orders.popleft()

    def _map(self, orders):
        try:
            for result in self._cage.map(map(self._action, orders), PATIENCE, window=CALLERS):
                self.answers[orders[result.index].name] = _answer(result)
        except GoldcageError as error:
            self.errors |= {order.name: str(error) for order in orders}


def _answer(result):
    return Answer(
        job_id=result.job_id,
        status=str(result.status),
        exit_code=result.exit_code,
        stdout=result.stdout_text,
        file=result.files["f"].decode() if "f" in result.files else None,
        large_file_whole="large" in result.files and result.files["large"] == _LARGE,
        session=result.session,
        attempts=tuple(result.attempts),
    )
