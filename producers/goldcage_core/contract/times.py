"""Turns times since the epoch into dates, and into the text that logs have."""

from datetime import UTC, datetime
from functools import lru_cache


def moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def moment_if(milliseconds: int | None) -> datetime | None:
    """Gives the date of something that may not have happened, or None."""
    return moment(milliseconds) if milliseconds else None


def stamp(seconds: float) -> str:
    """Spells a time in UTC, to the millisecond, as in 2027-01-02T06:07:48.447+00:00."""
    whole, milliseconds = divmod(int(seconds * 1000), 1000)
    return f"{_second(whole)}.{milliseconds:03}+00:00"


@lru_cache(maxsize=1)
def _second(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")
