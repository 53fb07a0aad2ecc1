"""The first exchange with a session's agent: in a new sandbox, or in a restored one."""

import marshal
from collections.abc import Mapping
from dataclasses import dataclass

from goldcage_core.policy.variables import PROXY_PORT, TRUST_PATH
from goldcage_workers.agent_link import bundle, exchange
from goldcage_workers.agent_link.channel import Channel
from goldcage_workers.agent_link.exchange import LOAD_PATIENCE, encode
from goldcage_workers.guest import protocol


@dataclass(frozen=True)
class Surroundings:
    """What a session is told by each worker that holds it."""

    env: Mapping[str, str]
    networked: bool
    trust: bytes
    network_files: Mapping[str, bytes]

    def encoded(self) -> tuple[dict[bytes, bytes], int, dict[str, bytes]]:
        variables = {encode(name): encode(value) for name, value in self.env.items()}
        files = {**self.network_files, **({TRUST_PATH: self.trust} if self.trust else {})}
        return variables, PROXY_PORT if self.networked else 0, files


def begin(
    channel: Channel, surroundings: Surroundings, user: str, cwd: str, *, awaits_layers: bool
) -> None:
    """Makes a session of a sandbox that has run nothing."""
    for_init, for_agent, scripts = bundle.session_code()
    variables, port, files = surroundings.encoded()
    settings = variables, encode(user), encode(cwd), scripts, port, files, awaits_layers
    _ask(channel, marshalled(protocol.SESSION, for_init, for_agent, settings))


def thaw(channel: Channel, surroundings: Surroundings, *, copy: bool) -> bytes:
    """Has a restored sandbox go on, and returns the ids of its running commands."""
    return _ask(channel, marshalled(protocol.THAW, *surroundings.encoded(), copy))


def marshalled(kind: int, *values: object, number: int = protocol.STEPS) -> bytes:
    return protocol.frame(kind, marshal.dumps(values, protocol.MARSHAL_VERSION), number)  # type: ignore[arg-type]


def _ask(channel: Channel, request: bytes) -> bytes:
    exchange.send(channel, [request])
    return channel.expect(protocol.READY, channel.now() + LOAD_PATIENCE)
