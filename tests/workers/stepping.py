"""A session at the level of the stepper: one sandbox, and no ledger or worker."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from textwrap import dedent
from types import SimpleNamespace

from goldcage_core.contract.operations import List, Read, Write
from goldcage_core.contract.options import MAX_FILE_BYTES
from goldcage_workers.agent_link import greeting
from goldcage_workers.agent_link.process import Process
from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.agent_link.stepper import Stepper
from goldcage_workers.agent_link.task import Task
from goldcage_workers.images.store import ImageStore
from tests.support.waiting import WAIT, until
from tests.workers.support import Recorder


class Stepping:
    def __init__(self, runtime, shape=None, warm=True, **options):
        base = Shape(image=ImageStore(runtime.settings.home).get("base"))
        self.sandbox = runtime.start(replace(base, **shape or {}))
        self.over = threading.Event()
        if warm:
            greeting.prepare(self.sandbox.stream, WAIT)
        self.stepper = Stepper(self.sandbox, on_end=self.over.set, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stepper.close()
        self.sandbox.destroy()

    def run(self, kind, source="", sink=None, cancel=None, stdin=None, files=(), **options):
        """The outcome's fields, with `stdout` and `stderr` as text, and `files`."""
        sink = sink or Recorder()
        if kind in ("read", "write", "list"):
            return _seen(self._perform(kind, sink, stdin, **options), sink)
        task = _task(kind, source, stdin, files, **options)
        return _seen(self.stepper.run(task, sink, cancel), sink)

    def start(self, kind, source="", terminal=None, sink=None, **options):
        return Beside(self.stepper, _task(kind, source, **options), terminal, sink or Recorder())

    def _perform(self, kind, sink, content, path, max_file_bytes=MAX_FILE_BYTES):
        operation = {"read": Read(path), "write": Write(path, content), "list": List(path)}[kind]
        return self.stepper.perform(operation, sink, max_file_bytes)

    def until(self, word, kind, source, **options):
        """Cancels the step once it has printed `word`."""
        cancel = threading.Event()
        sink = Recorder(lambda _: word.encode() in sink.streams["stdout"] and cancel.set())
        return self.run(kind, source, sink, cancel, **options)

    def shell(self, source, **options):
        """The output of a step that must succeed."""
        return _succeeded(self.run("shell", source, **options)).stdout

    def value(self, source, **options):
        return _succeeded(self.run("python", source, **options)).value

    def read(self, path):
        return _succeeded(self.run("read", path=path)).files["content"]

    def write(self, path, content):
        _succeeded(self.run("write", path=path, stdin=content))

    def sleepers(self):
        """The arguments of the `sleep` commands that are running."""
        lines = self.shell("ps -eo stat=,args=").splitlines()
        return {
            words[2]
            for words in map(str.split, lines)
            if words[1] == "sleep" and words[0][0] != "Z"
        }


class Beside:
    """A process, on a thread of its own. It is held back while `reading` is clear."""

    def __init__(self, stepper, task, terminal, sink):
        self.heard, self.reading = bytearray(), threading.Event()
        self.reading.set()
        self.process, self._sink = Process(terminal, self._hear), sink
        threads = ThreadPoolExecutor(1)
        self._outcome = threads.submit(stepper.run_beside, task, self._sink, self.process)
        threads.shutdown(wait=False)

    def _hear(self, _, data):
        self.heard += data
        self.reading.wait(WAIT)

    def write(self, data):
        while data:
            data = data[self.process.write(data, WAIT) :]

    def hears(self, text):
        until(lambda: text.encode() in self.heard or self._outcome.done(), repr(text))
        assert text.encode() in self.heard, self.result()
        return self

    def result(self):
        return _seen(self._outcome.result(WAIT), self._sink)


def _task(kind, source, stdin=None, files=(), **options):
    return Task(
        kind=kind,
        source=dedent(source).lstrip("\n").encode(),
        stdin=None if stdin is None else _content(stdin),
        files={name: _content(data) for name, data in dict(files).items()},
        **{"timeout": WAIT, **options},
    )


def _seen(outcome, sink):
    texts = {name: data.decode() for name, data in sink.streams.items()}
    return SimpleNamespace(**vars(outcome), **texts, files=sink.files)


def _content(data):
    return data if callable(data) else lambda: [data]


def _succeeded(step):
    assert step.status == "succeeded", step
    return step
