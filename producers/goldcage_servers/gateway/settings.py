"""The `[gateway]` table, and the limits that are not settings."""

from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator

from goldcage_core.config.settings import Section
from goldcage_core.explain import quote

MAX_DEPTH = 32
MAX_VALUES = 500_000
"""In one JSON body."""
MAX_HEAD = 64 << 10
"""Bytes of a request's line and headers."""
MAX_WAIT = 3600
BURST = 5
"""Seconds' worth of the rate that may come at once."""


def networks(proxies: str) -> list[IPv4Network | IPv6Network]:
    """Reads the setting `proxies`."""
    found = []
    for text in proxies.replace("*", "0.0.0.0/0 ::/0").replace(",", " ").split():
        try:
            found.append(ip_network(text))
        except ValueError:
            raise ValueError(
                f"{quote(text)} is no address or network; write such as 10.0.0.7 or 10.0.0.0/24"
            ) from None
    return found


class GatewaySettings(Section):
    """The settings of `goldcage serve`."""

    table = "gateway"

    host: str = "127.0.0.1"
    port: int = Field(default=8700, ge=0, le=65535)
    tls_cert: Path | None = None
    tls_key: Path | None = None
    """It may be left out if the certificate's file holds it."""
    proxies: str = "127.0.0.1"
    """Addresses and networks, with commas between, whose X-Forwarded-* headers are believed."""
    proxy_hops: int = Field(default=1, ge=1)
    """How many proxies in a row each request passes through."""
    rate: float = Field(default=1000, ge=1)
    """Requests a second from one tenant."""
    max_open: int = Field(default=10_000, ge=1)
    """Requests of one tenant that are under way, which are mostly waits and streams."""
    max_followers: int = Field(default=2000, ge=1)
    """Log streams of one tenant that are open."""
    buffer_mb: int = Field(default=96, ge=1)
    """For downloads on their way out. Uploads have as much, and unread answers a third."""
    max_body_mb: int = Field(default=16, ge=1, le=256)
    upload_quota_mb: int = Field(default=10_240, ge=0)
    """For one tenant's uploads that have not expired."""
    read_timeout: float = Field(default=60, gt=0)
    """Seconds for a request's head to arrive, and for each further piece of its body."""
    write_timeout: float = Field(default=60, gt=0)
    """Seconds for which a client may read none of an answer that waits for it."""
    keep_alive: int = Field(default=130, ge=1)
    """Longer than a load balancer's idle timeout, so that it is the one to hang up."""
    grace: int = Field(default=10, ge=0)
    """Seconds that uploads and downloads get to finish after SIGTERM."""

    @field_validator("proxies")
    @classmethod
    def _are_networks(cls, proxies: str) -> str:
        networks(proxies)
        return proxies

    @model_validator(mode="after")
    def _no_key_alone(self) -> Self:
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key is set, and tls_cert is not; set both")
        return self
