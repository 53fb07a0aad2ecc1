"""Small readers and senders for the gateway's tests."""

import json
import socket
from contextlib import contextmanager
from typing import NamedTuple

from goldcage_core.contract.json_bytes import from_content
from goldcage_core.ledger.content.log import entry
from tests.support.waiting import WAIT, until

HELLO = {"python": "print('hello')"}


def submit(client, action=HELLO, **options):
    response = client.post("/v1/jobs", json=action | options)
    assert response.status_code == 201, response.text
    return response.json()["id"]


def problem(response, status, kind):
    """The detail of a response that must be this problem."""
    assert (response.status_code, response.headers["content-type"]) == (
        status,
        "application/problem+json",
    ), response.text
    document = response.json()
    assert (document["type"], document["status"]) == (f"urn:goldcage:{kind}", status)
    assert document["title"]
    return document["detail"]


def watched(redis, job_id):
    """Returns once a request is waiting on the job."""
    until(lambda: redis.client.exists(f"goldcage:job:{job_id}:watchers"), "a waiter")


def write(claim, data, stream="stdout"):
    rest = entry(stream, data)
    while rest:
        rest = rest[claim.log(rest, None) :]


class Event(NamedTuple):
    name: str
    id: str | None
    data: dict

    @property
    def content(self):
        return from_content(self.data["data"])


def events(lines):
    fields = {}
    for line in lines:
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
            continue
        if "event" in fields:
            yield Event(fields["event"], fields.get("id"), json.loads(fields["data"]))
        fields = {}


@contextmanager
def raw(gateway, start, key=None, **headers):
    """A connection on which a request's head has been sent, and nothing else."""
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    named |= {"Host": "test"} | ({"Authorization": f"Bearer {key}"} if key else {})
    lines = [f"{start} HTTP/1.1", *(f"{name}: {value}" for name, value in named.items())]
    with socket.create_connection(("127.0.0.1", gateway.port), WAIT) as connection:
        connection.sendall("\r\n".join([*lines, "", ""]).encode())
        yield connection


def status_of(connection):
    return int(connection.recv(65536).split()[1])
