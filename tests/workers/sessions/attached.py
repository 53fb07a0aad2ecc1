"""Starts processes and speaks contract/attach.py with their worker, message by message."""

import os
from collections import deque

from goldcage_core.contract import attach
from goldcage_core.contract.ids import new_id
from goldcage_core.contract.live import Attach
from goldcage_core.contract.operations import Start
from goldcage_core.ledger.jobs.submissions import Submission
from goldcage_core.policy import PolicyFile
from tests.support.waiting import WAIT, until


def sent(rig, session, action, terminal=None, **submission):
    """The job of a process, which may not have begun."""
    policy = PolicyFile(rig.folder / "producers.toml").current()
    record = rig.ledger.sessions.get(session.id)
    submission = Submission(id=new_id(), tenant=record.tenant, lane="lane", **submission)
    return rig.cage.job(
        rig.ledger.submit_step(record, Start(action, terminal), policy, submission).id
    )


def running(rig, session, action, terminal=None):
    job = sent(rig, session, action, terminal)
    until(lambda: rig.ledger.results.stub(job.id).pid, "the process to begin")
    return job


class Peer:
    """One stream to a process. `attached` is the worker's first message."""

    def __init__(self, rig, session, job, writer=None, since=(0, 0), **hello):
        record = rig.ledger.sessions.get(session.id)
        self.socket = rig.ledger.live.dial(record, Attach(job.id), "client")
        self.socket.settimeout(WAIT)
        self.writer, self.stdout = writer or os.urandom(attach.WRITER_BYTES), b""
        self._decoder, self._heard = attach.Decoder(), deque()
        self.send(attach.Hello(self.writer, since, **hello))
        self.attached = self.next()

    def send(self, *messages):
        self.socket.sendall(b"".join(map(attach.encode, messages)))

    def next(self):
        while not self._heard:
            data = self.socket.recv(1 << 20)
            assert data, "the stream ended"
            self._heard += self._decoder.feed(data)
        message = self._heard.popleft()
        if isinstance(message, attach.Output) and message.stream == "stdout":
            self.stdout += message.data
        return message

    def wait_for(self, wanted):
        """Reads up to a message, a kind of message, or bytes of stdout."""
        while not (isinstance(wanted, bytes) and wanted in self.stdout):
            if wanted in (message := self.next(), type(message)):
                return message
        return None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
