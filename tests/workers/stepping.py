"""A session at the level of the stepper: one sandbox, and no ledger or worker."""

import threading
from dataclasses import replace
from textwrap import dedent
from types import SimpleNamespace

from goldcage_core.contract.operations import List, Read, Write
from goldcage_core.contract.options import MAX_FILE_BYTES
from goldcage_workers.agent_link import greeting
from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.agent_link.stepper import Stepper
from goldcage_workers.agent_link.task import Task
from goldcage_workers.images.store import ImageStore
from tests.support.waiting import WAIT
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
        task = Task(
            kind=kind,
            source=dedent(source).lstrip("\n").encode(),
            stdin=None if stdin is None else _content(stdin),
            files={name: _content(data) for name, data in dict(files).items()},
            **{"timeout": WAIT, **options},
        )
        return _seen(self.stepper.run(task, sink, cancel), sink)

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


def _seen(outcome, sink):
    texts = {name: data.decode() for name, data in sink.streams.items()}
    return SimpleNamespace(**vars(outcome), **texts, files=sink.files)


def _content(data):
    return data if callable(data) else lambda: [data]


def _succeeded(step):
    assert step.status == "succeeded", step
    return step
