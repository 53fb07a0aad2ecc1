"""Structured logs for Goldcage's own processes. Log ids, sizes and outcomes, never a payload."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from goldcage_core.config.settings import Settings

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_encode = json.JSONEncoder(default=str).encode
_bound: ContextVar[dict[str, str] | None] = ContextVar("goldcage_log_fields", default=None)


@contextmanager
def bound(**fields: str) -> Iterator[None]:
    """Adds `fields` to each line that this thread logs meanwhile."""
    token = _bound.set(fields)
    try:
        yield
    finally:
        _bound.reset(token)


class JsonLines(logging.Formatter):
    """Formats each record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "event": record.getMessage(),
            **(_bound.get() or {}),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD},
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return _encode(line)


def configure() -> None:
    """Sends this process's logs to standard error, one JSON object a line."""
    # No line shows its caller, thread or process. The logging HOWTO gives these switches.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    level = Settings.load().log_level.upper()
    for package in (
        "goldcage",
        "goldcage_core",
        "goldcage_servers",
        "goldcage_workers",
        "goldcage_infra",
    ):
        logging.getLogger(package).setLevel(level)
