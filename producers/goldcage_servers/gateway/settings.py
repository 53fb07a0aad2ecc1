"""The `[gateway]` table, and the limits that are not settings."""

from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from goldcage_core.config.settings import Section
from goldcage_core.explain import quote
from goldcage_servers.gateway.preview_domain import LOCAL, Domain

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
    max_streams: int = Field(default=1024, ge=1)
    """Live streams of one tenant that are open, to ports and processes."""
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
    domain: str | None = None
    """The host name at which callers reach the API and the console."""
    preview_domain: str | None = None
    """Sessions' addresses are hosts under it."""
    preview_timeout: float = Field(default=300, gt=0)
    """Seconds for a sandbox's server to begin an answer, and for each further piece of it."""

    @property
    def previews(self) -> Domain | None:
        return Domain.read(self.preview_domain) if self.preview_domain else None

    @property
    def address_pattern(self) -> str | None:
        """An address, with `*` in place of its secret."""
        domain = self.previews
        return domain.pattern("https" if self.tls_cert else "http", self.port) if domain else None

    @field_validator("domain")
    @classmethod
    def _a_host_name(cls, domain: str | None) -> str | None:
        return Domain.read(domain).name if domain else None

    @field_validator("preview_domain")
    @classmethod
    def _shares_no_cookies(cls, text: str | None, info: ValidationInfo) -> str | None:
        if not text or (domain := Domain.read(text)).name == LOCAL:
            return text or None
        if "." not in domain.name or domain.name.rpartition(".")[2].isdigit():
            raise ValueError(f"must be {LOCAL}, or a domain of yours such as example.net")
        if not (own := info.data.get("domain")):
            raise ValueError(
                "set domain too, to the gateway's own host name, so that the two can be kept apart"
            )
        if domain.may_share_cookies(own):
            raise ValueError(
                f"pages under {domain.name} could share cookies with {own}; "
                "use a separate domain, whose last two labels differ"
            )
        return text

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
