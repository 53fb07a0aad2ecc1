"""Callers, who keep their own lists of what was accepted and what came back."""

import random
import threading
from contextlib import suppress

import tenacity

from goldcage import Client, GoldcageError, Unavailable
from tests.support.waiting import WAIT
from tests.system.chaos.evidence import Answer, Order
from tests.system.faults.witness import witnessed

CALLERS = 6
PATIENCE = 3 * WAIT
"""A job with no result after this long counts as lost."""

_CODE = "time.sleep({seconds:.3f}); open('f', 'w').write(run); raise SystemExit({exit_code})"


class Producers:
    """One maps over a third of the jobs. The others submit the rest singly, half with keys."""

    def __init__(self, url, jobs, seed):
        chance = random.Random(seed)
        self.orders = [
            Order(
                name=f"job-{number}",
                repeatable=chance.random() < 0.5,
                exit_code=chance.choice((0, 0, 0, 7)),
                seconds=chance.uniform(0, 0.5),
                keyed=chance.random() < 0.5,
            )
            for number in range(jobs)
        ]
        self.sent, self.answers, self.errors = [], {}, {}
        self._cage = Client(url)
        mapped = self.orders[::3]
        singly = iter([order for number, order in enumerate(self.orders) if number % 3])
        self._threads = [threading.Thread(target=self._map, args=[mapped], daemon=True)] + [
            threading.Thread(target=self._call, args=[singly], daemon=True) for _ in range(CALLERS)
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

    def _action(self, order):
        self.sent.append(order.name)
        return witnessed(
            order.name,
            _CODE.format(seconds=order.seconds, exit_code=order.exit_code),
            repeatable=order.repeatable,
            outputs=["f"],
            key=order.name if order.keyed else None,
            labels={"name": order.name},
            keep=86_400,
        )

    def _call(self, orders):
        for order in orders:
            # Only a key makes it safe to send again what may have been accepted.
            submit = tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(Unavailable),
                stop=tenacity.stop_after_attempt(3 if order.keyed else 1),
                reraise=True,
            )
            try:
                job = submit(self._cage.submit, self._action(order))
                self.answers[order.name] = _answer(job.result(PATIENCE))
            except GoldcageError as error:
                self.errors[order.name] = str(error)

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
        attempts=len(result.attempts),
    )
