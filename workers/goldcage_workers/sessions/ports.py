"""Connects to a port of a session's sandbox."""

import errno
import socket

from goldcage_core.errors import InvalidAction, Overloaded, PortClosed, StreamBroken
from goldcage_core.policy import Policy
from goldcage_workers.sessions.live_session import LiveSession


def connect(session: LiveSession, port: int, via: str, policy: Policy) -> socket.socket:
    """Gives a connection for the asker `via`, if the policy allows it and it is on record.

    Reading it raises `StreamBroken` once an edit of the policy has cut it.
    """
    session.ports.admit(port, via, policy)
    try:
        return session.ports.keep(session.stepper.connect(port))
    except ConnectionRefusedError:
        raise PortClosed(
            f"nothing listens on port {port} of the session; start a server there first"
        ) from None
    except PermissionError:
        raise InvalidAction(
            f"{port} is the port of the sandbox's egress proxy; use another", field="port"
        ) from None
    except OSError as error:
        if error.errno == errno.EMFILE:
            raise Overloaded("the session has too many connections open; close some") from None
        why = session.why_over or error.strerror or "its sandbox did not answer"
        raise StreamBroken(f"port {port} of the session could not be reached: {why}") from None
