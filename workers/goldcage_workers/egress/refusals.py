"""Why a request went no further.

A reason reaches the action, the result and the audit log. So it is always our own words, and
never quotes the action, the server, or a library's message about either.
"""


class Refusal(Exception):
    allowed = False

    def __init__(self, reason: str, status: int = 403) -> None:
        super().__init__(reason)
        self.reason, self.status = reason, status


class Failure(Refusal):
    """The profile allowed it, and the other host let us down."""

    allowed = True

    def __init__(self, reason: str, status: int = 502) -> None:
        super().__init__(reason, status)


class Hangup(Exception):
    """Nobody is left to tell: the action has gone, or the gate has closed."""
