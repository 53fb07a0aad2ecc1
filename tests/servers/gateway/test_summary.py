"""A job's summary is the same on the command line, in the HTTP API and in the console."""

import json
from datetime import datetime

import pytest
from typer.testing import CliRunner

from goldcage_core.contract.job_summary import JobSummary
from goldcage_infra.cli import app
from tests.servers.gateway.support import events, submit


@pytest.fixture
def command(site):
    env = {"GOLDCAGE_REDIS_URL": site.redis.url}
    return lambda *args: CliRunner().invoke(app, args, env=env, catch_exceptions=False)


def alter(site, job_id, **fields):
    name = f"goldcage:job:{job_id}"
    record = json.loads(site.redis.client.get(name)) | fields
    site.redis.client.set(name, json.dumps(record), keepttl=True)


def summaries(acme, command, job_id):
    """What each place shows of the summary's fields, with its times read."""
    detail = acme.get(f"/v1/jobs/{job_id}/detail").json()
    places = [
        acme.get(f"/v1/jobs/{job_id}/state").json(),
        *acme.get("/v1/jobs").json()["jobs"],
        detail | {"attempts": len(detail["attempts"])},
        *json.loads(command("jobs", "--json").stdout),
        json.loads(command("jobs", "show", job_id, "--json").stdout),
    ]
    assert len(places) == 5
    return [
        {
            name: datetime.fromisoformat(value) if value and name.endswith("_at") else value
            for name, value in ((name, shown[name]) for name in JobSummary.model_fields)
        }
        for shown in places
    ]


def test_every_place_shows_the_same_summary(acme, hand, command):
    job_id = submit(acme, key="order-17", labels={"team": "a"})
    hand.finish(hand.begin(), "failed")
    first, *others = summaries(acme, command, job_id)
    assert others == [first] * 4
    assert (first["id"], first["job_id"], first["status"]) == (job_id, job_id, "failed")
    assert (first["key"], first["labels"], first["attempts"]) == ("order-17", {"team": "a"}, 1)
    assert first["created_at"] <= first["finished_at"] < first["expires_at"]


@pytest.mark.parametrize("finished", [False, True])
def test_a_later_releases_words_are_shown_as_they_are(site, acme, hand, command, finished):
    job_id = submit(acme)
    if finished:
        hand.echo()
    alter(site, job_id, state="parked", kind="notebook", delivery={"state": "muted"})
    for shown in summaries(acme, command, job_id):
        words = shown["status"], shown["kind"], shown["webhook"]["state"]
        assert words == ("parked", "notebook", "muted")
    assert "parked" in command("jobs").stdout
    view = acme.get(f"/v1/jobs/{job_id}").json()
    assert view.get("waiting_for") == (None if finished else "it is parked")
    *_, end = events(acme.get(f"/v1/jobs/{job_id}/logs?follow=false").iter_lines())
    assert end.data == {"status": "parked"}
    assert acme.get("/v1/jobs?status=parked").status_code == 422


def test_each_refused_id_is_named_once(zenith, hand, command):
    refused = submit(zenith, profile="private")  # The command's own policy has no such profile.
    hand.echo()
    queued, gone = submit(zenith), "0" * 24
    done = command("jobs", "retry", refused, queued, gone)
    lines = done.stderr.splitlines()
    assert done.exit_code == 1
    assert [line.count(id) for line, id in zip(lines, (refused, queued, gone), strict=True)] == [
        1
    ] * 3
