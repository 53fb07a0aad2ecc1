"""Opens a live stream through a gateway, as a WebSocket on one of the link's own connections.

So it has the same certificates, proxies, path and key as any other request, and the same errors.
"""

import ssl
from contextlib import ExitStack, suppress

import httpcore2
from websockets.utils import accept_key, generate_key

from goldcage._backends.http import bridges
from goldcage._backends.http.bridge import Bridge
from goldcage._backends.http.link import Link
from goldcage._backends.http.refusals import no_websocket
from goldcage_core.contract.ids import is_id, no_session
from goldcage_core.contract.live import NO_RESUME, Port, Target
from goldcage_core.errors import ConfigError
from goldcage_core.stream_socket import StreamSocket, stream_pair


def dial(link: Link, session_id: str, target: Target, wake: bool = True) -> StreamSocket:
    if not is_id(session_id):
        raise no_session(session_id)
    if isinstance(target, Port):
        path = f"/v1/sessions/{session_id}/ports/{target.number}"
    else:
        path = f"/v1/sessions/{session_id}/processes/{target.job_id}/attach"
    return link.patiently(lambda: _upgrade(link, path, wake))


def _upgrade(link: Link, path: str, wake: bool) -> StreamSocket:
    nonce = generate_key()
    headers = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": nonce,
    }
    if not wake:  # As a preference, which a gateway that knows of no pauses ignores.
        headers["Prefer"] = NO_RESUME
    with ExitStack() as stack:
        response = stack.enter_context(link.stream("GET", path, headers=headers))
        accepted = response.headers.get("sec-websocket-accept") == accept_key(nonce)
        if response.status_code != 101 or not accepted:
            raise no_websocket(link.address)
        connection = response.extensions["network_stream"]
        if isinstance(connection.get_extra_info("ssl_object"), ssl.SSLObject):
            raise ConfigError(
                "a live stream cannot pass through a proxy whose own URL is https://; "
                "give HTTPS_PROXY as http://, or name the gateway in NO_PROXY"
            )
        early = b""
        with suppress(httpcore2.ReadError):  # What came with the answer's head, if anything did.
            early = connection.read(1 << 20, timeout=0)
        users, served = stream_pair()
        bridge = Bridge(connection.get_extra_info("socket"), served, early)
        stack.enter_context(link.before_closing(bridge.close))
        bridge.afterwards = stack.pop_all().close
    bridges.serve(bridge)
    return users
