"""Tells the fleet's faults from the model's own doing.

Inspect shows the model a `SandboxUnavailableError`, a timeout or a `PermissionError`, and scores
whatever it then answers. Any other error ends the sample unscored, for `retry_on_error`.
"""

from inspect_ai.util import SandboxUnavailableError

from goldcage.adapter_tools import SandboxLost

OWN_DOING = (
    "its sandbox ran out of memory",
    "the sandbox did not stop",
    "a step could not be stopped at its timeout",
)
"""The workers' reasons for ending a session that the model's own commands give them."""


def loss(what: str) -> Exception:
    """Makes the error for a sandbox that has ended, from the fleet's account of that."""
    if any(reason in what for reason in OWN_DOING):
        return SandboxUnavailableError(what)
    return SandboxLost(f"{what}; run the sample again, as `retry_on_error` does")
