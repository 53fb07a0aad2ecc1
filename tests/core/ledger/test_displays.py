"""A cell's displays and exception reach a client whole, by either way and from the archive."""

import json
import pickle

import pytest

from goldcage import Action, Client, Display, ExceptionInfo, GoldcageError
from goldcage_core.contract import displays
from goldcage_core.contract.status import Status
from goldcage_core.ledger.records import Report
from tests.support.doors import TRANSPORTS, Door
from tests.support.storage import archive_all, noise
from tests.workers.agent_link.test_cell_report import PNG, entry

RAISED = ExceptionInfo(name="ValueError", message="ü", traceback="Traceback")


@pytest.fixture
def ledger(stored_or_not):
    return stored_or_not


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_they_outlast_archiving(ledger, hand, clock, redis_server, monkeypatch, transport):
    if store := ledger.connection.settings.store:
        monkeypatch.setenv("GOLDCAGE_STORE", store)
    figure, photo = PNG + noise(100), noise(3 << 20)
    packed = [
        entry(b"image/png", b"", figure=1) + entry(b"text/html", "<b>ü".encode()),
        entry(b"image/jpeg", photo) + entry(b"application/json", b'{"base64":"YQ=="}'),
    ]
    job_id, claim = hand.submit(Action.python("pass")), hand.begin()
    report = Report(
        figures=[claim.file(0, [figure])],
        displays=claim.file(1, [displays.stored_form(packed)]),
        displays_dropped=3,
        value_display=1,
        exception=RAISED,
    )
    claim.finish(Status.FAILED, report, began=True, exit_code=1)
    wanted = (
        {"image/png": figure, "text/html": "<b>ü"},
        {"image/jpeg": photo, "application/json": {"base64": "YQ=="}},
    )
    with (
        Door(redis_server.url, transport) as door,
        Client(**door.way()) as cage,
    ):
        for archived in bool(store), False:  # With no store, it is only packed anew.
            result = cage.job(job_id).result()
            assert (result.displays, result.displays_dropped, result.value_display) == (
                wanted,
                3,
                1,
            )
            assert (result.figures, result.exception) == ((figure,), RAISED)
            assert archive_all(ledger, clock) == archived
    assert pickle.loads(pickle.dumps(result)).displays == wanted
    assert json.loads(json.dumps(result.to_json()))["displays"][0]["text/html"] == "<b>ü"


@pytest.mark.parametrize(
    ("media_type", "content", "read"),
    [
        ("image/png", b"abc", b"abc"),
        ("image/svg+xml", b"<svg/>", "<svg/>"),
        ("text/plain", b"\xff", "\ufffd"),
        ("application/vnd.plotly.v1+json", b"[1]", [1]),
        ("application/json", b"{", "{"),
        ("application/json", b"[" * 100_000, "[" * 100_000),
        ("application/x-own", b"abc", "abc"),
        ("application/x-own", b"\xff", b"\xff"),
    ],
    ids=range(8),
)
def test_content_is_decoded_by_its_type_and_never_raises(media_type, content, read):
    assert Display({media_type: content})[media_type] == read


def test_an_earlier_releases_figures_are_displays_and_a_later_format_is_refused():
    assert displays.from_stored(b"", [PNG]) == ({"image/png": PNG},)
    with pytest.raises(GoldcageError, match="upgrade"):
        displays.from_stored(bytes([displays.FORMAT + 1]), [])
