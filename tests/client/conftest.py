import threading

import pytest

from goldcage import Client
from goldcage_core.ledger.jobs.claim import Claim
from tests.support.doors import TRANSPORTS, Door


@pytest.fixture(params=TRANSPORTS)
def door(redis_server, request):
    with Door(redis_server.url, request.param) as opened:
        yield opened


@pytest.fixture
def cage(door):
    with Client(**door.way()) as client:
        yield client


@pytest.fixture
def echoing(hand):
    """Plays a worker in the background, and gives the scripts that it has "run"."""
    ran, stop = [], threading.Event()

    def serve():
        while not stop.is_set():
            if job_id := hand.wait(0.05):
                claim = hand.claim(job_id)
                if isinstance(claim, Claim):
                    ran.append(b"".join(claim.inputs.read(claim.spec().source)).decode())
                    hand.echo(claim)

    hand.beat()
    thread = threading.Thread(target=serve)
    thread.start()
    yield ran
    stop.set()
    thread.join()
