"""Turns stored times, which are milliseconds since the epoch, into dates."""

from datetime import UTC, datetime


def moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def moment_if(milliseconds: int | None) -> datetime | None:
    """Gives the date of something that may not have happened, or None."""
    return moment(milliseconds) if milliseconds else None
