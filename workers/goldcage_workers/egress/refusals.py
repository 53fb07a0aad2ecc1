"""The exceptions that say why a request went no further.

A reason reaches the action, the result and the audit log. So it is always our own words, and
never quotes the action, the server, or a library's message about either.
"""


class Refusal(Exception):
    """Raised when the proxy will not pass a request or its reply on."""

    allowed = False

    def __init__(self, reason: str, status: int = 403) -> None:
        super().__init__(reason)
        self.reason, self.status = reason, status


class Failure(Refusal):
    """Raised when the profile allowed a request, but the other host failed."""

    allowed = True

    def __init__(self, reason: str, status: int = 502) -> None:
        super().__init__(reason, status)


class Hangup(Exception):
    """Raised when nobody is left to tell: the action has gone, or the proxy has closed."""
