"""A receiver on loopback, and a sender in the test's own process."""

import json
import queue
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from goldcage import Action
from goldcage_core.contract.ids import new_id
from goldcage_core.ledger.jobs.submissions import Submission
from goldcage_core.ledger.webhooks.outbox import Outbox
from goldcage_core.policy import PolicyFile, load_policy
from goldcage_infra.control.webhooks.sender import Sender, WebhookSettings
from tests.support.waiting import WAIT, until

TOKEN = "t0ken-in-the-url"


class Seen(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def data(self):
        return json.loads(self.body)["data"]


def reply(status, *headers):
    return "\r\n".join([f"HTTP/1.1 {status} Words", *headers, "Content-Length: 0", "", ""]).encode()


class Receiver(ThreadingHTTPServer):
    """Gives its `answers` in turn, then 204. Each is bytes, or a function of the connection."""

    request_queue_size = 128

    def __init__(self, *answers, context=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port, self.answers = self.server_address[1], list(answers)
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}/hook?token={TOKEN}"
        self.seen, self.released = queue.Queue(), threading.Event()
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def next(self):
        return self.seen.get(timeout=WAIT)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()


def stall(handler):
    handler.server.released.wait()
    handler.wfile.write(reply(204))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        answer = self.server.answers.pop(0) if self.server.answers else reply(204)
        self.server.seen.put(Seen(self.path, dict(self.headers), body))
        with suppress(OSError):
            answer(self) if callable(answer) else self.wfile.write(answer)


class Office(ExitStack):
    """Jobs with webhooks, and their senders. Only the names in `names` resolve."""

    def __init__(self, ledger, folder):
        super().__init__()
        self.ledger, self.outbox = ledger, Outbox(ledger.connection)
        self.policy, self.allowed = folder / "policy.toml", []
        self.names, self.lookups = {}, []
        self.allow()

    def allow(self, *patterns, tenant="*"):
        self.allowed += patterns
        self.policy.write_text(f'[tenants."{tenant}"]\nwebhooks = {json.dumps(self.allowed)}\n')

    def receiver(self, *answers, **options):
        receiver = self.enter_context(Receiver(*answers, **options))
        self.allow(receiver.address)
        return receiver

    def start(self, **options):
        def resolve(name):
            self.lookups.append(name)
            return self.names.get(name, [])

        policy = PolicyFile(self.policy, interval=0)
        sender = Sender(self.outbox, policy, WebhookSettings(**options), resolve)
        sender.start()
        self.callback(sender.stop, 1)
        return sender

    def submit(self, url, tenant="default", **options):
        action = Action.shell("true", webhook=url, **options)
        decision = load_policy(self.policy).decide(action, tenant=tenant)
        return self.ledger.submit(
            action, decision, Submission(id=new_id(), tenant=tenant, lane="x")
        ).id

    def finished(self, url, tenant="default", **options):
        job_id = self.submit(url, tenant, **options)
        self.ledger.admin.cancel(job_id)
        return job_id

    def delivery(self, job_id):
        return self.ledger.results.standing(job_id).job.delivery

    def ended(self, job_id):
        until(lambda: self.delivery(job_id).state != "pending", "the delivery's end")
        return self.delivery(job_id)
