"""One of a worker's several processes. It takes its orders from its parent, and dies with it."""

import gc
import logging
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection

from goldcage_core.errors import GoldcageError, HostError
from goldcage_core.telemetry import logs
from goldcage_workers.process import channel, monitor, serving
from goldcage_workers.process.signals import StopRequests
from goldcage_workers.process.worker import Worker

REPORT_EVERY = 0.25


class Parent:
    """The child's end of the channel. It stands in for the signals and for AWS's notices."""

    def __init__(self, connection: Connection, requests: StopRequests) -> None:
        self.leaving, self.deadline = False, math.inf
        self._connection, self._requests = connection, requests
        self._sending = threading.Lock()
        self._answers: dict[channel.Topic, Callable[[], object]] = {}
        threading.Thread(target=self._listen, name="parent", daemon=True).start()

    def report_on(self, worker: Worker) -> None:
        self._answers = {
            "health": worker.unhealthy,
            "readiness": worker.unready,
            "metrics": monitor.collect,
        }
        threading.Thread(target=self._report, args=[worker], name="parent", daemon=True).start()

    def tell(self, message: object) -> None:
        with self._sending, suppress(OSError):
            self._connection.send(message)

    def _report(self, worker: Worker) -> None:
        runtime, told = worker.describe().runtime, None
        while True:
            if (standing := channel.Standing(runtime, worker.busy(), worker.broken())) != told:
                self.tell(told := standing)
            time.sleep(REPORT_EVERY)

    def _listen(self) -> None:
        try:
            while True:
                match self._connection.recv():
                    case channel.Stop():
                        self._requests.add()
                    case channel.Leave(deadline):
                        self.deadline, self.leaving = deadline, True
                    case channel.Question(topic):  # It may wait for Redis, and orders must not.
                        threading.Thread(target=self._answer, args=[topic], daemon=True).start()
        finally:  # The parent was killed, and so this ends as a killed worker does.
            os.kill(os.getpid(), signal.SIGKILL)

    def _answer(self, topic: channel.Topic) -> None:
        try:
            content = self._answers[topic]()
        except Exception as error:
            content = f"{type(error).__name__}: {error}"
        self.tell(channel.Answer(topic, content))


def main() -> int:
    gc.set_threshold(50_000)  # As the command line sets it.
    # A service manager may signal every process, and the parent's word would make that two.
    requests = StopRequests(by_signal=False)
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    try:
        start: channel.Start = connection.recv()
    except EOFError:
        return 1
    parent = Parent(connection, requests)
    logs.configure()
    if not start.advises:
        logging.getLogger().handlers[0].addFilter(lambda record: record.msg != "advice")
    serving.raise_descriptor_limit()
    try:
        with ExitStack() as stack:
            parts = start.settings, start.options, stack, start.id
            make = partial(Worker, *parts, on_aws=start.on_aws, child=True)
            worker = serving.start(make, requests, parent)
            parent.report_on(worker)
            serving.serve_and_drain(worker, start.options, requests, parent)
    except (GoldcageError, OSError) as error:
        parent.tell(channel.Failed(str(error), isinstance(error, HostError)))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
