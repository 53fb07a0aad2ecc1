"""Structured logs for Goldcage's own processes. Log ids, sizes and outcomes, never a payload."""

import json
import logging
from contextvars import ContextVar

from goldcage_core.config.settings import Settings
from goldcage_core.contract.times import stamp

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_encode = json.JSONEncoder(default=str).encode
_bound: ContextVar[dict[str, str] | None] = ContextVar("goldcage_log_fields", default=None)


class Bound:
    """Adds `fields` to each line that this thread logs within the block."""

    def __init__(self, **fields: str) -> None:
        self._fields = fields

    def __enter__(self) -> None:
        self._token = _bound.set(self._fields)

    def __exit__(self, *_: object) -> None:
        _bound.reset(self._token)


class JsonLines(logging.Formatter):
    """Formats each record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": stamp(record.created),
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
