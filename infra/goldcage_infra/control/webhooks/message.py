"""What a receiver gets: a body that is the same at every try, and headers that sign it."""

import base64
import hmac
import json
from collections.abc import Sequence

from goldcage_core.contract.times import moment
from goldcage_core.ledger.webhooks.outbox import SECRET_PREFIX, Notice
from goldcage_core.telemetry import tracing


def body(notice: Notice) -> bytes:
    """Writes the event, whose `data` is a few fields of the job's summary.

    They come from the outbox entry, which outlasts the job. None holds what the action wrote,
    so a receiver need not distrust them.
    """
    event = {
        "type": "job.finished",
        "timestamp": moment(notice.finished).isoformat(timespec="milliseconds"),
        "data": {
            "job_id": notice.id,
            "tenant": notice.tenant,
            "status": notice.status,
            "exit_code": notice.exit_code,
            "risk": notice.risk,
            "key": notice.key,
            "labels": dict(sorted(notice.labels.items())),
        },
    }
    return json.dumps(event, separators=(",", ":")).encode()


def headers(notice: Notice, content: bytes, secrets: Sequence[str], now: float) -> dict[str, str]:
    """Makes the headers of one try, with a signature for each of the secrets."""
    # With the time, as a caller of the gateway can bring a job's id back once the job has gone.
    name, timestamp = f"msg_{notice.id}_{notice.finished}", str(int(now))
    signed = f"{name}.{timestamp}.".encode() + content
    return {
        "content-type": "application/json",
        "traceparent": tracing.decided(notice.traceparent),
        "webhook-id": name,
        "webhook-timestamp": timestamp,
        "webhook-signature": " ".join(_signature(secret, signed) for secret in secrets),
    }


def _signature(secret: str, signed: bytes) -> str:
    digest = hmac.digest(base64.b64decode(secret.removeprefix(SECRET_PREFIX)), signed, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"
