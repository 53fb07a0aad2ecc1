"""More than the fleet can take at once."""

import json

import pytest

from goldcage import Action, Client, Overloaded
from goldcage_core.ledger.jobs import reaper
from goldcage_core.ledger.redis import library
from tests.support.waiting import WAIT
from tests.system.faults.support import final_results, medium
from tests.system.faults.witness import witnessed

LEASES = 20_000


def test_a_keyed_job_that_a_full_queue_refused_runs_once(fleet, witness, ledger, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_MAX_QUEUED", "1")
    action = witnessed("keyed", key="order-17", repeatable=False)
    with Client(fleet.url) as cage:
        ahead = cage.submit(witnessed("ahead"))
        with pytest.raises(Overloaded, match="queue is full") as refusal:
            cage.submit(action)
        assert refusal.value.retryable
        fleet.start_worker()
        ahead.result(WAIT)

        first, again = cage.run(action, WAIT), cage.run(action, WAIT)

    (run,) = witness.runs("keyed")
    assert run.wrote(first)
    assert first.job_id == again.job_id
    assert final_results(ledger) == {"succeeded": 2}


def test_tens_of_thousands_of_leases_are_recovered_in_short_rounds(cage, ledger, redis_server):
    """No host runs so many sandboxes, so the scripts that workers call are called directly."""
    redis = redis_server.client
    model = cage.submit(Action.python(""))
    record = json.loads(redis.get(f"goldcage:job:{model.id}"))
    model.cancel()
    submit, claim = (redis.script_load(library.script(name)[1]) for name in ("submit", "claim"))
    limits = {"image": "base", "size": 0, "delay": 0, "max_queued": LEASES, "max_memory": 1}
    limits |= {"cost": 0, "store_size": 0}
    redis.config_set("maxmemory", "1000gb")  # Room for all that so many could write.
    worker = {"worker": "dead", "queue": "medium", "runtime": "gvisor", "lease": 0}
    calls = redis.pipeline(transaction=False)
    for number in range(LEASES):
        job_id = f"{number:024x}"
        new = json.dumps({"job": record | {"id": job_id}, **limits})
        calls.evalsha(submit, 1, "goldcage:", new, "spec", "")
        calls.evalsha(claim, 1, "goldcage:", json.dumps({"id": job_id, "token": job_id, **worker}))
        if len(calls) >= 1000:
            calls.execute()
    assert redis.zcard("goldcage:leases:medium") == LEASES
    redis.config_resetstat()

    recovered = ledger.reaper.reap()

    rounds = redis.info("commandstats")["cmdstat_evalsha"]["calls"]
    assert recovered["leases"] == LEASES
    assert (redis.zcard("goldcage:leases:medium"), medium(ledger).queued) == (0, LEASES)
    assert LEASES / rounds <= reaper.ROUND <= 100
